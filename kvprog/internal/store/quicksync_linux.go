package store

import (
	"os"
	"runtime"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"golang.org/x/sys/unix"
)

// briefSync is the longest sync for which it pays to keep the only core.
const briefSync = time.Millisecond

type quickSyncFile struct {
	vfs.File
	lastSync time.Duration
}

func withQuickSync(f vfs.File) vfs.File { return &quickSyncFile{File: f} }

// SyncData keeps the processor through a sync, if Go has only one and the last
// sync was brief. Otherwise the runtime's monitor keeps waking to take it away, and
// wakes a thread to use it, which costs more than the overlap gains.
func (f *quickSyncFile) SyncData() error {
	began := time.Now()
	defer func() { f.lastSync = time.Since(began) }()
	if fd := f.Fd(); fd != vfs.InvalidFd && f.lastSync < briefSync && runtime.GOMAXPROCS(0) == 1 {
		if _, _, errno := unix.RawSyscall(unix.SYS_FDATASYNC, fd, 0, 0); errno == 0 {
			return nil
		} else if errno != unix.EINTR {
			return os.NewSyscallError("fdatasync", errno)
		}
	}
	return f.File.SyncData()
}
