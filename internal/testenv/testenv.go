// Package testenv finds what tests need from outside the module. When something
// is missing the test is skipped, or fails if CI=true.
package testenv

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

// Missing skips the test for the given reason, or fails it in CI.
func Missing(t testing.TB, format string, args ...any) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf(format, args...)
	}
	t.Skipf(format, args...)
}

// Long skips a test that takes too long for every run, unless HAPAX_LONG=1.
func Long(t testing.TB) {
	t.Helper()
	if os.Getenv("HAPAX_LONG") != "1" {
		t.Skip("this test is long; HAPAX_LONG=1 runs it")
	}
}

// Tool returns the path of a program.
func Tool(t testing.TB, name string) string {
	t.Helper()
	// Debian keeps rpcinfo in /usr/sbin, which only root has on its PATH.
	for _, candidate := range []string{name, "/usr/sbin/" + name} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
	}
	Missing(t, "%s is not installed", name)
	return ""
}

// File returns path, if it exists.
func File(t testing.TB, path string) string {
	t.Helper()
	if _, err := os.Stat(path); err != nil {
		Missing(t, "this test needs an outside file: %v", err)
	}
	return path
}

// Shared returns the path of a file in the directory "shared" beside the module.
func Shared(t testing.TB, name string) string {
	t.Helper()
	return File(t, filepath.Join(Root(t), "..", "shared", name))
}

var goMod = sync.OnceValues(exec.Command("go", "env", "GOMOD").Output)

// Root returns the module's directory.
func Root(t testing.TB) string {
	t.Helper()
	path, err := goMod()
	if err != nil {
		t.Fatalf("go env GOMOD: %v", err)
	}
	return filepath.Dir(strings.TrimSpace(string(path)))
}

var binary struct {
	once sync.Once
	path string
	err  error
}

// Hapax returns the path of the hapax command, built from this module.
func Hapax(t testing.TB) string {
	t.Helper()
	root := Root(t)
	binary.once.Do(func() {
		// "go run" would link into a directory that it then removes; "go tool" keeps the
		// program in the build cache, so that all the packages' tests share one link.
		build := exec.Command("go", "tool", "-n", "hapax")
		build.Dir = root
		build.Stderr = os.Stderr
		out, err := build.Output()
		binary.path = strings.TrimSpace(string(out))
		binary.err = err
	})
	if binary.err != nil {
		t.Fatalf("building hapax: %v", binary.err)
	}
	return binary.path
}

// Check ends the test if there is an error.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
