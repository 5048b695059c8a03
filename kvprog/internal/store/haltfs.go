package store

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"syscall"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// haltFS is the file system as Pebble sees it. Pebble meets a failed write with
// a panic, an exit or endless retries, depending on where it happens. So it never
// sees one: the error becomes the store's [Failure], and that goroutine and every
// later one that writes stop for ever, as in a power cut. [Failure.await] lets
// their callers go.
type haltFS struct {
	vfs.FS
	failure *Failure
}

// write does one operation that changes the disk, or never returns.
func (fs haltFS) write(op func() error) error {
	if fs.failure.Err() == nil {
		err := patiently(op)
		if err == nil {
			return nil
		}
		fs.failure.Set(fmt.Errorf("cannot write to the data directory: %w; "+
			"free some space or mend the disk, and start again: no acknowledged write is lost", err))
	}
	select {}
}

// patiently repeats op while there are no file descriptors, which clients can
// use up for a time.
func patiently(op func() error) error {
	for {
		if err := op(); !errors.Is(err, syscall.EMFILE) && !errors.Is(err, syscall.ENFILE) {
			return err
		}
		time.Sleep(10 * time.Millisecond)
	}
}

func (fs haltFS) openToWrite(name string, open func() (vfs.File, error)) (vfs.File, error) {
	f := &haltFile{fs: fs}
	return f, fs.write(func() (err error) {
		if f.File, err = open(); err == nil {
			f.File, err = zeroAhead(name, f.File)
		}
		return err
	})
}

func (fs haltFS) Create(name string, c vfs.DiskWriteCategory) (vfs.File, error) {
	if strings.HasPrefix(fs.PathBase(name), "marker.") {
		// Pebble points a marker at a new manifest without syncing that file's name.
		// Where names reach the disk out of order, a power cut would leave it dangling.
		fs.write(func() error { return syncDir(fs.FS, fs.PathDir(name)) })
	}
	return fs.openToWrite(name, func() (vfs.File, error) { return fs.FS.Create(name, c) })
}

// ReuseForWrite does its two steps apart, so that either can be repeated.
func (fs haltFS) ReuseForWrite(from, to string, c vfs.DiskWriteCategory) (vfs.File, error) {
	fs.Rename(from, to)
	return fs.openToWrite(to, func() (vfs.File, error) { return fs.FS.OpenReadWrite(to, c) })
}

func (fs haltFS) Rename(from, to string) error {
	return fs.write(func() error { return fs.FS.Rename(from, to) })
}

func (fs haltFS) Open(name string, opts ...vfs.OpenOption) (f vfs.File, err error) {
	err = patiently(func() (err error) { f, err = fs.FS.Open(name, opts...); return err })
	return f, err
}

func (fs haltFS) OpenDir(name string) (vfs.File, error) {
	f := &haltFile{fs: fs}
	if err := patiently(func() (err error) { f.File, err = fs.FS.OpenDir(name); return err }); err != nil {
		return nil, err
	}
	return f, nil
}

// GetDiskUsage only paces Pebble's deletions, so its failure must not pass for damage.
func (fs haltFS) GetDiskUsage(path string) (vfs.DiskUsage, error) {
	usage, err := fs.FS.GetDiskUsage(path)
	if err != nil {
		err = vfs.ErrUnsupported
	}
	return usage, err
}

// Lock does nothing: the lock of the data directory covers all that is in it.
func (fs haltFS) Lock(string) (io.Closer, error) { return io.NopCloser(nil), nil }

func (fs haltFS) Unwrap() vfs.FS { return fs.FS }

type haltFile struct {
	vfs.File
	fs haltFS
}

func (f *haltFile) Write(p []byte) (n int, err error) {
	err = f.fs.write(func() (err error) { n, err = f.File.Write(p); return err })
	return n, err
}

func (f *haltFile) SyncTo(length int64) (full bool, err error) {
	err = f.fs.write(func() (err error) { full, err = f.File.SyncTo(length); return err })
	return full, err
}

func (f *haltFile) Sync() error     { return f.fs.write(f.File.Sync) }
func (f *haltFile) SyncData() error { return f.fs.write(f.File.SyncData) }
