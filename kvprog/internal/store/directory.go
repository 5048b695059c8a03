package store

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/hapax-rpc/hapax/kvprog/internal/machine"
	"github.com/hapax-rpc/hapax/kvprog/internal/pebbledb"
	"github.com/hapax-rpc/hapax/kvprog/internal/record"
)

// The names in a data directory. The format file gets its name last, when the
// rest is whole; until then it says what was being done.
const (
	formatFile    = "FORMAT"
	creatingFile  = "FORMAT.creating"
	restoringFile = "FORMAT.restoring"
	raisingFile   = "FORMAT.raising"
	lockFile      = "LOCK"

	formatLine = "hapax data directory, format %d\n"
)

// DirectoryFormat is the newest format that a directory may have. One is made in
// format 1. A cluster's node raises it, and so does the first reply in the stored cache.
const DirectoryFormat = 2

// errInUse says that another process has the directory.
var errInUse = errors.New("is in use")

// A condition is what a directory holds.
type condition int

const (
	vacant       condition = iota // nothing, or a store whose making was cut short
	halfRestored                  // a restore that was cut short
	occupied                      // a store of our format
)

// A directory is a data directory.
type directory struct {
	fs      vfs.FS
	path    string
	log     *slog.Logger
	failure *pebbledb.Failure
	held    io.Closer // the lock

	advice       string
	memTableSize uint64
	hasJournal   atomic.Bool // the stored cache has replies
}

func newDirectory(path string, o Options) *directory {
	d := &directory{
		fs: o.FS, path: path, log: cmp.Or(o.Logger, slog.Default()), failure: pebbledb.NewFailure(),
		advice: o.Advice, memTableSize: o.MemTableSize,
	}
	if d.fs == nil {
		d.fs = vfs.Default
		// Within one process, Pebble tells locks apart by their names.
		if abs, err := filepath.Abs(path); err == nil {
			d.path = abs
		}
	}
	return d
}

func (d *directory) join(name string) string { return d.fs.PathJoin(d.path, name) }

// pebbleOptions are those of every database in the directory.
func (d *directory) pebbleOptions() pebbledb.Options {
	return pebbledb.Options{Dir: d.path, Failure: d.failure, Logger: d.log, FS: d.fs, Advice: d.advice}
}

func (d *directory) openDatabase(name string, mode pebbledb.Mode) (*pebbledb.DB, error) {
	options := d.pebbleOptions()
	options.Tune = func(o *pebble.Options) {
		o.MemTableSize = cmp.Or(d.memTableSize, o.MemTableSize)
		o.Levels[0].FilterPolicy = bloom.FilterPolicy(10) // a new key's write looks for the old one
		o.Experimental.SpanPolicyFunc = d.splitJournal
	}
	return pebbledb.Open(d.join(name), mode, options)
}

// splitJournal tells Pebble where a table that begins at first must end. The cache's
// journal changes only at its two ends. Tables that reached from one to the other would
// have all that lies between rewritten at every compaction.
func (d *directory) splitJournal(first []byte) (policy pebble.SpanPolicy, end []byte, _ error) {
	const pagesPerTable = 4096
	switch {
	case !d.hasJournal.Load():
	case len(first) > 0 && first[0] < record.PageTag:
		end = []byte{record.PageTag}
	case len(first) == 1+8 && first[0] == record.PageTag:
		number := binary.BigEndian.Uint64(first[1:])
		end = record.PageKey(nil, number-number%pagesPerTable+pagesPerTable)
	}
	return policy, end, nil
}

// failToRead stops the store because what is on the disk cannot be trusted.
func (d *directory) failToRead(err error) error { return d.pebbleOptions().Damaged(err) }

// scan is the function scan, in which an error that is not visit's stops the store.
func (d *directory) scan(db pebble.Reader, lower []byte, end byte, visit record.Visitor) error {
	var visitErr error
	err := scan(db, lower, end, func(key, value []byte) error {
		visitErr = visit(key, value)
		return visitErr
	})
	if err != nil && visitErr == nil {
		return d.failToRead(err)
	}
	return err
}

// inspect says what the directory holds, or why it is not for us. It changes nothing.
func (d *directory) inspect() (condition, error) {
	names, err := d.fs.List(d.path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return vacant, nil
	case err != nil:
		return 0, fmt.Errorf("cannot use %s as a data directory: %w", d.path, err)
	case slices.Contains(names, formatFile):
		_, err := d.format()
		return occupied, err
	case slices.Contains(names, restoringFile):
		return halfRestored, nil
	case slices.Contains(names, creatingFile):
		return vacant, nil
	case newestGeneration(names) > 0:
		return 0, d.failToRead(errors.New("its " + formatFile + " file is missing"))
	}
	slices.Sort(names)
	for _, name := range names {
		if name != lockFile && name != "lost+found" && name != ".DS_Store" && name != ".gitkeep" {
			return 0, fmt.Errorf("%s is not a hapax data directory, and holds %q: name a new or empty directory", d.path, name)
		}
	}
	return vacant, nil
}

// format returns the directory's format, if it is one that we read.
func (d *directory) format() (uint64, error) {
	f, err := d.fs.Open(d.join(formatFile))
	if err != nil {
		return 0, d.failToRead(err)
	}
	defer f.Close()
	var format uint64
	if _, err := fmt.Fscanf(io.LimitReader(f, 256), strings.TrimSpace(formatLine), &format); err != nil || format == 0 {
		return 0, fmt.Errorf("%s is not a hapax data directory, or is damaged: its %s file is not ours; "+
			"name another directory, or %s", d.path, formatFile, cmp.Or(d.advice, "restore a backup into a new one"))
	}
	if format > DirectoryFormat {
		return 0, fmt.Errorf("the data directory %s has format %d, and this hapax reads up to format %d: use a newer hapax",
			d.path, format, DirectoryFormat)
	}
	return format, nil
}

// claim makes the directory if need be and locks it, provided that accept has
// nothing against what it holds.
func (d *directory) claim(accept func(condition) error) (condition, error) {
	look := func() (condition, error) {
		found, err := d.inspect()
		if err == nil {
			err = accept(found)
		}
		return found, err
	}
	if _, err := look(); err != nil {
		return 0, err
	}
	if err := d.make(d.path); err != nil {
		return 0, fmt.Errorf("cannot make the data directory: %w", err)
	}
	var err error
	d.held, err = d.fs.Lock(d.join(lockFile))
	if errors.As(err, new(*fs.PathError)) || errors.Is(err, syscall.EIO) || errors.Is(err, syscall.ENOLCK) {
		return 0, fmt.Errorf("cannot lock the data directory: %w", err)
	} else if err != nil {
		return 0, fmt.Errorf("the data directory %s %w: stop the server that has it, or name another", d.path, errInUse)
	}
	found, err := look() // again, now that nobody else can change it
	if err != nil {
		d.held.Close()
	}
	return found, err
}

// make creates a directory and its parents so that they survive a power cut.
func (d *directory) make(path string) error {
	parent := d.fs.PathDir(path)
	if _, err := d.fs.Stat(path); !errors.Is(err, fs.ErrNotExist) || parent == path {
		return err
	}
	if err := d.make(parent); err != nil {
		return err
	}
	if err := d.fs.MkdirAll(path, 0o700); err != nil {
		return err
	}
	return pebbledb.SyncDir(d.fs, parent)
}

// rename moves an entry of the directory, durably.
func (d *directory) rename(from, to string) error {
	if err := d.fs.Rename(d.join(from), d.join(to)); err != nil {
		return err
	}
	return pebbledb.SyncDir(d.fs, d.path)
}

// initialize gives a directory that is not occupied its first generation. The
// format file waits under the name pending until that is whole.
func (d *directory) initialize(pending string, fill func(*loader) error) error {
	if err := d.sweep(""); err != nil {
		return err
	}
	if err := d.writeFormat(pending, machine.FORMAT); err != nil {
		return err
	}
	if _, err := d.buildGeneration(fill); err != nil {
		return err
	}
	return d.rename(pending, formatFile)
}

// writeFormat writes a format file under another name, durably.
func (d *directory) writeFormat(pending string, format uint32) error {
	f, err := d.fs.Create(d.join(pending), vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(f, formatLine, format)
	return errors.Join(err, f.Sync(), f.Close(), pebbledb.SyncDir(d.fs, d.path))
}

// RaiseFormat gives the directory [DirectoryFormat], in one step that survives a power cut.
func (d *Disk) RaiseFormat() error {
	format, err := d.dir.format()
	if err != nil || format == DirectoryFormat {
		return err
	}
	if err := d.dir.writeFormat(raisingFile, DirectoryFormat); err != nil {
		return err
	}
	return d.dir.rename(raisingFile, formatFile)
}
