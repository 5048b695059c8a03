//go:build linux

package interop

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/hapax-rpc/hapax/internal/testenv"
)

// command prepares a program that dies with the test's process. "hapax" is this module's.
func command(t testing.TB, program string, args ...string) *exec.Cmd {
	t.Helper()
	if program == "hapax" {
		program = testenv.Hapax(t)
	}
	return testenv.Command(t, program, args...)
}

func run(t testing.TB, program string, args ...string) string {
	t.Helper()
	return testenv.Exits(t, 0, command(t, program, args...))
}

// A server is "hapax serve" or "hapax proxy", ready for calls.
type server struct {
	*testenv.Process
	address, port string
}

func ready(p *testenv.Process) server {
	match := p.Await(`listening on (\S+:(\d+))\D`)
	return server{p, match[0], match[1]}
}

// serve starts a server on a free port. Outside a namespace, rpcbind must be "off".
func serve(t testing.TB, rpcbind string, flags ...string) server {
	t.Helper()
	return ready(testenv.Start(t, serveCommand(t, rpcbind, flags...)))
}

func serveCommand(t testing.TB, rpcbind string, flags ...string) *exec.Cmd {
	t.Helper()
	return command(t, "hapax", append([]string{"serve", "--listen", "127.0.0.1:0", "--rpcbind", rpcbind}, flags...)...)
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
	testenv.Check(t, err)
	testenv.Check(t, os.WriteFile(filepath.Join(dir, "kv.x"), spec, 0o666))
	for _, cmd := range []*exec.Cmd{
		command(t, "rpcgen", "kv.x"),
		command(t, "cc", "-O2", "-pthread", "-I.", "-I/usr/include/tirpc", "-o", "program", source, "kv_xdr.c", "kv_clnt.c", "-ltirpc"),
	} {
		cmd.Dir = dir
		testenv.Exits(t, 0, cmd)
	}
	return filepath.Join(dir, "program")
}

func eachTransport(t *testing.T, test func(t *testing.T, transport string)) {
	for _, transport := range []string{"udp", "tcp"} {
		t.Run(transport, func(t *testing.T) { test(t, transport) })
	}
}
