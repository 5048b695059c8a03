package api

import (
	"os/exec"
	"path/filepath"
	"testing"
)

func TestTheFirstReleasesTutorialBuildsAndRuns(t *testing.T) {
	s := shell{T: t, dir: t.TempDir()}
	build := exec.Command("go", "build", "-o", s.dir, "./testdata/tally/server", "./testdata/tally/client")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	address, _ := s.start(filepath.Join(s.dir, "server"), "127.0.0.1:0")
	for _, want := range []string{"5\n", "10\n"} {
		got, err := s.command(filepath.Join(s.dir, "client"), address).CombinedOutput()
		if string(got) != want {
			t.Errorf("the client printed %q (%v), want %q", got, err, want)
		}
	}
}
