package store

import (
	"cmp"
	"fmt"
	"log/slog"
	"maps"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/hapax-rpc/hapax/kvprog/internal/machine"
	"github.com/hapax-rpc/hapax/kvprog/internal/pebbledb"
	"github.com/hapax-rpc/hapax/kvprog/internal/record"
)

// Options are the optional parts of opening a data directory.
type Options struct {
	Logger *slog.Logger

	// FS and MemTableSize let a test simulate a disk, and keep it busy.
	FS           vfs.FS
	MemTableSize uint64

	// Accept may refuse a directory by its labels and marks, before anything in
	// it is changed. A new directory has no labels, and zero marks.
	Accept func(labels map[string]string, marks machine.Marks) error
}

// A Disk is a machine whose state is in a data directory. One goroutine at a
// time may change or close it; Snapshot, Stats and Failure are for any.
type Disk struct {
	dir     *directory
	tables  *tables
	machine *machine.Machine
	labels  map[string]string
	saved   machine.Marks // as the database has them

	stopBackups func()
	retiring    sync.WaitGroup // old generations that snapshots still use

	finalRevision atomic.Uint64 // stats.Revision, without the lock

	mu     sync.Mutex
	latest *Snapshot // as of the last Flush; nil once closed
	stats  Stats
}

// OpenDisk opens a data directory, or makes one. A directory that it refuses is
// left as it was.
func OpenDisk(path string, o Options) (*Disk, error) {
	accept := o.Accept
	if accept == nil {
		accept = func(map[string]string, machine.Marks) error { return nil }
	}
	dir := newDirectory(path, o)
	found, err := dir.claim(func(found condition) error {
		switch found {
		case halfRestored:
			return fmt.Errorf("a restore into %s has not finished: wait for it, or run it again", dir.path)
		case vacant:
			return accept(nil, machine.Marks{})
		}
		return nil
	})
	if err != nil {
		return nil, err
	}

	if found == occupied {
		// Opening to write changes files, so first see whether all is well.
		err = dir.read(func(_ pebble.Reader, m *machine.Machine, labels map[string]string) error {
			return accept(labels, m.Usage().Marks)
		})
	} else {
		err = dir.initialize(creatingFile, func(l *loader) error { return l.setMarks(machine.Marks{}) })
	}
	d := &Disk{dir: dir, stopBackups: func() {}}
	if err == nil {
		err = d.start()
	}
	if err != nil {
		dir.held.Close()
		return nil, err
	}
	return d, nil
}

// read shows the store to use, without changing a file.
func (d *directory) read(use func(db pebble.Reader, m *machine.Machine, labels map[string]string) error) error {
	name, err := d.current()
	if err != nil {
		return err
	}
	db, err := d.openDatabase(name, pebbledb.ReadOnly)
	if err != nil {
		return err
	}
	defer db.Close()
	m, labels, err := loadState(db, nil)
	if err != nil {
		return d.failToRead(err)
	}
	return use(db, m, labels)
}

func (d *Disk) start() error {
	name, err := d.dir.current()
	if err != nil {
		return err
	}
	// The generation's name must be on the disk before the older ones go.
	if err := pebbledb.SyncDir(d.dir.fs, d.dir.path); err != nil {
		return err
	}
	if err := d.dir.sweep(name); err != nil {
		return err
	}
	return d.switchTo(name)
}

func (d *Disk) switchTo(generation string) error {
	db, err := d.dir.openDatabase(generation, pebbledb.ReadWrite)
	if err != nil {
		return err
	}
	t := newTables(db)
	m, labels, err := loadState(db, t)
	if err != nil {
		return d.dir.failToRead(err)
	}
	t.unknown = m.Usage().Keys
	d.tables, d.machine, d.labels, d.saved = t, m, labels, m.Usage().Marks
	d.publish(d.newSnapshot())
	return nil
}

// Apply runs a command. What it does is not seen or kept until Flush.
func (d *Disk) Apply(c *machine.Command, r *machine.Result) error {
	if err := d.dir.failure.Err(); err != nil {
		return err
	}
	if err := d.machine.Apply(c, r); err != nil {
		return d.dir.failToRead(err)
	}
	return nil
}

// SetApplied records the place of the last command in a replicated log, in the
// batch that has its effects. Stats and Snapshot.Marks give it back.
func (d *Disk) SetApplied(index uint64) { d.machine.SetApplied(index) }

// SetLabel adds to the batch a fact about this directory, such as whose it is.
// Labels stay through an Install, and are in no backup.
func (d *Disk) SetLabel(name, value string) {
	d.labels[name] = value
	d.tables.batch.Set(record.LabelKey(name), []byte(value), nil)
}

// Labels returns all that SetLabel has set.
func (d *Disk) Labels() map[string]string { return maps.Clone(d.labels) }

// Full reports whether the batch is so large that it is time to Flush.
func (d *Disk) Full() bool { return d.tables.batch.Len() >= maxBatchBytes }

// Flush writes all that has changed as one atomic batch, and then shows it to
// readers. Without sync, a power cut may take the latest batches, each as a whole.
func (d *Disk) Flush(sync bool) error {
	if marks := d.machine.Usage().Marks; marks != d.saved {
		d.tables.saveMarks(marks)
		d.saved = marks
	}
	var next *Snapshot
	if !d.tables.batch.Empty() {
		if err := d.tables.db.Commit(d.tables.cut(), sync); err != nil {
			return err
		}
		next = d.newSnapshot()
	}
	d.tables.trim()
	d.publish(next)
	return d.dir.failure.Err()
}

// Failure tells of an error that has stopped the store.
func (d *Disk) Failure() *pebbledb.Failure { return d.dir.failure }

// PebbleOptions are for another database in the same directory, whose failure is the store's.
func (d *Disk) PebbleOptions() pebbledb.Options { return d.dir.pebbleOptions() }

// Close waits for every snapshot to be released, and frees the directory.
func (d *Disk) Close() error {
	d.stopBackups()
	d.mu.Lock()
	last := d.latest
	d.latest = nil
	d.mu.Unlock()
	last.Release()

	d.retiring.Wait()
	return cmp.Or(d.tables.db.Close(), d.dir.held.Close())
}
