// Package pebbledb opens Pebble databases that fail safely. A failed write or
// damaged data becomes one [Failure], and is never a panic, an exit or a false
// success. The data of the KV store and the log of a cluster's node are each one
// such database.
//
// Everything that we change in Pebble's behaviour is in repairs.go.
package pebbledb

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
)

// Pebble's share of memory, whatever the size of the data, is the cache and up to four memtables.
const (
	memTableSize   = 2 << 20 // a larger one misses the processor's cache at every insert
	blockCacheSize = 32 << 20
)

// Options are what the databases of one data directory share.
type Options struct {
	Dir     string   // the data directory, which the caller has locked and messages name
	Failure *Failure // takes the first error that a database cannot survive
	Logger  *slog.Logger
	FS      vfs.FS // nil means the real disk

	// Advice says what to do about damage. Empty means to restore a backup.
	Advice string

	// Tune, if set, may change the sizes and filters that Pebble is given.
	Tune func(*pebble.Options)
}

// Damaged sets and returns the failure that says that the disk cannot be trusted.
func (o Options) Damaged(err error) error {
	return o.Failure.Set(fmt.Errorf("the data directory %s is damaged or unreadable: %w; "+
		"check the disk and the permissions, or %s", o.Dir, firstLine{err}, cmp.Or(o.Advice, "restore a backup into a new directory")))
}

// firstLine shortens an error of Pebble's, which may go on to a dump of its state.
type firstLine struct{ error }

func (e firstLine) Unwrap() error { return e.error }

func (e firstLine) Error() string {
	line, _, _ := strings.Cut(e.error.Error(), "\n")
	return line
}

// A Mode is a way to open a database.
type Mode int

const (
	ReadOnly  Mode = iota // changes no file, so use it to check a database first
	ReadWrite             // the database must exist
	Create                // a crash may leave half a database, so create it under a temporary name
)

// A DB is an open database. Read it as a [pebble.DB], and pass a read's error to
// [Options.Damaged]. Write only through [DB.Commit]: Pebble's own methods for
// that never return once the disk has failed.
type DB struct {
	*pebble.DB
	Path string

	options   Options
	mode      Mode
	snapshots sync.WaitGroup
	reclaimer reclaimer
	syncs     atomic.Uint64
	syncTime  atomic.Int64
}

// Open opens the database in the directory path. An error sets the failure.
func Open(path string, mode Mode, o Options) (*DB, error) {
	o.Logger = cmp.Or(o.Logger, slog.Default())
	o.FS = cmp.Or(o.FS, vfs.Default)
	db := &DB{Path: path, options: o, mode: mode}
	err := o.Failure.Await(func() (err error) {
		db.DB, err = openRepaired(path, mode, o)
		return err
	})
	if err != nil {
		return nil, o.Damaged(err)
	}
	return db, nil
}

// tuning returns the options that decide only speed and size.
func tuning(o Options) *pebble.Options {
	tuned := &pebble.Options{
		MemTableSize: memTableSize,
		CacheSize:    blockCacheSize,
		MaxOpenFiles: 500,
		// Small memtables make small tables. Let enough pile up to be worth a compaction.
		MemTableStopWritesThreshold: 4,
		L0CompactionThreshold:       16,
		L0StopWritesThreshold:       48,
	}
	if o.Tune != nil {
		o.Tune(tuned)
	}
	return tuned
}

// Commit writes a batch atomically, and releases it. An error sets the failure.
// Without sync, a power cut may take the latest batches, each as a whole.
func (db *DB) Commit(b *pebble.Batch, sync bool) error {
	began := time.Now()
	err := db.options.Failure.Await(func() error {
		defer b.Close()
		return b.Commit(&pebble.WriteOptions{Sync: sync})
	})
	if err != nil {
		return db.options.Failure.Set(err)
	}
	if sync {
		db.syncs.Add(1)
		db.syncTime.Add(int64(time.Since(began)))
	}
	return nil
}

// Syncs returns how many commits were synced, and how long they took in all.
func (db *DB) Syncs() (count uint64, took time.Duration) {
	return db.syncs.Load(), time.Duration(db.syncTime.Load())
}

// Close waits for every snapshot to be closed, and closes the database. After a
// failure Pebble is stuck, and is left so.
func (db *DB) Close() error {
	return db.options.Failure.Await(func() error {
		db.reclaimer.stop()
		db.snapshots.Wait()
		if db.mode == ReadOnly {
			return db.DB.Close()
		}
		return closeWithEmptyLog(db.DB)
	})
}

// SyncDir makes the names in a directory survive a power cut.
func SyncDir(fs vfs.FS, path string) error {
	dir, err := fs.OpenDir(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
