package main

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func TestTheFirstInterruptEndsACheckWhosePageHasNoReader(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	check(t, syscall.Mkfifo(filepath.Join(dir, "fifo"), 0o600))
	c := newChild(t, dir, "check - --html fifo")
	c.cmd.Stdin = strings.NewReader(`{"op":"put","key":"k","call":1,"return":2}`)
	c.start()
	c.stdout.reader.Read(make([]byte, 1)) // The verdict comes before the page.
	c.cmd.Process.Signal(os.Interrupt)
	c.exits(exitFailed)
	c.says("interrupted")
}
