package main

import (
	"crypto/rand"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hapax-rpc/hapax/cmd/internal/process"
	"github.com/hapax-rpc/hapax/internal/testenv"
)

// A child is a hapax command with a pipe for each of its standard files. The test
// has both ends of each.
type child struct {
	t                     *testing.T
	cmd                   *exec.Cmd
	stdin, stdout, stderr pipe
}

type pipe struct{ reader, writer *os.File }

func newChild(t *testing.T, dir, line string) *child {
	c := &child{t: t, cmd: exec.Command("hapax", strings.Fields(line)...)}
	for _, p := range []*pipe{&c.stdin, &c.stdout, &c.stderr} {
		var err error
		p.reader, p.writer, err = os.Pipe()
		check(t, err)
		t.Cleanup(func() { p.reader.Close(); p.writer.Close() })
	}
	c.cmd.Dir = dir
	c.cmd.Env = append(os.Environ(), "GORACE=atexit_sleep_ms=0")
	c.cmd.Stdin, c.cmd.Stdout, c.cmd.Stderr = c.stdin.reader, c.stdout.writer, c.stderr.writer
	return c
}

func (c *child) start() *child {
	check(c.t, c.cmd.Start())
	watchdog := time.AfterFunc(time.Minute, func() { c.cmd.Process.Kill(); c.stdout.writer.Close() })
	c.t.Cleanup(func() { watchdog.Stop(); c.cmd.Process.Kill(); c.cmd.Wait() })
	return c
}

func (c *child) exits(status int) {
	c.t.Helper()
	c.cmd.Wait()
	if c.cmd.ProcessState.ExitCode() != status {
		c.t.Fatalf("%v ended with %v, want status %d", c.cmd.Args, c.cmd.ProcessState, status)
	}
}

func (c *child) says(want string) {
	c.t.Helper()
	c.stderr.writer.Close()
	if said, _ := io.ReadAll(c.stderr.reader); !strings.Contains(string(said), want) {
		c.t.Errorf("%v said %q, want %q", c.cmd.Args, said, want)
	}
}

// feedOneByte returns once the byte has been read, and so the command has begun.
func feedOneByte(t *testing.T, pipe *os.File) {
	_, err := pipe.WriteString(" ")
	check(t, err)
	for began := time.Now(); time.Since(began) < time.Minute; time.Sleep(time.Millisecond) {
		if unread, _ := unix.IoctlGetInt(int(pipe.Fd()), unix.TIOCINQ); unread == 0 {
			return
		}
	}
	t.Fatal("the command reads nothing")
}

func serveIn(t *testing.T, dir string) string {
	server, err := process.Serve(t.Context(), "hapax", "--data", filepath.Join(dir, "data"))
	check(t, err)
	t.Cleanup(server.Kill)
	return server.Address
}

func TestTheFirstInterruptEndsACommandThatWaitsForInput(t *testing.T) {
	t.Parallel()
	spec := filepath.Join(testenv.Root(t), "kvprog", "kv.x")
	for _, line := range []string{
		"put k -", "call --spec " + spec + " KV_GET -", "check -", "check fifo", "trace -", "trace fifo",
		"restore --data r -", "restore --data r fifo", "gen --package p --out p.go fifo", "call --spec fifo",
		"get k --tls-ca fifo", "serve --listen 127.0.0.1:0 --rpcbind off --tls-key fifo --tls-cert fifo",
	} {
		dir := t.TempDir()
		check(t, syscall.Mkfifo(filepath.Join(dir, "fifo"), 0o600))
		fifo, err := os.OpenFile(filepath.Join(dir, "fifo"), os.O_RDWR, 0)
		check(t, err)
		defer fifo.Close()
		c := newChild(t, dir, line).start()
		if strings.HasSuffix(line, "fifo") {
			feedOneByte(t, fifo)
		} else {
			feedOneByte(t, c.stdin.writer)
		}
		c.cmd.Process.Signal(os.Interrupt)
		c.exits(exitFailed)
		c.says("interrupted")
		if left, _ := os.ReadDir(dir); len(left) != 1 {
			t.Errorf("%s left %v", line, left)
		}
	}
}

func TestTheFirstInterruptEndsACommandWhoseReaderHasStalled(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	address := serveIn(t, dir)
	put := newChild(t, dir, "put k - --timeout 1m --server "+address)
	put.cmd.Stdin = io.LimitReader(rand.Reader, 1<<20)
	put.start().exits(exitDone)
	for _, line := range []string{"backup --data data -", "get k --timeout 1m --server " + address} {
		c := newChild(t, dir, line).start()
		c.stdout.reader.Read(make([]byte, 1))
		c.cmd.Process.Signal(os.Interrupt)
		c.exits(exitFailed)
		c.says("interrupted")
	}
}

// A slow machine only makes the child live longer, so it cannot fail this test.
func TestASecondSignalKillsUnlessItEchoesTheFirst(t *testing.T) {
	t.Parallel()
	cmd := exec.Command("stubborn")
	stdout, err := cmd.StdoutPipe()
	check(t, err)
	check(t, cmd.Start())
	_, err = stdout.Read(make([]byte, 1))
	check(t, err)

	began := time.Now()
	go func() {
		for cmd.Process.Signal(syscall.SIGTERM) == nil {
			time.Sleep(time.Millisecond)
		}
	}()
	cmd.Wait()
	if lived := time.Since(began); lived < 150*time.Millisecond {
		t.Errorf("a signal killed the command only %v after the first", lived)
	}
	if !cmd.ProcessState.Sys().(syscall.WaitStatus).Signaled() {
		t.Errorf("no later signal killed the command: %v", cmd.ProcessState)
	}
}

func TestAChangeWhoseResultMeetsAClosedPipeExits3(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	server := " --timeout 1m --server " + serveIn(t, dir)
	newChild(t, dir, "backup --data data copy").start().exits(exitDone)
	for _, line := range []string{
		"append k v --json" + server,
		"put k v" + server,
		"call --spec " + filepath.Join(testenv.Root(t), "kvprog", "kv.x") + ` KV_DELETE "k"` + server,
		"restore --data restored copy",
	} {
		c := newChild(t, dir, line)
		c.stdout.reader.Close()
		c.start().exits(exitUnknown)
		c.says("its result is lost")
	}
}

func TestAServerOutlastsItsLogsReader(t *testing.T) {
	t.Parallel()
	for name, leave := range map[string]func(pipe){
		"gone": func(p pipe) { p.reader.Close() },
		"stalled": func(p pipe) {
			size, err := unix.FcntlInt(p.writer.Fd(), unix.F_GETPIPE_SZ, 0)
			check(t, err)
			p.writer.Write(make([]byte, size))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			address := testenv.LastingAddress(t)
			server := newChild(t, "", "serve --rpcbind off --log-calls --listen "+address)
			leave(server.stdout)
			leave(server.stderr)
			server.start()
			stray, err := net.Dial("tcp", address)
			for began := time.Now(); err != nil && time.Since(began) < time.Minute; time.Sleep(10 * time.Millisecond) {
				stray, err = net.Dial("tcp", address)
			}
			check(t, err)
			defer stray.Close()
			io.WriteString(stray, "GET / HTTP/1.0\r\n\r\n") // the server warns of this, and hangs up
			io.Copy(io.Discard, stray)

			server.cmd.Process.Signal(syscall.SIGHUP)
			newChild(t, "", "put k v --timeout 1m --server "+address).start().exits(exitDone)
			server.cmd.Process.Signal(syscall.SIGTERM)
			server.exits(exitDone)
		})
	}
}
