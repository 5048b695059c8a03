package raftlog

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/hashicorp/raft"

	"github.com/hapax-rpc/hapax/kvprog/internal/pebbledb"
	"github.com/hapax-rpc/hapax/xdr"
)

// The names in a log's directory.
const (
	databaseName  = "entries"
	witnessName   = "witness"
	snapshotsName = "snapshots"
	format1Name   = "log"
)

// The names under which Raft keeps its variables.
const termName, voteTermName, voteName = "CurrentTerm", "LastVoteTerm", "LastVoteCand"

// Saved is what can be read of a stopped node's log, of either format.
type Saved interface {
	// Snapshot describes the snapshot, and is zero if there is none.
	Snapshot() Snapshot
	// OpenSnapshot checks the snapshot's whole file, and returns it.
	OpenSnapshot() (io.ReadCloser, error)
	// Configuration returns the latest members that were on the disk at the opening.
	Configuration() raft.Configuration
	// Committed returns the last index that is known to be committed.
	Committed() uint64
	// Last returns the last index that the log or its snapshot has.
	Last() uint64
	// Scan visits, in order, the entries after an index.
	Scan(after uint64, visit func(*raft.Log) error) error
	Close() error
}

func tuned(o pebbledb.Options) pebbledb.Options {
	o.Tune = func(p *pebble.Options) {
		// Entries are seldom read and soon removed: do as little with them as Pebble allows.
		p.MemTableSize = 4 << 20
		p.CacheSize = 20 << 20 // most of which Pebble sets aside for memtables
		p.L0CompactionThreshold = 32
		p.L0StopWritesThreshold = 256
		// Tables of entries alone do not overlap, so they are never rewritten.
		entries := pebble.KeyRange{Start: []byte{entryTag}, End: []byte{entryTag + 1}}
		p.Experimental.SpanPolicyFunc = pebble.MakeStaticSpanPolicyFunc(bytes.Compare, entries, pebble.SpanPolicy{})
		p.ApplyCompressionSettings(func() pebble.DBCompressionSettings { return pebble.DBCompressionNone })
	}
	return o
}

func newLog(dir string, o pebbledb.Options) *Log {
	return &Log{dir: dir, options: tuned(o), first: 1, offsets: []uint64{0}, variables: map[string][]byte{}}
}

func (l *Log) path(names ...string) string { return filepath.Join(l.dir, filepath.Join(names...)) }

// Create makes an empty log in dir, in place of any of format 2 that is there. A
// crash leaves half a log, so the caller must record elsewhere that it is whole.
func Create(dir string, o pebbledb.Options) (*Log, error) {
	l := newLog(dir, o)
	l.witness = new(witness)
	err := errors.Join(os.RemoveAll(l.path(databaseName)), os.MkdirAll(l.path(snapshotsName), 0o700))
	if err != nil {
		return nil, err
	}
	if err := l.openToWrite(pebbledb.Create, os.O_CREATE|os.O_TRUNC); err != nil {
		return nil, err
	}
	err = l.commit(l.begin(), func() {})
	err = cmp.Or(err, l.SyncWitness(), pebbledb.SyncDir(vfs.Default, dir), pebbledb.SyncDir(vfs.Default, filepath.Dir(dir)))
	if err != nil {
		l.Close()
		return nil, err
	}
	return l, nil
}

// Open reads and checks the whole log in dir. It changes no file, and nothing may
// be written before [Log.Resume].
func Open(dir string, o pebbledb.Options) (*Log, error) {
	l := newLog(dir, o)
	var err error
	l.witness, err = readWitness(l.path(witnessName))
	if err != nil {
		return nil, o.Damaged(err)
	}
	l.db, err = pebbledb.Open(l.path(databaseName), pebbledb.ReadOnly, l.options)
	if err != nil {
		return nil, err
	}
	if err := l.load(); err != nil {
		l.Close()
		return nil, o.Damaged(err)
	}
	return l, nil
}

// load reads every record, and sees that they add up.
func (l *Log) load() error {
	it, err := l.db.NewIter(nil)
	if err != nil {
		return err
	}
	stamps := 0
	for it.First(); it.Valid() && err == nil; it.Next() {
		switch key := it.Key(); key[0] {
		case entryTag:
			err = l.loadEntry(binary.BigEndian.Uint64(key[1:]), it.Value())
		case stampTag:
			stamps++
			l.batches = binary.BigEndian.Uint64(key[1:])
		case snapshotTag:
			err = xdr.Unmarshal(it.Value(), &l.snapshot)
		case variableTag:
			l.variables[string(key[1:])] = append([]byte{}, it.Value()...)
		}
	}
	if err := cmp.Or(it.Close(), err); err != nil {
		return err
	}
	if len(l.offsets) == 1 {
		l.first = l.snapshot.Index + 1
	}
	switch {
	case stamps != 1:
		return errors.New("writes are missing from the middle of its log")
	case l.batches < l.witness.batches:
		return fmt.Errorf("its log was cut short, and lacks its last %d writes", l.witness.batches-l.batches)
	case l.first > l.snapshot.Index+1 || l.last() < l.Committed():
		return fmt.Errorf("its log has entries %d to %d, but its snapshot ends at %d, and %d are committed", l.first, l.last(), l.snapshot.Index, l.Committed())
	}
	return l.checkSnapshotSize()
}

func (l *Log) loadEntry(index uint64, value []byte) error {
	if len(l.offsets) == 1 {
		l.first = index
	}
	if index != l.last()+1 {
		return fmt.Errorf("entry %d is missing from its log", l.last()+1)
	}
	var e raft.Log
	err := decodeEntry(index, value, &e)
	l.offsets = append(l.offsets, l.offsets[len(l.offsets)-1]+uint64(len(e.Data)))
	if e.Type == raft.LogConfiguration {
		l.configuration = e
	}
	return err
}

// Configuration implements [Saved].
func (l *Log) Configuration() raft.Configuration {
	switch {
	case l.configuration.Index > l.snapshot.Index:
		return raft.DecodeConfiguration(l.configuration.Data)
	case l.snapshot.ID != "":
		return raft.DecodeConfiguration(l.snapshot.Configuration)
	}
	return raft.Configuration{}
}

// Last implements [Saved].
func (l *Log) Last() uint64 {
	_, last := l.Range()
	return last
}

// Scan implements [Saved].
func (l *Log) Scan(after uint64, visit func(*raft.Log) error) error {
	first, last := l.Range()
	for index := max(first, after+1); index <= last; index++ {
		e := new(raft.Log)
		if err := l.GetLog(index, e); err != nil {
			return err
		}
		if err := visit(e); err != nil {
			return err
		}
	}
	return nil
}

// Resume lets a log that Open returned be written, under new options. It removes
// what a crash or a migration has left behind.
func (l *Log) Resume(o pebbledb.Options) error {
	err := l.db.Close()
	l.db = nil
	if err != nil {
		return err
	}
	l.options = tuned(o)
	if err := l.openToWrite(pebbledb.ReadWrite, 0); err != nil {
		return err
	}
	start, end := numberedKey(entryTag, 0), numberedKey(entryTag, l.first-1)
	if trimmed, err := l.db.EstimateDiskUsage(start, end); err == nil {
		l.db.Reclaim(start, end, trimmed)
	}
	snapshots, _ := os.ReadDir(l.path(snapshotsName))
	for _, s := range snapshots {
		if s.Name() != l.snapshot.ID {
			os.RemoveAll(l.path(snapshotsName, s.Name()))
		}
	}
	return os.RemoveAll(l.path(format1Name))
}

func (l *Log) openToWrite(mode pebbledb.Mode, witnessFlags int) (err error) {
	l.witness.file, err = os.OpenFile(l.path(witnessName), os.O_WRONLY|witnessFlags, 0o600)
	if err != nil {
		return err
	}
	l.db, err = pebbledb.Open(l.path(databaseName), mode, l.options)
	if err != nil {
		l.witness.file.Close()
	}
	return err
}

// Close waits for the write in hand, and closes the log.
func (l *Log) Close() error {
	l.writing.Lock()
	defer l.writing.Unlock()
	l.closing.Lock()
	l.closed = true
	l.closing.Unlock()
	if l.db == nil {
		return nil
	}
	err := l.db.Close()
	if l.witness.file != nil {
		err = cmp.Or(err, l.SyncWitness(), l.witness.file.Close())
	}
	return err
}
