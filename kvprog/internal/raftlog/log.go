// Package raftlog keeps what Raft needs on disk: the log, the term and the vote,
// and one snapshot.
//
// Raft is safe only if a node forgets nothing that it has acknowledged, so Open
// refuses whatever is not whole. Each kind of damage has its check:
//
//   - Changed bytes fail Pebble's checksums.
//   - Writes lost from the middle leave two stamps: each batch sets a stamp with
//     its number and deletes the one before, so a whole database has exactly one.
//   - Writes lost from the end leave that stamp behind the witness (witness.go).
package raftlog

//go:generate go run ../../../cmd/hapax-gen --out raftlog_gen.go raftlog.x

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/hashicorp/raft"

	"github.com/hapax-rpc/hapax/kvprog/internal/pebbledb"
	"github.com/hapax-rpc/hapax/xdr"
)

// The first byte of a key says what its record is.
const (
	entryTag    = 'e' // an index: an entry
	stampTag    = 'l' // the number of the latest batch: nothing
	snapshotTag = 's' // nothing more: the snapshot
	variableTag = 'v' // a name: the term, the vote, or a fact of the caller's
)

// The latest entries stay in memory, up to both of these.
const cachedEntries, cachedBytes = 256, 8 << 20

// entryOverhead is about what an entry takes on disk besides its data.
const entryOverhead = 256

func numberedKey(tag byte, n uint64) []byte { return binary.BigEndian.AppendUint64([]byte{tag}, n) }

// A Log is a [raft.LogStore], a [raft.StableStore] and a [raft.SnapshotStore].
// Any error of the disk sets the failure in its options.
type Log struct {
	dir     string
	options pebbledb.Options
	db      *pebbledb.DB
	witness *witness

	configuration raft.Log // the last such entry that Open found

	writing  sync.Mutex // held from a batch's beginning until it is synced; taken before mu
	batches  uint64
	unsynced atomic.Pointer[lateSync]

	closing sync.RWMutex // read-held while an entry is read
	closed  bool

	mu        sync.Mutex
	first     uint64
	offsets   []uint64    // the bytes of data before each entry, and after the last
	cache     []*raft.Log // the last entries
	drops     uint64      // counts the removals of entries
	grown     chan struct{}
	variables map[string][]byte
	snapshot  Snapshot

	damagedSnapshot atomic.Pointer[string] // its id
}

// A lateSync is an append that has returned before its sync.
type lateSync struct {
	first uint64
	done  chan struct{}
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Checksum gives the Extensions of an entry with commands. It covers them on the
// network too, and nodes of format 1 demand it.
func Checksum(commands []byte) []byte {
	return binary.BigEndian.AppendUint32(nil, crc32.Checksum(commands, castagnoli))
}

// checkEntry refuses an entry that no leader makes. One from a log of format 1,
// here or at the leader, has had no other check.
func checkEntry(e *raft.Log) error {
	var sound bool
	switch e.Type {
	case raft.LogCommand:
		sound = bytes.Equal(e.Extensions, Checksum(e.Data))
	case raft.LogConfiguration:
		sound = len(e.Extensions) == 0 && len(e.Data) > 0
	case raft.LogNoop, raft.LogBarrier:
		sound = len(e.Extensions) == 0 && len(e.Data) == 0
	}
	if !sound {
		return fmt.Errorf("entry %d of the log fails its check", e.Index)
	}
	return nil
}

// begin starts a batch. The next cannot start until commit has been called.
func (l *Log) begin() *pebble.Batch {
	l.writing.Lock()
	b := l.db.NewBatch()
	b.SingleDelete(numberedKey(stampTag, l.batches), nil)
	l.batches++
	b.Set(numberedKey(stampTag, l.batches), nil, nil)
	return b
}

// commit syncs a batch and tells the witness. If both succeed it calls publish,
// with mu held.
func (l *Log) commit(b *pebble.Batch, publish func()) error {
	defer l.writing.Unlock()
	if err := l.db.Commit(b, true); err != nil {
		return err
	}
	if err := l.witness.noteBatch(l.batches); err != nil {
		return l.options.Damaged(err)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	publish()
	return nil
}

// last is first-1 if there are no entries. It needs mu.
func (l *Log) last() uint64 { return l.first + uint64(len(l.offsets)) - 2 }

// Range returns the first index and the last. With no entries the last is that of
// the snapshot, and the first is one more.
func (l *Log) Range() (first, last uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.first, l.last()
}

// FirstIndex implements [raft.LogStore].
func (l *Log) FirstIndex() (uint64, error) {
	if first, last := l.Range(); first <= last {
		return first, nil
	}
	return 0, nil
}

// LastIndex implements [raft.LogStore].
func (l *Log) LastIndex() (uint64, error) {
	if first, last := l.Range(); first <= last {
		return last, nil
	}
	return 0, nil
}

// DataBytes sums the data of the entries after one index and up to another.
func (l *Log) DataBytes(after, upTo uint64) uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	end := func(index uint64) uint64 { return l.offsets[min(max(index+1, l.first), l.last()+1)-l.first] }
	return end(max(after, upTo)) - end(after)
}

// DiskBytes is about what the entries after one index and up to another take on disk.
func (l *Log) DiskBytes(after, upTo uint64) uint64 {
	return l.DataBytes(after, upTo) + (max(after, upTo)-after)*entryOverhead
}

// Grown returns a channel that is closed by the next append.
func (l *Log) Grown() <-chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.grown == nil {
		l.grown = make(chan struct{})
	}
	return l.grown
}

// GetLog implements [raft.LogStore].
func (l *Log) GetLog(index uint64, entry *raft.Log) error {
	for {
		cached, drops, err := l.lookUp(index)
		if err != nil {
			return err
		}
		if cached != nil {
			*entry = *cached
			return nil
		}
		err = l.read(index, entry)
		if _, dropsNow, _ := l.lookUp(index); dropsNow != drops {
			continue
		}
		if err != nil && err != pebble.ErrClosed {
			return l.options.Damaged(fmt.Errorf("entry %d of the log: %w", index, err))
		}
		return err
	}
}

func (l *Log) lookUp(index uint64) (cached *raft.Log, drops uint64, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if index < l.first || index > l.last() {
		return nil, l.drops, raft.ErrLogNotFound
	}
	if len(l.cache) > 0 && index >= l.cache[0].Index {
		cached = l.cache[index-l.cache[0].Index]
	}
	return cached, l.drops, nil
}

func (l *Log) read(index uint64, entry *raft.Log) error {
	l.closing.RLock()
	defer l.closing.RUnlock()
	if l.closed {
		return pebble.ErrClosed
	}
	value, closer, err := l.db.Get(numberedKey(entryTag, index))
	if err != nil {
		return err
	}
	return errors.Join(decodeEntry(index, value, entry), closer.Close())
}

func decodeEntry(index uint64, value []byte, entry *raft.Log) error {
	var e Entry
	if err := xdr.Unmarshal(value, &e); err != nil {
		return err
	}
	*entry = raft.Log{Index: index, Term: e.Term, Type: raft.LogType(e.Type), Extensions: e.Extensions, Data: e.Data}
	return checkEntry(entry)
}

// StoreLog implements [raft.LogStore].
func (l *Log) StoreLog(entry *raft.Log) error { return l.StoreLogs([]*raft.Log{entry}) }

// StoreLogs implements [raft.LogStore].
func (l *Log) StoreLogs(entries []*raft.Log) error {
	b, err := l.beginAppend(entries)
	if err != nil {
		return err
	}
	return l.commit(b, func() { l.extend(entries) })
}

// StoreLogsEarly is StoreLogs, but returns before the sync. Nothing may count on
// the entries until [Log.AwaitSync] has returned. Every later write waits by itself.
func (l *Log) StoreLogsEarly(entries []*raft.Log) error {
	b, err := l.beginAppend(entries)
	if err != nil {
		return err
	}
	late := &lateSync{first: entries[0].Index, done: make(chan struct{})}
	l.unsynced.Store(late)
	l.mu.Lock()
	l.extend(entries)
	l.mu.Unlock()
	go func() {
		l.commit(b, func() {}) // an error is in the failure
		close(late.done)
	}()
	return nil
}

// AwaitSync waits until the entries up to an index are on the disk.
func (l *Log) AwaitSync(index uint64) error {
	if late := l.unsynced.Load(); late != nil && late.first <= index {
		<-late.done
	}
	return l.options.Failure.Err()
}

func (l *Log) beginAppend(entries []*raft.Log) (*pebble.Batch, error) {
	_, last := l.Range()
	for i, e := range entries {
		if err := checkEntry(e); err != nil {
			return nil, err
		}
		if want := last + 1 + uint64(i); e.Index != want {
			return nil, fmt.Errorf("entry %d came where the log needs entry %d", e.Index, want)
		}
	}
	if err := l.options.Failure.Err(); err != nil {
		return nil, err
	}
	b := l.begin()
	var value []byte
	for _, e := range entries {
		value, _ = xdr.Append(value[:0], &Entry{Term: e.Term, Type: uint32(e.Type), Extensions: e.Extensions, Data: e.Data})
		b.Set(numberedKey(entryTag, e.Index), value, nil)
	}
	return b, nil
}

// extend shows readers new entries. These stay in the cache until the next are
// appended, since the database may not have them yet. It needs mu.
func (l *Log) extend(entries []*raft.Log) {
	for _, e := range entries {
		l.offsets = append(l.offsets, l.offsets[len(l.offsets)-1]+uint64(len(e.Data)))
		l.cache = append(l.cache, new(*e))
	}
	end := l.offsets[len(l.offsets)-1]
	for len(l.cache) > len(entries) && (len(l.cache) > cachedEntries || end-l.offsets[l.cache[0].Index-l.first] > cachedBytes) {
		l.uncacheFirst()
	}
	if l.grown != nil {
		close(l.grown)
		l.grown = nil
	}
}

func (l *Log) uncacheFirst() {
	l.cache[0] = nil
	l.cache = l.cache[1:]
}

// DeleteRange implements [raft.LogStore] for the end of the log, which a new
// leader overwrites. Only [Log.Trim] removes its beginning.
func (l *Log) DeleteRange(from, to uint64) error {
	if first, last := l.Range(); from < first || from > last || to != last || from <= l.Committed() {
		return fmt.Errorf("cannot remove entries %d to %d from a log of %d to %d, committed up to %d", from, to, first, last, l.Committed())
	}
	b := l.begin()
	b.DeleteRange(numberedKey(entryTag, from), numberedKey(entryTag, to+1), nil)
	l.mu.Lock()
	l.offsets = l.offsets[:from-l.first+1]
	l.cache = nil
	l.drops++
	l.mu.Unlock()
	return l.commit(b, func() {})
}

// Trim removes the entries up to an index, but none that the snapshot lacks.
func (l *Log) Trim(index uint64) error {
	index = min(index, l.Snapshot().Index)
	if first, _ := l.Range(); index < first {
		return nil
	}
	b := l.begin()
	l.dropUpTo(b, index)
	return l.commit(b, func() {})
}

// dropUpTo hides entries from readers before b removes them.
func (l *Log) dropUpTo(b *pebble.Batch, index uint64) {
	first, last := l.Range()
	if index < first {
		return
	}
	start, end := numberedKey(entryTag, 0), numberedKey(entryTag, index+1)
	b.DeleteRange(start, end, nil)
	l.db.Reclaim(start, end, l.DiskBytes(first-1, min(index, last)))

	l.mu.Lock()
	defer l.mu.Unlock()
	l.offsets = l.offsets[min(index, l.last())+1-l.first:]
	l.first = index + 1
	for len(l.cache) > 0 && l.cache[0].Index <= index {
		l.uncacheFirst()
	}
	l.drops++
}

// Set implements [raft.StableStore].
func (l *Log) Set(name, value []byte) error {
	b := l.begin()
	b.Set(append([]byte{variableTag}, name...), value, nil)
	return l.commit(b, func() { l.variables[string(name)] = bytes.Clone(value) })
}

// Get implements [raft.StableStore]. A variable that was never set is nil.
func (l *Log) Get(name []byte) ([]byte, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.variables[string(name)], nil
}

// SetUint64 implements [raft.StableStore].
func (l *Log) SetUint64(name []byte, value uint64) error {
	return l.Set(name, binary.BigEndian.AppendUint64(nil, value))
}

// GetUint64 implements [raft.StableStore]. A variable that was never set is 0.
func (l *Log) GetUint64(name []byte) (uint64, error) {
	switch value, _ := l.Get(name); len(value) {
	case 0:
		return 0, nil
	case 8:
		return binary.BigEndian.Uint64(value), nil
	}
	return 0, fmt.Errorf("the log's %s is not a number", name)
}

// Syncs returns how often the log was synced, and how long that took in all.
func (l *Log) Syncs() (count uint64, took time.Duration) { return l.db.Syncs() }
