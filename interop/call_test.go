//go:build linux

package interop

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/hapax-rpc/hapax/internal/testenv"
	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/oncrpc/rpcbind"
	"github.com/hapax-rpc/hapax/xdr"
)

func TestCallWithRpcbindsOwnSpec(t *testing.T) {
	t.Parallel()
	eachPortmapper(t, func(t *testing.T) {
		serve(t, "auto", "--listen", "127.0.0.1:7411")
		call := func(args ...string) string {
			spec := testenv.File(t, "/usr/include/tirpc/rpc/rpcb_prot.x")
			return run(t, "hapax", append([]string{"call", "--spec", spec, "--server", "127.0.0.1"}, args...)...)
		}
		binding := func(version int) string {
			return fmt.Sprintf(`{"r_prog":"0x20004B56","r_vers":%d,"r_netid":"tcp","r_addr":"","r_owner":""}`, version)
		}
		expect(t, call("3.RPCBPROC_DUMP"), `{"r_prog":536890198,"r_vers":1,"r_netid":"udp","r_addr":"127.0.0.1.28.243","r_owner":"superuser"}`)
		expect(t, call("RPCBPROC_GETADDR", binding(9)), `"127.0.0.1.28.243"`)
		expect(t, call("RPCBPROC_GETVERSADDR", binding(9)), `""`)
		expect(t, call("RPCBPROC_GETVERSADDR", binding(2)), `"127.0.0.1.28.243"`)
		before := time.Now().Unix() - 1 // rpcbind reads a coarser clock
		if now, _ := strconv.ParseInt(strings.TrimSpace(call("RPCBPROC_GETTIME")), 10, 64); now < before || now > time.Now().Unix() {
			t.Errorf("the portmapper's time is %d", now)
		}
		expect(t, call("RPCBPROC_GETSTAT"), `{"prog":536890198,"vers":2,"success":1,"failure":0,"netid":"tcp",`)
	})
}

func TestCallAndInfo(t *testing.T) {
	t.Parallel()
	isolated(t, "TLS checks the name that the user gave", func(t *testing.T) {
		authority := testenv.NewAuthority(t)
		id := authority.Issue(t, "server")
		// The certificate names localhost, but not the address that the portmapper gives.
		serve(t, "embedded", "--listen", "127.0.0.2:7411", "--tls-cert", id.CertFile, "--tls-key", id.KeyFile)
		call := func(status int, flags ...string) string {
			args := []string{"call", "--spec", testenv.Root(t) + "/kvprog/kv.x", "KV_GET", `"k"`}
			return testenv.Exits(t, status, command(t, "hapax", append(args, flags...)...))
		}
		expect(t, call(0, "--server", "localhost", "--tls-ca", authority.File), "KV_NOENT")
		expect(t, call(2, "--server", "127.0.0.2", "--tls-ca", authority.File), "certificate")
		expect(t, call(2, "--server", "localhost"), "AUTH_TOOWEAK", "--tls-ca")
	})

	isolated(t, "credential and port", func(t *testing.T) {
		var server oncrpc.Server
		server.Handle(7, 1, oncrpc.HandlerFunc(func(_ context.Context, call *oncrpc.Call) error {
			c := call.Cred
			call.Reply.String(fmt.Sprint(c.Flavor == oncrpc.AuthSys, c.UID, c.GID, c.GIDs, c.Machine == "m", call.Peer.Addr.Port() < 1024), xdr.Unbounded)
			return nil
		}))
		listener, err := net.Listen("tcp", "127.0.0.1:7000")
		testenv.Check(t, err)
		go server.Serve(listener)
		defer server.Close()
		spec := filepath.Join(t.TempDir(), "who.x")
		testenv.Check(t, os.WriteFile(spec, []byte("program P { version V { string WHO(void) = 1; } = 1; } = 7;"), 0o666))
		args := []string{"call", "--spec", spec, "--server", "127.0.0.1:7000", "WHO"}
		expect(t, run(t, "hapax", args...), `"false 0 0 [] false false"`)
		expect(t, run(t, "hapax", append(args, "--uid=5", "--gid=0x10", "--gids=1,2", "--machine=m", "--reserved-port")...), `"true 5 16 [1 2] true true"`)
	})

	isolated(t, "every outcome of a ping", func(t *testing.T) {
		serve(t, "embedded", "--listen", "127.0.0.1:7411")
		silent, err := net.Listen("tcp", "127.0.0.1:257")
		testenv.Check(t, err)
		defer silent.Close()
		c, err := rpcbind.Dial(t.Context(), "tcp", "127.0.0.1")
		testenv.Check(t, err)
		defer c.Close()
		for _, e := range []rpcbind.Entry{
			{Program: 1, NetID: "tcp", Address: "127.0.0.1.28.243"},
			{Program: 2, NetID: "tcp", Address: "127.0.0.1.1.1"},
			{Program: 3, NetID: "tcp", Address: "127.0.0.1.1.2"},
			{Program: 4, NetID: "pigeon", Address: "roof\x1b[2J"},
		} {
			_, err := c.Set(t.Context(), e)
			testenv.Check(t, err)
		}
		var listing struct {
			Entries []struct {
				Program uint32
				Ping    string
			}
		}
		testenv.Check(t, json.Unmarshal([]byte(run(t, "hapax", "info", "--json", "--udp")), &listing))
		got := map[uint32]string{}
		for _, e := range listing.Entries {
			got[e.Program] = e.Ping
		}
		if want := map[uint32]string{1: "refused", 2: "silent", 3: "unreachable", 4: "skipped", 100000: "ok", 536890198: "ok"}; !maps.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
		silent.Close()
		expect(t, run(t, "hapax", "info", "localhost"), `4 - 0 pigeon roof\x1b[2J unknown skipped`)
		expect(t, testenv.Exits(t, 2, command(t, "hapax", "call", "--spec", testenv.File(t, "/usr/include/rpcsvc/mount.x"), "--server", "localhost", "MOUNTPROC_NULL")),
			"program 100005 on tcp is not registered")
	})
}
