//go:build linux

package interop

import (
	"context"
	"net"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/hapax-rpc/hapax/internal/testenv"
	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/kvprog/kvserver"
	"github.com/hapax-rpc/hapax/oncrpc"
)

func pythonCommand(t *testing.T, args ...string) *exec.Cmd {
	t.Helper()
	script := filepath.Join(testenv.Root(t), "examples", "python", "kv.py")
	return testenv.Command(t, "python3", append([]string{"-I", script}, args...)...)
}

func python(t *testing.T, status int, args ...string) string {
	t.Helper()
	return testenv.Exits(t, status, pythonCommand(t, args...))
}

func TestThePythonClientWritesOnce(t *testing.T) {
	t.Parallel()
	server := serve(t, "off")
	proxy := startProxy(t, server.address, "--rule", "reset reply proc=2 first=2", "--rule", "duplicate call proc=2")
	long := strings.Repeat("é", 50_001)

	python(t, 1, proxy.address, "get", "k")
	python(t, 0, proxy.address, "append", "k", "x")
	proxy.Await("reset reply")
	python(t, 0, server.address, "append", "k", long)
	if got := python(t, 0, server.address, "get", "k"); got != "x"+long+"\n" {
		t.Errorf("the value has %d bytes, and begins %.10q", len(got), got)
	}
	python(t, 0, server.address, "put", "k", "new")
	expect(t, run(t, "hapax", "get", "k", "--server", server.address), "new")
	expect(t, python(t, 2, server.address, "put", "", "v"), "status 6")
	expect(t, python(t, 2, server.address, "frobnicate"), "get KEY")
}

// A handler that fails may have done its work first, so only another copy can settle the write.
func TestThePythonClientSendsAgainAfterASystemError(t *testing.T) {
	t.Parallel()
	kv, err := kvserver.Open(kvserver.Config{})
	testenv.Check(t, err)
	defer kv.Close()
	var failed atomic.Bool
	server := new(oncrpc.Server)
	server.Handle(kvprog.KV_PROG, kvprog.KV_V3, oncrpc.HandlerFunc(func(ctx context.Context, call *oncrpc.Call) error {
		err := kv.ServeRPC(ctx, call)
		if call.Proc.Procedure == kvprog.KV_SESSION_WRITE && !failed.Swap(true) {
			return oncrpc.ErrSystem
		}
		return err
	}))
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testenv.Check(t, err)
	go server.Serve(listener)
	defer server.Close()

	python(t, 0, listener.Addr().String(), "append", "k", "x")
	if got := python(t, 0, listener.Addr().String(), "get", "k"); got != "x\n" || !failed.Load() {
		t.Errorf("the value is %q", got)
	}
}

func TestThePythonClientSaysWhenItCannotKnow(t *testing.T) {
	t.Parallel()
	address := testenv.LastingAddress(t)
	server := serve(t, "off", "--listen", address)
	proxy := startProxy(t, address, "--rule", "drop reply proc=2 first=1")

	client := testenv.Start(t, pythonCommand(t, proxy.address, "append", "k", "x"))
	proxy.Await("drop reply")
	server.End(syscall.SIGKILL)
	serve(t, "off", "--listen", address) // it has forgotten the session
	if status := client.Wait(); status != 3 {
		t.Errorf("exit status %d:\n%s", status, client.Output())
	}
}
