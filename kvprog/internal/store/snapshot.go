package store

import (
	"errors"
	"io"
	"sync/atomic"

	"github.com/hapax-rpc/hapax/internal/bufpool"
	"github.com/hapax-rpc/hapax/kvprog/internal/machine"
	"github.com/hapax-rpc/hapax/kvprog/internal/pebbledb"
	"github.com/hapax-rpc/hapax/kvprog/internal/record"
)

var errClosed = errors.New("the store is closed")

// readers bounds the reads that are at the disk, each with a thread and up to a
// megabyte of blocks.
var readers = make(chan struct{}, 16)

// A Snapshot is a [Disk] as one Flush left it. Pebble shows a write before its
// sync has ended, so readers never look at the database itself.
type Snapshot struct {
	Marks machine.Marks

	dir   *directory
	state pebbledb.Snapshot
	users atomic.Int32
}

func (d *Disk) newSnapshot() *Snapshot {
	s := &Snapshot{Marks: d.flushed.Marks, dir: d.dir, state: d.tables.db.NewSnapshot()}
	s.users.Store(1)
	return s
}

// Snapshot returns the state as of the last Flush. It does not wait.
func (d *Disk) Snapshot() (*Snapshot, error) {
	if err := d.dir.failure.Err(); err != nil {
		return nil, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.latest == nil {
		return nil, errClosed
	}
	d.latest.users.Add(1)
	return d.latest, nil
}

// Stats returns the counters as of the last Flush.
func (d *Disk) Stats() Stats {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.stats
}

// Get implements [machine.Reader].
func (s *Snapshot) Get(dst []byte, key string, limit int) (_ []byte, info machine.Info, _ error) {
	readers <- struct{}{}
	defer func() { <-readers }()
	err := readEntry(s.state, record.EntryKey(make([]byte, 0, 1+len(key)), key), func(e machine.Entry) {
		info = e.Info()
		if info.Size <= limit {
			dst = append(bufpool.Grow(dst, info.Size), e.Value...)
		}
	})
	if err != nil {
		return nil, info, s.dir.failToRead(err)
	}
	return dst, info, nil
}

// Keys implements [machine.Reader].
func (s *Snapshot) Keys(first string, yield func(string) bool) error {
	readers <- struct{}{}
	defer func() { <-readers }()
	err := scan(s.state, record.EntryKey(nil, first), record.EntryTag+1, func(key, _ []byte) error {
		if !yield(string(key[1:])) {
			return errEnough
		}
		return nil
	})
	if err != nil && err != errEnough {
		return s.dir.failToRead(err)
	}
	return nil
}

var errEnough = errors.New("no more keys are wanted")

// LastID implements [View].
func (s *Snapshot) LastID() uint64 { return s.Marks.ID }

// WriteBackup streams the snapshot in the form that Install and Restore read.
func (s *Snapshot) WriteBackup(w io.Writer) error { return s.dir.writeBackup(w, s.state) }

// Release implements [View].
func (s *Snapshot) Release() {
	if s.users.Add(-1) == 0 {
		s.state.Close()
	}
}
