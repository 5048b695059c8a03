package testenv

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"syscall"
	"testing"
	"time"
)

// Patience is how long a test waits for an outside program to do one thing.
const Patience = time.Minute

// Command prepares an installed program that dies with the test's process.
func Command(t testing.TB, program string, args ...string) *exec.Cmd {
	t.Helper()
	cmd := exec.Command(Tool(t, program), args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}

// Run runs a program, demands exit status 0, and returns all that it printed.
func Run(t testing.TB, program string, args ...string) string {
	t.Helper()
	return Exits(t, 0, Command(t, program, args...))
}

// Exits runs cmd, demands an exit status, and returns all that it printed.
func Exits(t testing.TB, want int, cmd *exec.Cmd) string {
	t.Helper()
	p := Start(t, cmd)
	if got := p.Wait(); got != want {
		t.Fatalf("%v: exit status %d, want %d:\n%s", cmd, got, want, p.Output())
	}
	return p.Output()
}

// A Process is a program that runs until the test ends.
type Process struct {
	Cmd *exec.Cmd

	t      testing.TB
	log    string
	exited chan struct{}
}

// Start starts cmd, and keeps what it prints.
func Start(t testing.TB, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{cmd, t, filepath.Join(t.TempDir(), "log"), make(chan struct{})}
	log, err := os.Create(p.log)
	Check(t, err)
	defer log.Close()
	cmd.Stdout = log
	cmd.Stderr = log
	Check(t, cmd.Start())
	go func() {
		cmd.Wait()
		close(p.exited)
	}()
	t.Cleanup(func() { p.End(syscall.SIGKILL) })
	return p
}

// Output returns what the process has printed, on both streams.
func (p *Process) Output() string {
	b, _ := os.ReadFile(p.log)
	return string(b)
}

// Await waits for a pattern in the output, and returns the groups of its first match.
func (p *Process) Await(pattern string) []string {
	p.t.Helper()
	var match []string
	p.Until(pattern, func() bool {
		match = regexp.MustCompile(pattern).FindStringSubmatch(p.Output())
		return match != nil
	})
	return match[1:]
}

// Until waits for done to report true. The test fails if the process ends first.
func (p *Process) Until(what string, done func() bool) {
	p.t.Helper()
	timeout := time.After(Patience)
	for last := false; !done(); {
		if last {
			p.t.Fatalf("%v: waited in vain for %s:\n%s", p.Cmd, what, p.Output())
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

// Wait returns the exit status.
func (p *Process) Wait() int {
	p.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(2 * Patience):
		p.t.Fatalf("%v does not end:\n%s", p.Cmd, p.Output())
	}
	return p.Cmd.ProcessState.ExitCode()
}

// End sends a signal, and returns the exit status.
func (p *Process) End(signal syscall.Signal) int {
	p.t.Helper()
	p.Cmd.Process.Signal(signal)
	return p.Wait()
}

// Rpcbind runs Debian's rpcbind, in an isolated test.
func Rpcbind(t testing.TB) {
	t.Helper()
	MustBeIsolated(t)
	Check(t, os.MkdirAll("/run/rpcbind", 0o755))
	Start(t, Command(t, "rpcbind", "-f")).Until("a reply", func() bool {
		return Command(t, "rpcinfo", "-t", "127.0.0.1", "100000", "4").Run() == nil
	})
}
