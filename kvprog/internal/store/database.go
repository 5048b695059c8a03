package store

import (
	"cmp"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"
)

// Pebble's share of memory, whatever the size of the data, is the cache and up to four memtables.
const (
	memTableSize   = 2 << 20 // a larger one misses the processor's cache at every insert
	blockCacheSize = 32 << 20
)

// A database is one Pebble database in a data directory.
type database struct {
	*pebble.DB
	path      string
	snapshots sync.WaitGroup // it may close when none is left
}

func (d *directory) pebbleOptions(mode openMode) *pebble.Options {
	o := &pebble.Options{
		// Pinned, because an upgrade cannot be undone. From FormatWALSyncChunks on,
		// Pebble can tell a damaged log from a torn one.
		FormatMajorVersion: pebble.FormatTableFormatV6,
		MemTableSize:       cmp.Or(d.memTableSize, memTableSize),
		CacheSize:          blockCacheSize,
		MaxOpenFiles:       500,
		// Small memtables make small tables. Let enough pile up to be worth a compaction.
		MemTableStopWritesThreshold: 4,
		L0CompactionThreshold:       16,
		L0StopWritesThreshold:       48,

		FS:               haltFS{d.fs, d.failure},
		ReadOnly:         mode == readOnly,
		ErrorIfNotExists: mode != create,
		Logger:           pebbleLogger{d.log, d.failure},
		EventListener: &pebble.EventListener{
			BackgroundError: func(err error) { d.failToRead(err) },
			DataCorruption:  func(info pebble.DataCorruptionInfo) { d.failToRead(info.Details) },
		},
	}
	o.Levels[0].FilterPolicy = bloom.FilterPolicy(10) // a new key's write looks for the old one
	// The usual scheduler wakes ten times a second, in an idle server too, to see
	// whether the limit on compactions has risen. Ours is fixed.
	o.Experimental.CompactionScheduler = pebble.NewConcurrencyLimitSchedulerWithNoPeriodicGrantingForTest()
	return o
}

type openMode int

const (
	readOnly openMode = iota
	readWrite
	create
)

func (d *directory) openDatabase(name string, mode openMode) (*database, error) {
	db := &database{path: d.join(name)}
	if mode == readOnly {
		// Pebble would take a database with no log for one with nothing in its log.
		files, err := d.fs.List(db.path)
		if err == nil && !slices.ContainsFunc(files, func(f string) bool { return strings.HasSuffix(f, logSuffix) }) {
			return nil, d.failToRead(fmt.Errorf("the write-ahead log (*.log) is missing from %s", name))
		}
	}
	options := d.pebbleOptions(mode)
	keeper := &logKeeper{FS: options.FS}
	options.FS = keeper
	err := d.failure.await(func() (err error) {
		if db.DB, err = pebble.Open(db.path, options); err == nil {
			keeper.release()
		}
		return err
	})
	if err != nil {
		return nil, d.failToRead(err)
	}
	return db, nil
}

// commit writes and releases a batch.
func (d *directory) commit(b *pebble.Batch, o *pebble.WriteOptions) error {
	err := d.failure.await(func() error {
		defer b.Close()
		return b.Commit(o)
	})
	if err != nil {
		return d.failure.Set(err)
	}
	return nil
}

// closeDatabase empties the log into tables, where a cut would be noticed. After
// a failure, Pebble is stuck, and is left so.
func (d *directory) closeDatabase(db *database) error {
	return d.failure.await(func() error {
		db.snapshots.Wait()
		if err := db.Flush(); err != nil {
			return err
		}
		return db.Close()
	})
}

type pebbleLogger struct {
	log     *slog.Logger
	failure *Failure
}

func (pebbleLogger) Infof(string, ...any) {}

func (l pebbleLogger) Errorf(format string, args ...any) {
	l.log.Warn("storage error", "error", fmt.Sprintf(format, args...))
}

// Fatalf must not return: Pebble would go on as if all were well.
func (l pebbleLogger) Fatalf(format string, args ...any) {
	l.failure.Set(fmt.Errorf("the storage engine stopped: "+format, args...))
	select {}
}
