//go:build linux

package interop

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/hapax-rpc/hapax/internal/ganesha"
	"github.com/hapax-rpc/hapax/internal/realm"
	"github.com/hapax-rpc/hapax/internal/testenv"
	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/oncrpc/fault"
	"github.com/hapax-rpc/hapax/oncrpc/gss"
)

var securities = []gss.Security{gss.Krb5, gss.Krb5i, gss.Krb5p}

func eachSecurity(t *testing.T, test func(t *testing.T, transport string, security gss.Security)) {
	eachTransport(t, func(t *testing.T, transport string) {
		for _, security := range securities {
			t.Run(security.String(), func(t *testing.T) { test(t, transport, security) })
		}
	})
}

func kerberized(t testing.TB, service string, security gss.Security) oncrpc.Dialer {
	t.Helper()
	client, err := gss.NewClient(gss.ClientConfig{Service: service, Security: security})
	testenv.Check(t, err)
	return oncrpc.Dialer{NewAuth: client.NewAuth}
}

func TestKerberosWithLibtirpc(t *testing.T) {
	r := realm.Start(t)
	cClient, cServer := buildC(t, "gss_client"), buildC(t, "gss_server")
	ours := serve(t, "off", "--keytab", r.Keytab("server"), "--writer", "alice")

	t.Run("its client", func(t *testing.T) {
		eachSecurity(t, func(t *testing.T, transport string, security gss.Security) {
			port := ours.port
			if transport == "udp" { // on TCP it never sends a call again
				_, port, _ = net.SplitHostPort(realm.Lossy(t, "127.0.0.1", ours.address, fault.Drop, kvprog.KV_APPEND))
			}
			expect(t, run(t, cClient, transport, port, security.String(), "session"), "value <hello>")
			expect(t, run(t, cClient, transport, ours.port, security.String(), "one-way"), "value <hello>")
		})
	})

	t.Run("its client with each key type", func(t *testing.T) {
		for _, keyType := range realm.KeyTypes {
			r.Admin("setstr kv/kv.test session_enctypes " + keyType)
			r.Login("alice")
			expect(t, run(t, cClient, "tcp", ours.port, "krb5p", "session"), "value <hello>")
			expect(t, run(t, "klist", "-e"), "Etype (skey, tkt): "+keyType)
		}
	})

	t.Run("its server", func(t *testing.T) {
		address := testenv.LastingAddress(t)
		_, port, _ := net.SplitHostPort(address)
		server := testenv.Start(t, command(t, cServer, port))
		server.Await("ready")
		patient := func(security gss.Security) oncrpc.Dialer { // a second request for a context would confuse it
			dialer := kerberized(t, "kv@kv.test", security)
			dialer.Retransmit = testenv.Patience
			return dialer
		}
		eachSecurity(t, func(t *testing.T, transport string, security gss.Security) {
			kv := kvprog.NewKVV1Client(dial(t, patient(security), transport, address))
			for _, size := range []int{0, 1, 13, 7001} {
				value := bytes.Repeat([]byte("x"), size)
				_, err := kv.KVPut(t.Context(), kvprog.KVPair{Key: "key", Value: value})
				testenv.Check(t, err)
				got, err := kv.KVGet(t.Context(), "key")
				if err != nil || !bytes.Equal(got.Entry.Value, value) {
					t.Fatalf("got %d bytes of %d: %v", len(got.Entry.Value), size, err)
				}
			}
			expect(t, server.Output(), fmt.Sprintf("service %d for alice@HAPAX.TEST", security))
		})

		// It denies the duplicate, and takes no new context on the connection while the old one stands.
		rules := fault.MustParseRules("duplicate call proc=2 nth=40", "drop reply proc=2 nth=40")
		proxy, err := fault.Listen("127.0.0.1:0", address, fault.Config{Rules: rules})
		testenv.Check(t, err)
		defer proxy.Close()
		renewing := kvprog.NewKVV1Client(dial(t, patient(gss.Krb5), "tcp", proxy.Addr().String()))
		for range 41 {
			_, err := renewing.KVPut(t.Context(), kvprog.KVPair{Key: "key"})
			testenv.Check(t, err)
		}

		// Its window is small, and on TCP a call that falls below it would wait for ever.
		kv := kvprog.NewKVV1Client(dial(t, patient(gss.Krb5i), "tcp", address))
		var callers sync.WaitGroup
		for range 200 {
			callers.Go(func() {
				for range 10 {
					if _, err := kv.KVPut(t.Context(), kvprog.KVPair{Key: "key"}); err != nil {
						t.Error(err)
					}
				}
			})
		}
		callers.Wait()
	})

	t.Run("our commands", func(t *testing.T) {
		eachSecurity(t, func(t *testing.T, transport string, security gss.Security) {
			address := realm.Lossy(t, "127.0.0.1", ours.address, fault.Drop, kvprog.KV_APPEND)
			key := transport + security.String()
			flags := strings.Fields(fmt.Sprintf("--server %s --udp=%t --sec %v --scheme drc --retransmit 30ms", address, transport == "udp", security))
			run(t, "hapax", append([]string{"append", key, "once"}, flags...)...)
			if got := run(t, "hapax", append([]string{"get", key}, flags...)...); strings.TrimSpace(got) != "once" {
				t.Errorf("got %q", got)
			}
		})
	})
}

func TestKerberosWithGanesha(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	r := realm.Start(t)
	ganesha.Start(t, ganesha.Kerberos(r.Keytab("server")))
	spec := filepath.Join(testenv.Root(t), "examples", "nfs", "nfs3.x")
	var mounted struct {
		OK struct{ Root json.RawMessage }
	}
	testenv.Check(t, json.Unmarshal([]byte(run(t, "hapax", "call", "--spec", spec, "--server", "127.0.0.1", "--auth-sys", "MNT", `"/export"`)), &mounted))
	root := string(mounted.OK.Root)

	expect(t, testenv.Exits(t, 2, command(t, "hapax", "call", "--spec", spec, "--server", ganesha.Address, "--auth-sys", "GETATTR", root)), "AUTH_TOOWEAK", "--sec")
	eachSecurity(t, func(t *testing.T, transport string, security gss.Security) {
		if transport == "udp" && security != gss.Krb5 {
			return // Ganesha cannot unwrap a datagram, whoever sends it
		}
		call := func(procedure, argument string) string {
			return run(t, "hapax", "call", "--spec", spec, "--server", ganesha.Address, fmt.Sprint("--udp=", transport == "udp"),
				"--sec", security.String(), "--service", "nfs@kv.test", procedure, argument)
		}
		place := fmt.Sprintf(`{"dir":%s,"name":"%s-%v"}`, root, transport, security)
		expect(t, call("LOOKUP", place), "NFS3ERR_NOENT")
		expect(t, call("MKDIR", fmt.Sprintf(`{"place":%s,"attr":%s}`, place, noAttributes)), "NFS3_OK")
		expect(t, call("LOOKUP", place), "NFS3_OK", "NF3DIR")
	})
}

const noAttributes = `{"atime":{"how":"DONT_CHANGE"},"mtime":{"how":"DONT_CHANGE"},"mode":493,"uid":null,"gid":null,"size":null}`
