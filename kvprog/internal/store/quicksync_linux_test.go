package store

import (
	"errors"
	"os"
	"runtime"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// pipeFile has a descriptor that the kernel refuses to sync.
type pipeFile struct {
	vfs.File
	pipe *os.File
}

func (f pipeFile) Fd() uintptr { return f.pipe.Fd() }

func TestSyncOnOneCoreReportsFailure(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	r, w, err := os.Pipe()
	check(err)
	defer r.Close()
	defer w.Close()
	if err := withQuickSync(pipeFile{pipe: w}).SyncData(); !errors.Is(err, syscall.EINVAL) {
		t.Errorf("got %v", err)
	}
}
