//go:build linux

package interop

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hapax-rpc/hapax/internal/ganesha"
	"github.com/hapax-rpc/hapax/internal/testenv"
	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/oncrpc"
)

// The retransmission is libtirpc's own, so this is over UDP: on TCP it makes none.
func TestCClientLosesAReplyInTheProxy(t *testing.T) {
	t.Parallel()
	client := buildC(t, "client")
	for name, c := range map[string]struct {
		flags []string
		want  string
	}{
		"cache off": {[]string{"--drc-entries", "0"}, "append: 0 \"x\"\nget: 0 \"xx\"\n"},
		"cache on":  {nil, "append: 0 \"\"\nget: 0 \"x\"\n"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			proxy := startProxy(t, serve(t, "off", c.flags...).address, "--rule", "drop reply proc=3 first=1")
			if got := run(t, client, "udp", proxy.port, "append"); got != c.want {
				t.Errorf("got:\n%s\nwant:\n%s", got, c.want)
			}
			proxy.Await("drop")
		})
	}
}

// startProxy starts a proxy for the server at an address.
func startProxy(t *testing.T, to string, flags ...string) server {
	t.Helper()
	return ready(testenv.Start(t, command(t, "hapax", append([]string{"proxy", "--listen", "127.0.0.1:0", "--to", to}, flags...)...)))
}

// A retry from another port is the control: it shows that the test can see a second run.
func TestResetThroughTheProxyIsReplayed(t *testing.T) {
	t.Parallel()
	isolated(t, "hapax", func(t *testing.T) {
		client := buildReconnectingClient(t)
		for port, want := range map[string]string{"same": "bytes before: 0", "other": "bytes before: 1"} {
			proxy := startProxy(t, serve(t, "off").address, "--rule", "reset reply first=1")
			expect(t, run(t, client, proxy.port, port, "append"), "reset by peer", want)
		}
		proxy := startProxy(t, serve(t, "off").address, "--rule", "reset reply first=1")
		run(t, "hapax", "append", "k", "x", "--server", proxy.address, "--scheme", "drc")
		proxy.Await("reset reply")
		if got := run(t, "hapax", "get", "k", "--server", proxy.address); strings.TrimSpace(got) != "x" {
			t.Errorf("after our own client's append, the key holds %q", got)
		}
	})
	isolated(t, "ganesha", func(t *testing.T) {
		ganesha.Start(t, ganeshaConfig)
		client := buildReconnectingClient(t)
		for port, want := range map[string]string{"same": "status: 0", "other": "status: 17"} {
			proxy := startProxy(t, ganesha.Address, "--reserved-port", "--rule", "reset reply first=1")
			expect(t, run(t, client, proxy.port, port, "mkdir", "/second", port), "reset by peer", want)
		}
		// This export takes calls from reserved ports only.
		proxy := startProxy(t, ganesha.Address)
		expect(t, testenv.Exits(t, 1, command(t, client, proxy.port, "other", "mkdir", "/second", "refused")), "credential too weak")
	})
}

func buildReconnectingClient(t *testing.T) string {
	t.Helper()
	testenv.File(t, "/usr/include/tirpc/rpc/rpc.h")
	dir := t.TempDir()
	for _, source := range []string{"kvprog/kv.x", "interop/testdata/mkdir.x", "interop/testdata/reconnect.c"} {
		text, err := os.ReadFile(filepath.Join(testenv.Root(t), source))
		testenv.Check(t, err)
		testenv.Check(t, os.WriteFile(filepath.Join(dir, filepath.Base(source)), text, 0o666))
	}
	for _, cmd := range []*exec.Cmd{
		command(t, "rpcgen", "kv.x"),
		command(t, "rpcgen", "mkdir.x"),
		command(t, "cc", "-I/usr/include/tirpc", "-o", "reconnect", "reconnect.c", "kv_xdr.c", "kv_clnt.c", "mkdir_xdr.c", "mkdir_clnt.c", "-ltirpc"),
	} {
		cmd.Dir = dir
		testenv.Exits(t, 0, cmd)
	}
	return filepath.Join(dir, "reconnect")
}

func TestProxyRereadsItsRules(t *testing.T) {
	t.Parallel()
	file := filepath.Join(t.TempDir(), "rules")
	testenv.Check(t, os.WriteFile(file, nil, 0o666))
	proxy := startProxy(t, serve(t, "off").address, "--rules", file, "--spec", filepath.Join(testenv.Root(t), "kvprog", "kv.x"))
	reread := func(rules, outcome string) {
		testenv.Check(t, os.WriteFile(file, []byte(rules), 0o666))
		testenv.Check(t, proxy.Cmd.Process.Signal(syscall.SIGHUP))
		proxy.Await(outcome)
	}
	kv := kvprog.NewKVV1Client(dial(t, oncrpc.Dialer{Retransmit: 50 * time.Millisecond}, "udp", proxy.address))
	appendOnce := func(before string) {
		got, err := kv.KVAppend(t.Context(), kvprog.KVPair{Key: "k", Value: []byte("x")})
		if err != nil || string(got.Entry.Value) != before {
			t.Errorf("the key held %q, %v; want %q", got.Entry.Value, err, before)
		}
	}
	appendOnce("")
	reread("\ufeff# as Windows saves it\r\n\r\n  DROP reply proc=kv_append  first=1 # once\r\n", `reread the rules.* rules=1`)
	reread("\ndrop reply frist=1\n", `keeping the old rules.*rules:2: .*frist=1`)
	appendOnce("x")
	if status := proxy.End(syscall.SIGINT); status != 0 {
		t.Errorf("exit status %d", status)
	}
	expect(t, proxy.Output(), "totals: calls ", "faults: drop 1\n")
}
