package store

import (
	"fmt"
	"maps"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"

	"github.com/hapax-rpc/hapax/kvprog/internal/machine"
	"github.com/hapax-rpc/hapax/kvprog/internal/pebbledb"
	"github.com/hapax-rpc/hapax/kvprog/internal/record"
	"github.com/hapax-rpc/hapax/xdr"
)

const (
	// maxBatchBytes is where a batch is cut, to bound its memory.
	maxBatchBytes = 2 << 20
	// maxKnownBytes bounds tables.known, in which a key costs knownOverhead more
	// than its length.
	maxKnownBytes = 16 << 20
	knownOverhead = 96
	// recordOverhead is about what a record takes on disk beyond the user's bytes.
	recordOverhead = 48
)

// A Disk is a machine whose state is in a data directory. One goroutine at a
// time may change or close it; Snapshot, Stats and Failure are for any.
type Disk struct {
	dir     *directory
	tables  *tables
	machine *machine.Machine
	labels  map[string]string
	flushed machine.Usage // as of the last Flush

	stopBackups func()
	retiring    sync.WaitGroup // old generations that snapshots still use

	finalRevision atomic.Uint64 // stats.Revision, without the lock

	mu     sync.Mutex
	latest *Snapshot // as of the last Flush; nil once closed
	stats  Stats
}

// Apply runs a command. The machine makes its changes through the tables, below,
// and they are not seen or kept until Flush.
func (d *Disk) Apply(c *machine.Command, r *machine.Result) error {
	if err := d.dir.failure.Err(); err != nil {
		return err
	}
	if err := d.machine.Apply(c, r); err != nil {
		return d.dir.failToRead(err)
	}
	return nil
}

// tables is the [machine.Storage] of a [Disk]. It gathers changes in a batch.
// Its places are knownKeys.
type tables struct {
	db    *pebbledb.DB
	batch *pebble.Batch
	round uint64 // counts the batches, from 1

	// known has every key in the batch, which the database does not show yet.
	// It keeps them afterwards, to save the next write to the key a look-up.
	known      map[string]*knownKey
	knownBytes int
	unknown    uint64 // the live keys that are not in known

	freed, freedPages pebbledb.Garbage // by the batch: of the keys, and of the cache's journal

	key   []byte
	value xdr.Encoder
}

type knownKey struct {
	machine.Info
	round uint64 // the batch that last wrote it
	end   int    // where in that batch its record ends
}

func newTables(db *pebbledb.DB) *tables {
	return &tables{db: db, batch: db.NewBatch(), round: 1, known: map[string]*knownKey{}}
}

func (t *tables) Find(key string) (machine.Place, machine.Info, error) {
	if k := t.known[key]; k != nil {
		return k, k.Info, nil
	}
	k := new(knownKey)
	if t.unknown > 0 {
		t.key = record.EntryKey(t.key[:0], key)
		err := readEntry(t.db, t.key, func(e machine.Entry) {
			k.Info = e.Info()
			t.unknown--
		})
		if err != nil {
			return nil, machine.Info{}, err
		}
	}
	t.known[strings.Clone(key)] = k
	t.knownBytes += len(key) + knownOverhead
	return k, k.Info, nil
}

func (t *tables) AppendValue(dst []byte, at machine.Place, key string) ([]byte, error) {
	if k := at.(*knownKey); k.round == t.round {
		start := k.end - (k.Size+3)&^3 // the padded value ends the record
		return append(dst, t.batch.Repr()[start:][:k.Size]...), nil
	}
	t.key = record.EntryKey(t.key[:0], key)
	err := readEntry(t.db, t.key, func(e machine.Entry) { dst = append(dst, e.Value...) })
	return dst, err
}

func (t *tables) Put(at machine.Place, key string, info machine.Info, value []byte) {
	e := info.Entry(value)
	e.EncodeXDR(t.newValue())
	t.set(record.EntryKey(t.key[:0], key))
	k := at.(*knownKey)
	if info.Size < k.Size/2 { // values that only vary are left to Pebble's own compactions
		t.freed.Add(t.key, t.key, uint64(k.Size-info.Size))
	}
	*k = knownKey{info, t.round, t.batch.Len()}
}

func (t *tables) Delete(at machine.Place, key string) {
	t.delete(record.EntryKey(t.key[:0], key))
	k := at.(*knownKey)
	t.freed.Add(t.key, t.key, uint64(len(key)+k.Size+recordOverhead))
	*k = knownKey{}
}

func (t *tables) SaveClient(id machine.ClientID, c machine.Client) {
	c.EncodeXDR(t.newValue())
	t.set(record.ClientKey(t.key[:0], id))
}

func (t *tables) SaveSlot(id machine.ClientID, index uint32, s machine.Slot) {
	s.EncodeXDR(t.newValue())
	t.set(record.SlotKey(t.key[:0], id, index))
}

func (t *tables) SavePage(number uint64, events []byte) {
	t.newValue().FixedOpaque(events)
	t.set(record.PageKey(t.key[:0], number))
}

func (t *tables) DeletePage(number uint64, bytes int) {
	t.delete(record.PageKey(t.key[:0], number))
	t.freedPages.Add(t.key, t.key, uint64(bytes))
}

func (t *tables) saveCacheHead(head machine.CacheHead) {
	head.EncodeXDR(t.newValue())
	t.set(append(t.key[:0], record.CacheHeadTag))
}

func (t *tables) saveMarks(m machine.Marks) {
	m.EncodeXDR(t.newValue())
	t.set(append(t.key[:0], record.MarksTag))
}

func (t *tables) DeleteClient(id machine.ClientID) { t.delete(record.ClientKey(t.key[:0], id)) }

func (t *tables) DeleteSlot(id machine.ClientID, index uint32) {
	t.delete(record.SlotKey(t.key[:0], id, index))
}

// newValue starts the value that set will write.
func (t *tables) newValue() *xdr.Encoder {
	t.value.Reset(t.value.Bytes()[:0])
	return &t.value
}

// A batch without an index takes whatever it is given: set and delete cannot fail.

func (t *tables) set(key []byte) {
	t.key = key
	t.batch.Set(key, t.value.Bytes(), nil)
}

func (t *tables) delete(key []byte) {
	t.key = key
	t.batch.Delete(key, nil)
}

// Full reports whether the batch is so large that it is time to Flush.
func (d *Disk) Full() bool { return d.tables.batch.Len() >= maxBatchBytes }

// Flush writes all that has changed as one atomic batch, and then shows it to
// readers. Without sync, a power cut may take the latest batches, each as a whole.
func (d *Disk) Flush(sync bool) error {
	t, usage := d.tables, d.machine.Usage()
	if usage.Marks != d.flushed.Marks {
		t.saveMarks(usage.Marks)
	}
	if usage.Cache != d.flushed.Cache {
		if err := d.admitCache(); err != nil {
			return err
		}
		t.saveCacheHead(d.machine.CacheHead())
	}
	repliesFreed := d.flushed.ReplyBytes - min(usage.ReplyBytes, d.flushed.ReplyBytes)
	d.flushed = usage

	var next *Snapshot
	if !t.batch.Empty() {
		if err := t.commit(sync); err != nil {
			return err
		}
		next = d.newSnapshot()
	}
	t.db.Reclaim([]byte{record.ClientTag}, []byte{record.ClientTag + 1}, repliesFreed)
	t.trim()
	d.publish(next)
	return d.dir.failure.Err()
}

// admitCache raises the directory's format before the cache's first record is written.
// A hapax of format 1 would pass over those records, and run the copies again.
func (d *Disk) admitCache() error {
	if d.flushed.Cache.CacheMarks != (machine.CacheMarks{}) {
		return nil
	}
	if err := d.RaiseFormat(); err != nil {
		return d.dir.failure.Set(fmt.Errorf("cannot raise the format of the data directory: %w; "+
			"free some space or mend the disk, and start again: no acknowledged write is lost", err))
	}
	return nil
}

// commit writes the batch to the database, and begins the next.
func (t *tables) commit(sync bool) error {
	full := t.batch
	t.batch = t.db.NewBatch()
	t.round++
	if err := t.db.Commit(full, sync); err != nil {
		return err
	}
	t.db.Reclaim(t.freed.First, t.freed.Last, t.freed.Bytes)
	t.freed = pebbledb.Garbage{}
	t.db.Reclaim(t.freedPages.First, t.freedPages.Last, t.freedPages.Bytes)
	t.freedPages = pebbledb.Garbage{}
	return nil
}

// trim forgets keys at random until known fits. The batch must be empty.
func (t *tables) trim() {
	for key, k := range t.known {
		if t.knownBytes <= maxKnownBytes {
			return
		}
		if k.Revision != 0 {
			t.unknown++
		}
		delete(t.known, key)
		t.knownBytes -= len(key) + knownOverhead
	}
}

// publish shows readers the counters, and next unless it is nil.
func (d *Disk) publish(next *Snapshot) {
	var old *Snapshot
	d.mu.Lock()
	d.stats.Usage = d.machine.Usage()
	d.stats.Syncs, d.stats.SyncTime = d.tables.db.Syncs()
	d.finalRevision.Store(d.stats.Revision)
	d.dir.hasJournal.Store(d.stats.Cache.Entries > 0)
	if next != nil {
		old = d.latest
		d.latest = next
	}
	d.mu.Unlock()
	if old != nil {
		old.Release()
	}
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
