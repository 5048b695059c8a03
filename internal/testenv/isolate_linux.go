package testenv

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"
)

const isolatedVariable = "HAPAX_TEST_ISOLATED"

// Isolate runs the test again in a process with a loopback interface and a /run
// of its own, where it may use port 111. It reports true in that process, and
// false, once the test has finished there, in the first:
//
//	if !testenv.Isolate(t) {
//		return
//	}
func Isolate(t *testing.T) bool {
	t.Helper()
	ip := Tool(t, "ip")
	if os.Getenv(isolatedVariable) != "" {
		if out, err := exec.Command(ip, "link", "set", "lo", "up").CombinedOutput(); err != nil {
			t.Fatalf("bringing up the loopback interface: %v: %s", err, out)
		}
		if err := syscall.Mount("tmpfs", "/run", "tmpfs", 0, ""); err != nil {
			t.Fatalf("mounting /run: %v", err)
		}
		return true
	}

	var pattern []string
	for part := range strings.SplitSeq(t.Name(), "/") {
		pattern = append(pattern, "^"+regexp.QuoteMeta(part)+"$")
	}
	child := exec.Command(os.Args[0], "-test.v", "-test.timeout=5m", "-test.run="+strings.Join(pattern, "/"))
	child.Env = append(os.Environ(), isolatedVariable+"=1")
	child.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS}
	out, err := child.CombinedOutput()
	switch {
	case child.ProcessState == nil:
		Missing(t, "this test needs root, to make namespaces: %v", err)
	case err != nil:
		t.Fatalf("in its namespace: %v\n%s", err, out)
	case !strings.Contains(string(out), "--- PASS: "+t.Name()+" "):
		Missing(t, "the test did not run in its namespace:\n%s", out)
	}
	return false
}

// MustBeIsolated fails a test that is not in the namespaces of [Isolate], and so
// would use the machine's own ports and interfaces.
func MustBeIsolated(t testing.TB) {
	t.Helper()
	if os.Getenv(isolatedVariable) == "" {
		t.Fatal("this test must call testenv.Isolate first")
	}
}
