//go:build linux

package interop

import (
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/hapax-rpc/hapax/internal/testenv"
)

// registeredAt demands that all six entries, and no others, have the given port; or with "", that there are none.
func registeredAt(t *testing.T, port string) {
	t.Helper()
	listing, want := rpcinfo(t, "-p 127.0.0.1"), 6
	if port == "" {
		want = 0
	}
	matching := regexp.MustCompile(kv+` +\d +(tcp|udp) +`+port+`\b`).FindAllString(listing, -1)
	if len(matching) != want || strings.Count(listing, kv) != want {
		t.Errorf("want %d entries at port %q:\n%s", want, port, listing)
	}
}

// followAdvice runs the rpcinfo command that an unregistered server suggests.
func followAdvice(t *testing.T, s server) {
	t.Helper()
	expect(t, rpcinfo(t, s.Await(`run: rpcinfo (-a .*)\n`)[0]), allVersionsReady...)
}

func stop(t *testing.T, s server) {
	t.Helper()
	if status := s.End(syscall.SIGTERM); status != 0 {
		t.Errorf("exit status %d:\n%s", status, s.Output())
	}
}

func TestALiveServersEntryStays(t *testing.T) {
	t.Parallel()
	eachPortmapper(t, func(t *testing.T) {
		first := serve(t, "auto")
		second := serve(t, "auto")
		expect(t, second.Output(), "registered to a live server at "+first.address)
		followAdvice(t, second)
		expect(t, testenv.Exits(t, 2, serveCommand(t, "system")), "live server")
		expect(t, testenv.Exits(t, 2, serveCommand(t, "embedded")), "111", "address already in use")
		stop(t, second)
		registeredAt(t, first.port)
	})
}

func TestRegistration(t *testing.T) {
	t.Parallel()
	isolated(t, "a dead server's entry is replaced and ours removed", func(t *testing.T) {
		startRpcbind(t)
		for _, address := range []string{":7411", "127.0.0.1:7411", "127.0.0.1:7411", "127.0.0.1:7412"} {
			s := serve(t, "system", "--listen", address)
			s.End(syscall.SIGKILL)
			registeredAt(t, s.port)
		}
		last := serve(t, "auto")
		registeredAt(t, last.port)
		stop(t, last)
		if listing := rpcinfo(t, ""); strings.Contains(listing, kv) {
			t.Errorf("after the exit:\n%s", listing)
		}
	})

	isolated(t, "a paused server is alive", func(t *testing.T) {
		startRpcbind(t)
		paused := serve(t, "auto")
		testenv.Check(t, paused.Cmd.Process.Signal(syscall.SIGSTOP))
		expect(t, serve(t, "auto").Output(), "live server")
		registeredAt(t, paused.port)
	})

	isolated(t, "off registers nothing", func(t *testing.T) {
		startRpcbind(t)
		serve(t, "off")
		registeredAt(t, "")
	})

	isolated(t, "the embedded portmapper comes back after a kill", func(t *testing.T) {
		expect(t, testenv.Exits(t, 2, serveCommand(t, "system")), "no rpcbind")
		serve(t, "embedded").End(syscall.SIGKILL)
		s := serve(t, "auto")
		expect(t, rpcinfo(t, "-s"), kv)
		registeredAt(t, s.port)
		stop(t, s)
		if _, err := os.Lstat("/run/rpcbind.sock"); err == nil {
			t.Error("the socket outlived the server")
		}
	})

	isolated(t, "without privilege", func(t *testing.T) {
		// The build cache is root's alone, so another user needs a copy.
		binary, err := os.ReadFile(testenv.Hapax(t))
		testenv.Check(t, err)
		testenv.Check(t, os.WriteFile("/run/hapax", binary, 0o755))
		nobody := &syscall.Credential{Uid: 65534, Gid: 65534}
		asNobody := func(mode string) *testenv.Process {
			cmd := command(t, "/run/hapax", serveCommand(t, mode).Args[1:]...)
			cmd.SysProcAttr.Credential = nobody
			cmd.Dir = "/"
			return testenv.Start(t, cmd)
		}
		alone := ready(asNobody("auto"))
		expect(t, alone.Output(), "permission denied")
		followAdvice(t, alone)
		if refused := asNobody("embedded"); refused.Wait() != 2 {
			t.Errorf("embedded:\n%s", refused.Output())
		}

		embedded := serve(t, "embedded")
		rpcinfo := command(t, "rpcinfo", "-d", kv, "1")
		rpcinfo.SysProcAttr.Credential = nobody
		testenv.Exits(t, 1, rpcinfo)
		registeredAt(t, embedded.port)
		stop(t, embedded)

		startRpcbind(t)
		s := ready(asNobody("auto"))
		registeredAt(t, s.port)
		stop(t, s)
		registeredAt(t, "")

		serve(t, "auto").End(syscall.SIGKILL)
		expect(t, ready(asNobody("auto")).Output(), "rpcinfo -d "+kv+" 1")
	})
}
