package store

import (
	"cmp"
	"fmt"
	"io"
	"log/slog"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/hapax-rpc/hapax/kvprog/internal/machine"
	"github.com/hapax-rpc/hapax/kvprog/internal/pebbledb"
)

// Options are the optional parts of opening a data directory.
type Options struct {
	Logger *slog.Logger

	// Advice says what to do about damage. Empty means to restore a backup.
	Advice string

	// FS and MemTableSize let a test simulate a disk, and keep it busy.
	FS           vfs.FS
	MemTableSize uint64

	// Accept may refuse a directory by its labels and marks, before anything in
	// it is changed. A new directory has no labels, and zero marks.
	Accept func(labels map[string]string, marks machine.Marks) error

	// Complete, if set, writes the [Backup] of a directory that no server has, and
	// returns its marks. The function own writes the store as it is.
	Complete func(labels map[string]string, marks machine.Marks, own func(io.Writer) error, w io.Writer) (machine.Marks, error)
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
	d.tables = t
	d.machine = m
	d.labels = labels
	d.flushed = m.Usage()
	d.publish(d.newSnapshot())
	reclaimLeftovers(db, m.Usage())
	return nil
}

// reclaimLeftovers frees what was deleted too shortly before the last stop. It takes
// whatever the live data does not explain for that.
func reclaimLeftovers(db *pebbledb.DB, live machine.Usage) {
	first, last := []byte{0}, []byte{0xff}
	size, err := db.EstimateDiskUsage(first, last)
	explained := live.Bytes + live.ReplyBytes + live.Cache.Bytes + recordOverhead*(live.Keys+live.Clerks+live.Sessions)
	if err == nil && size > explained {
		db.Reclaim(first, last, size-explained)
	}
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
