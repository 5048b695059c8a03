//go:build linux

package interop

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/hapax-rpc/hapax/internal/testenv"
	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/oncrpc/rpcbind"
)

const kv = "536890198" // rpcinfo takes no hex

// isolated runs test in a namespace, where port 111 and /run are its own.
func isolated(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, func(t *testing.T) {
		t.Parallel()
		testenv.Hapax(t) // built once out here, not by every namespace at once
		if testenv.Isolate(t) {
			test(t)
		}
	})
}

// startRpcbind runs Debian's rpcbind. Only an isolated test may call it.
func startRpcbind(t *testing.T) {
	t.Helper()
	testenv.Check(t, os.MkdirAll("/run/rpcbind", 0o755))
	testenv.Start(t, command(t, "rpcbind", "-f")).Until("an answer", func() bool {
		return command(t, "rpcinfo", "-t", "127.0.0.1", "100000", "4").Run() == nil
	})
}

func rpcinfo(t *testing.T, args string) string {
	t.Helper()
	return run(t, "rpcinfo", strings.Fields(args)...)
}

// The same questions must get the same answers from our portmapper and from Debian's.
func eachPortmapper(t *testing.T, test func(*testing.T)) {
	isolated(t, "embedded", test)
	isolated(t, "system", func(t *testing.T) {
		startRpcbind(t)
		test(t)
	})
}

var allVersionsReady = []string{
	"program " + kv + " version 1 ready and waiting",
	"program " + kv + " version 2 ready and waiting",
	"program " + kv + " version 3 ready and waiting",
}

func TestEveryFormOfRpcinfo(t *testing.T) {
	t.Parallel()
	eachPortmapper(t, func(t *testing.T) {
		serve(t, "auto", "--listen", "127.0.0.1:7411")
		for _, host := range []string{"", "127.0.0.1", "localhost"} {
			expect(t, rpcinfo(t, "-p "+host), kv+" 1 tcp 7411", kv+" 3 udp 7411", "100000 2 udp 111 portmapper")
			expect(t, rpcinfo(t, host), kv+" 2 tcp 127.0.0.1.28.243 - superuser", kv+" 1 udp 127.0.0.1.28.243", "100000 4 local /run/rpcbind.sock")
			expect(t, rpcinfo(t, "-s "+host), kv+" 3,2,1 udp,tcp - superuser")
			expect(t, rpcinfo(t, "-m "+host), "PORTMAP (version 2) statistics", "RPCBIND (version 4) statistics")
		}
		for _, form := range []string{"-t 127.0.0.1", "-u localhost", "-T tcp localhost", "-T udp 127.0.0.1", "-a 127.0.0.1.28.243 -T tcp", "-a 127.0.0.1.28.243 -T udp"} {
			expect(t, rpcinfo(t, form+" "+kv), allVersionsReady...)
			expect(t, rpcinfo(t, form+" "+kv+" 2"), allVersionsReady[1])
			expect(t, testenv.Exits(t, 1, command(t, "rpcinfo", strings.Fields(form+" "+kv+" 9")...)), "low version = 1, high version = 3")
		}
		expect(t, rpcinfo(t, "-T udp 127.0.0.1"), kv+" 3 tcp 127.0.0.1.28.243")
		expect(t, rpcinfo(t, "-u 127.0.0.1 100000"), "100000 version 2 ready", "100000 version 3 ready", "100000 version 4 ready")
		expect(t, rpcinfo(t, "-l 127.0.0.1 "+kv+" 1"), kv+" 1 inet/tcp/cots_ord 127.0.0.1.28.243", kv+" 1 inet/udp/clts 127.0.0.1.28.243")
		expect(t, testenv.Exits(t, 1, command(t, "rpcinfo", "-t", "127.0.0.1", "536890199")), "Program not registered")
		expect(t, rpcinfo(t, "-m"), kv+" 9 udp 2 0", "536890199 0 tcp 0 ")

		rpcinfo(t, "-d "+kv+" 2")
		expect(t, rpcinfo(t, "-s"), kv+" 3,1 udp,tcp")
	})
}

func TestRpcinfoOnAWildcardAddress(t *testing.T) {
	t.Parallel()
	eachPortmapper(t, func(t *testing.T) {
		serve(t, "auto", "--listen", ":7411")
		expect(t, rpcinfo(t, ""), kv+" 1 tcp 0.0.0.0.28.243", kv+" 1 udp6 ::.28.243")
		for _, form := range []string{"-T tcp 127.0.0.1", "-T udp 127.0.0.1", "-T tcp6 ::1", "-T udp6 ::1"} {
			expect(t, rpcinfo(t, form+" "+kv), allVersionsReady...)
		}
		expect(t, rpcinfo(t, "-l 127.0.0.1 "+kv+" 1"), "inet/udp/clts 127.0.0.1.28.243")
		expect(t, run(t, "hapax", "info"), kv+" kv 3 udp6 [::]:7411 superuser ok", "100000 portmapper 4 local /run/rpcbind.sock superuser ok")
	})
}

// A C server registers and a C client finds it, and each version of our client finds it too.
func TestLibtirpcThroughThePortmapper(t *testing.T) {
	t.Parallel()
	eachPortmapper(t, func(t *testing.T) {
		client := buildC(t, "client")
		serve(t, "auto")
		expect(t, run(t, client, "udp", "0", "append"), `get: 0 "x"`)
		expect(t, run(t, client, "tcp", "0", "append"), `get: 0 "xx"`)

		rpcinfo(t, "-d "+kv+" 1")
		ports := testenv.Start(t, command(t, buildC(t, "server"), "register")).Await(`listening on (\d+) (\d+)\n`)
		for i, transport := range []string{"udp", "tcp"} {
			c, err := rpcbind.Dial(t.Context(), transport, "127.0.0.1")
			testenv.Check(t, err)
			defer c.Close()
			for c.Version = 2; c.Version <= 4; c.Version++ {
				addr, err := c.Lookup(t.Context(), kvprog.KV_PROG, 1)
				all, dumpErr := c.Dump(t.Context())
				if err != nil || addr.String() != "127.0.0.1:"+ports[i] || dumpErr != nil {
					t.Errorf("version %d on %s: %v, %v, %v", c.Version, transport, addr, err, dumpErr)
				}
				expect(t, fmt.Sprint(all), "{"+kv+" 1 udp ", "{"+kv+" 3 tcp ", "{100000 2 udp ")
			}
		}
		spec := testenv.Root(t) + "/kvprog/kv.x"
		expect(t, run(t, "hapax", "call", "--spec", spec, "--server", "localhost", "--uid", "77", "KV_NEXT_ID"), `{"status":"KV_OK","id":77}`)
	})
}

func TestInfoDiscover(t *testing.T) {
	t.Parallel()
	eachPortmapper(t, func(t *testing.T) {
		expect(t, testenv.Exits(t, 2, command(t, "hapax", "info", "--discover", "kv")), "no interface")
		for _, args := range []string{
			"link add lab type veth peer name lab-end", "link set lab up", "link set lab-end up",
			"address add 192.0.2.1/24 broadcast + dev lab",
		} {
			run(t, "ip", strings.Fields(args)...)
		}
		s := serve(t, "auto", "--listen", "192.0.2.1:7411")
		discover := func(want string, args ...string) {
			t.Helper()
			s.Until(want, func() bool { // a busy machine may answer too late
				out, err := command(t, "hapax", append([]string{"info", "--timeout", "300ms", "--discover"}, args...)...).Output()
				return err == nil && strings.Contains(strings.Join(strings.Fields(string(out)), " "), want)
			})
		}
		discover(kv+" kv 1 tcp 192.0.2.1:7411 - ok", "KV")
		discover(kv+" kv 3 udp 192.0.2.1:7411 - ok", "0x20004B56/3", "192.0.2.255")
		discover(kv+" kv 9 udp 192.0.2.1:7411 - refused (PROG_MISMATCH", "kv/9")
		discover("100000 portmapper 4 udp 192.0.2.1:111 - ok", "portmapper") // which has no version 1
		expect(t, testenv.Exits(t, 1, command(t, "hapax", "info", "--discover", "nfs", "--timeout", "100ms")), "no server of program 100003")
		expect(t, testenv.Exits(t, 2, command(t, "hapax", "info", "--discover", "nsf")), "want a program's number")
	})
}
