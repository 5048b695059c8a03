//go:build linux

package process

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func TestRunKeepsTheEndOfBothStreams(t *testing.T) {
	output, err := Run(t.Context(), []string{"sh", "-c", "seq 100000; echo $LAST >&2; exit 3"}, "LAST=end")
	if err == nil || len(output) > maxOutput || !strings.HasSuffix(output, "100000\nend\n") {
		t.Errorf("got %d bytes, %v", len(output), err)
	}
}

func TestRunKillsWhatTheCommandStarted(t *testing.T) {
	path := filepath.Join(t.TempDir(), "pipe")
	if err := syscall.Mkfifo(path, 0o600); err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	go Run(ctx, []string{"sh", "-c", `(sleep 60; echo survived) >"$0" & wait`, path})
	pipe, err := os.Open(path) // waits for the grandchild
	if err != nil {
		t.Fatal(err)
	}
	defer pipe.Close()
	cancel()
	if said, _ := io.ReadAll(pipe); len(said) > 0 {
		t.Errorf("the grandchild %s", said)
	}
}
