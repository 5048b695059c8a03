package main

import (
	"bytes"
	"errors"
	"net"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/hapax-rpc/hapax/internal/testenv"
)

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"hapax": main, "stubborn": stubborn})
}

// stubborn is a command whose work does not end at an interrupt.
func stubborn() {
	catchInterrupt()
	os.Stdout.WriteString("ready")
	time.Sleep(time.Minute)
}

// scriptCommands adds to testscript's own commands. Other test files may add more from init.
//
//	exits N PROGRAM ARG...     like exec, and demands exit status N
//	start NAME PROGRAM ARG...  runs a server until it prints "listening on ADDRESS"; sets $NAME and $NAME_PORT
//	await NAME REGEXP          waits until the server has printed a match
//	halt NAME [INT|TERM|KILL]  signals it, demands exit status 0 unless killed, and leaves its stdout and stderr
//	hangup NAME                sends it SIGHUP
//	freeport NAME              sets $NAME and $NAME_PORT to a loopback address that nothing listens on
var scriptCommands = map[string]func(*testscript.TestScript, bool, []string){
	"exits":    scriptExits,
	"start":    scriptStart,
	"await":    scriptAwait,
	"halt":     scriptHalt,
	"hangup":   scriptHangUp,
	"freeport": scriptFreePort,
}

// TestScript runs testdata/script. In a script, $ROOT is the module's directory, and
// $CA, $SERVER_CERT, $SERVER_KEY, $CLIENT_CERT and $CLIENT_KEY are files for TLS.
func TestScript(t *testing.T) {
	authority := testenv.NewAuthority(t)
	server, client := authority.Issue(t, "server"), authority.Issue(t, "client")
	testscript.Run(t, testscript.Params{
		Dir:                 "testdata/script",
		Cmds:                scriptCommands,
		RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			dir, err := os.Getwd()
			env.Setenv("ROOT", dir+"/../..")
			env.Setenv("GORACE", "atexit_sleep_ms=0") // or each command takes a second under -race
			for name, path := range map[string]string{
				"CA": authority.File, "SERVER_CERT": server.CertFile, "SERVER_KEY": server.KeyFile,
				"CLIENT_CERT": client.CertFile, "CLIENT_KEY": client.KeyFile,
			} {
				env.Setenv(name, path)
			}
			env.Values[testKey{}] = t
			env.Values[serversKey{}] = map[string]*scriptServer{}
			return err
		},
	})
}

func scriptExits(ts *testscript.TestScript, _ bool, args []string) {
	status := 0
	err := ts.Exec(args[1], args[2:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		status, err = exit.ExitCode(), nil
	}
	ts.Check(err)
	if strconv.Itoa(status) != args[0] {
		ts.Fatalf("exit status %d, want %s", status, args[0])
	}
}

type (
	serversKey struct{}
	testKey    struct{}
)

type scriptServer struct {
	cmd            *exec.Cmd
	stdout, stderr lockedBuffer
	exited         chan struct{}
}

func servers(ts *testscript.TestScript) map[string]*scriptServer {
	return ts.Value(serversKey{}).(map[string]*scriptServer)
}

func scriptStart(ts *testscript.TestScript, _ bool, args []string) {
	s := &scriptServer{cmd: exec.Command(args[1], args[2:]...), exited: make(chan struct{})}
	s.cmd.Dir, s.cmd.Stdout, s.cmd.Stderr = ts.MkAbs("."), &s.stdout, &s.stderr
	ts.Check(s.cmd.Start())
	go func() { s.cmd.Wait(); close(s.exited) }()
	ts.Defer(func() { s.cmd.Process.Kill(); <-s.exited })
	servers(ts)[args[0]] = s
	setAddress(ts, args[0], s.await(ts, `listening on (\S+:\d+)\D`)[1])
}

func scriptAwait(ts *testscript.TestScript, _ bool, args []string) {
	servers(ts)[args[0]].await(ts, args[1])
}

func (s *scriptServer) await(ts *testscript.TestScript, pattern string) []string {
	wanted := regexp.MustCompile(pattern)
	timeout := time.After(time.Minute)
	for gone := false; ; {
		printed := s.stdout.String() + s.stderr.String()
		if match := wanted.FindStringSubmatch(printed); match != nil {
			return match
		} else if gone {
			ts.Fatalf("no match for %q in:\n%s", pattern, printed)
		}
		select {
		case <-s.exited:
			gone = true
		case <-timeout:
			gone = true
		case <-time.After(5 * time.Millisecond):
		}
	}
}

func scriptHalt(ts *testscript.TestScript, _ bool, args []string) {
	s, signal := servers(ts)[args[0]], syscall.SIGTERM
	if len(args) > 1 {
		signal = map[string]syscall.Signal{"INT": syscall.SIGINT, "TERM": syscall.SIGTERM, "KILL": syscall.SIGKILL}[args[1]]
	}
	ts.Check(s.cmd.Process.Signal(signal))
	select {
	case <-s.exited:
	case <-time.After(time.Minute):
		ts.Fatalf("%s ignored %v:\n%s", args[0], signal, s.stderr.String())
	}
	ts.Stdout().Write([]byte(s.stdout.String()))
	ts.Stderr().Write([]byte(s.stderr.String()))
	if signal != syscall.SIGKILL && !s.cmd.ProcessState.Success() {
		ts.Fatalf("%s: %v", args[0], s.cmd.ProcessState)
	}
}

func scriptHangUp(ts *testscript.TestScript, _ bool, args []string) {
	ts.Check(servers(ts)[args[0]].cmd.Process.Signal(syscall.SIGHUP))
}

func scriptFreePort(ts *testscript.TestScript, _ bool, args []string) {
	setAddress(ts, args[0], testenv.LastingAddress(ts.Value(testKey{}).(*testing.T)))
}

func setAddress(ts *testscript.TestScript, name, address string) {
	_, port, err := net.SplitHostPort(address)
	ts.Check(err)
	ts.Setenv(name, address)
	ts.Setenv(name+"_PORT", port)
}

type lockedBuffer struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.Write(p)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.String()
}
