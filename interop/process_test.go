//go:build linux

package interop

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hapax-rpc/hapax/internal/testenv"
)

const patience = time.Minute

// command prepares a program that dies with the test's process.
func command(t testing.TB, program string, args ...string) *exec.Cmd {
	t.Helper()
	if program == "hapax" {
		program = testenv.Hapax(t)
	}
	cmd := exec.Command(testenv.Tool(t, program), args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}

// A process is a program that runs until the test ends.
type process struct {
	t      testing.TB
	cmd    *exec.Cmd
	log    string
	exited chan struct{}
}

func start(t testing.TB, cmd *exec.Cmd) *process {
	t.Helper()
	p := &process{t, cmd, filepath.Join(t.TempDir(), "log"), make(chan struct{})}
	log, err := os.Create(p.log)
	check(t, err)
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	check(t, cmd.Start())
	go func() { cmd.Wait(); close(p.exited) }()
	t.Cleanup(func() { p.end(syscall.SIGKILL) })
	return p
}

func (p *process) output() string {
	b, _ := os.ReadFile(p.log)
	return string(b)
}

// await returns the groups of the first match in the output.
func (p *process) await(pattern string) (match []string) {
	p.t.Helper()
	p.until(pattern, func() bool {
		match = regexp.MustCompile(pattern).FindStringSubmatch(p.output())
		return match != nil
	})
	return match[1:]
}

func (p *process) until(what string, done func() bool) {
	p.t.Helper()
	timeout := time.After(patience)
	for last := false; !done(); {
		if last {
			p.t.Fatalf("%v: waited in vain for %s:\n%s", p.cmd, what, p.output())
		}
		select {
		case <-p.exited:
			last = true
		case <-timeout:
			last = true
		case <-time.After(10 * time.Millisecond):
		}
	}
}

// wait returns the exit status.
func (p *process) wait() int {
	p.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(2 * patience):
		p.t.Fatalf("%v does not end:\n%s", p.cmd, p.output())
	}
	return p.cmd.ProcessState.ExitCode()
}

func (p *process) end(signal syscall.Signal) int {
	p.t.Helper()
	p.cmd.Process.Signal(signal)
	return p.wait()
}

// exits runs cmd, demands an exit status, and returns all that it printed.
func exits(t testing.TB, want int, cmd *exec.Cmd) string {
	t.Helper()
	p := start(t, cmd)
	if got := p.wait(); got != want {
		t.Fatalf("%v: exit status %d, want %d:\n%s", cmd, got, want, p.output())
	}
	return p.output()
}

func run(t testing.TB, program string, args ...string) string {
	t.Helper()
	return exits(t, 0, command(t, program, args...))
}

// A server is "hapax serve" or "hapax proxy", ready for calls.
type server struct {
	*process
	address, port string
}

func ready(p *process) server {
	p.t.Helper()
	match := p.await(`listening on (\S+:(\d+))\D`)
	return server{p, match[0], match[1]}
}

// serve starts a server on a free port. Outside a namespace, rpcbind must be "off".
func serve(t testing.TB, rpcbind string, flags ...string) server {
	t.Helper()
	return ready(start(t, serveCommand(t, rpcbind, flags...)))
}

func serveCommand(t testing.TB, rpcbind string, flags ...string) *exec.Cmd {
	t.Helper()
	return command(t, "hapax", append([]string{"serve", "--listen", "127.0.0.1:0", "--rpcbind", rpcbind}, flags...)...)
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// expect demands each of the wanted texts in got, whatever the spacing within a line.
func expect(t testing.TB, got string, wanted ...string) {
	t.Helper()
	squeezed := regexp.MustCompile(`[ \t]+`).ReplaceAllString(got, " ")
	for _, want := range wanted {
		if !strings.Contains(squeezed, want) {
			t.Errorf("no %q in:\n%s", want, got)
		}
	}
}

func buildC(t testing.TB, name string) string {
	t.Helper()
	return compile(t, filepath.Join(testenv.Root(t), "interop", "testdata", name+".c"))
}

// compile builds a C program with the code that rpcgen makes of kv.x.
func compile(t testing.TB, source string) string {
	t.Helper()
	testenv.File(t, "/usr/include/tirpc/rpc/rpc.h")
	root, dir := testenv.Root(t), t.TempDir()
	spec, err := os.ReadFile(filepath.Join(root, "kvprog", "kv.x"))
	check(t, err)
	check(t, os.WriteFile(filepath.Join(dir, "kv.x"), spec, 0o666))
	for _, cmd := range []*exec.Cmd{
		command(t, "rpcgen", "kv.x"),
		command(t, "cc", "-O2", "-pthread", "-I.", "-I/usr/include/tirpc", "-o", "program", source, "kv_xdr.c", "kv_clnt.c", "-ltirpc"),
	} {
		cmd.Dir = dir
		exits(t, 0, cmd)
	}
	return filepath.Join(dir, "program")
}

func eachTransport(t *testing.T, test func(t *testing.T, transport string)) {
	for _, transport := range []string{"udp", "tcp"} {
		t.Run(transport, func(t *testing.T) { test(t, transport) })
	}
}
