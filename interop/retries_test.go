//go:build linux

package interop

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hapax-rpc/hapax/internal/testenv"
	"github.com/hapax-rpc/hapax/oncrpc"
)

const slowProgram = 0x20000101

// buildSlow builds the server or the client of testdata/slow with what rpcgen makes of slow.x.
func buildSlow(t *testing.T, side string) string {
	t.Helper()
	testenv.File(t, "/usr/include/tirpc/rpc/rpc.h")
	dir := t.TempDir()
	testenv.Check(t, os.CopyFS(dir, os.DirFS("testdata/slow")))
	for _, line := range []string{
		"rpcgen -h -o slow.h slow.x",
		"rpcgen -o stubs.c " + map[string]string{"server": "-m", "client": "-l"}[side] + " slow.x",
		"cc -I/usr/include/tirpc -o program " + side + ".c stubs.c -ltirpc",
	} {
		words := strings.Fields(line)
		cmd := command(t, words[0], words[1:]...)
		cmd.Dir = dir
		testenv.Exits(t, 0, cmd)
	}
	return filepath.Join(dir, "program")
}

func TestWhenCallSendsAgainToAnRpcgenServer(t *testing.T) {
	t.Parallel()
	program := buildSlow(t, "server")
	for _, c := range []struct {
		name, args string
		fault      string // what a proxy does to the first reply
		status     int
		twice      bool
	}{
		{name: "a call that outlasts the timer runs once", args: "SLOW_RUN 3000"},
		{name: "the timer runs it again", args: "--resend timer --retransmit 100ms SLOW_RUN 0", fault: "drop", twice: true},
		{name: "so does a timer that is only set", args: "--retransmit 100ms SLOW_RUN 0", fault: "drop", twice: true},
		{name: "a reconnect runs it again", args: "SLOW_RUN 0", fault: "reset", twice: true},
		{name: "never leaves it unknown", args: "--resend never SLOW_RUN 0", fault: "reset", status: 3},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			address := ready(testenv.Start(t, command(t, program))).address
			if c.fault != "" {
				address = ready(testenv.Start(t, command(t, "hapax", "proxy", "--listen", "127.0.0.1:0", "--to", address, "--rule", c.fault+" reply first=1"))).address
			}
			call := func(status int, args string) string {
				line := "call --spec testdata/slow/slow.x --timeout 1m --server " + address + " " + args
				return testenv.Exits(t, status, command(t, "hapax", strings.Fields(line)...))
			}
			said := call(c.status, c.args)
			if told := strings.Contains(said, "may have run more than once"); told != c.twice {
				t.Errorf("call printed %q", said)
			}
			// A copy that waits in the server's socket would run before the second of these.
			call(0, "SLOW_COUNT")
			if runs := call(0, "SLOW_COUNT"); c.twice == (runs == "1\n") {
				t.Errorf("it ran this often: %s", runs)
			}
		})
	}
}

func TestAnOverloadedServerAnswersEveryLibtirpcClient(t *testing.T) {
	t.Parallel()
	const room, clients = 4, 6
	program := buildSlow(t, "client")
	for _, quick := range []bool{false, true} {
		t.Run(fmt.Sprint("Quick=", quick), func(t *testing.T) {
			var runs atomic.Int32
			gate := make(chan struct{})
			server := oncrpc.Server{MaxCalls: room, Quick: quick}
			server.Handle(slowProgram, 1, oncrpc.HandlerFunc(func(ctx context.Context, call *oncrpc.Call) error {
				if !call.Detach() {
					return oncrpc.ErrDrop
				}
				call.Reply.Int32(runs.Add(1))
				select {
				case <-gate:
				case <-ctx.Done():
				}
				return nil
			}))
			listener, err := net.Listen("tcp", "127.0.0.1:0")
			testenv.Check(t, err)
			go server.Serve(listener)
			defer server.Close()

			var callers []*testenv.Process
			for range clients {
				caller := testenv.Start(t, command(t, program, fmt.Sprint(listener.Addr().(*net.TCPAddr).Port)))
				caller.Await("calling")
				callers = append(callers, caller)
			}
			callers[0].Until("a full server", func() bool { return runs.Load() >= room })
			time.Sleep(200 * time.Millisecond) // for the last calls to find it full; less only tests less
			if n := runs.Load(); n != room {
				t.Errorf("%d calls run at once", n)
			}
			close(gate)
			for _, caller := range callers {
				if caller.Wait() != 0 {
					t.Errorf("a client failed: %s", caller.Output())
				}
			}
			if n := runs.Load(); n != clients {
				t.Errorf("%d calls ran %d times", clients, n)
			}
		})
	}
}
