package store

import (
	"strings"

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
)

// tables is the [machine.Storage] of a [Disk]. It gathers changes in a batch.
type tables struct {
	db    *pebbledb.DB
	batch *pebble.Batch
	round uint64 // counts the batches, from 1

	// known has every key in the batch, which the database does not show yet.
	// It keeps them afterwards, to save the next write to the key a look-up.
	known      map[string]*knownKey
	knownBytes int
	found      *knownKey // by the last Stat
	unknown    uint64    // the live keys that are not in known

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

func (t *tables) Stat(key string) (machine.Info, error) {
	if t.found = t.known[key]; t.found == nil {
		t.found = new(knownKey)
		if t.unknown > 0 {
			t.key = record.EntryKey(t.key[:0], key)
			err := readEntry(t.db, t.key, func(e machine.Entry) {
				t.found.Info = e.Info()
				t.unknown--
			})
			if err != nil {
				return machine.Info{}, err
			}
		}
		t.known[strings.Clone(key)] = t.found
		t.knownBytes += len(key) + knownOverhead
	}
	return t.found.Info, nil
}

func (t *tables) AppendValue(dst []byte, key string) ([]byte, error) {
	if k := t.found; k.round == t.round {
		start := k.end - (k.Size+3)&^3 // the padded value ends the record
		return append(dst, t.batch.Repr()[start:][:k.Size]...), nil
	}
	t.key = record.EntryKey(t.key[:0], key)
	err := readEntry(t.db, t.key, func(e machine.Entry) { dst = append(dst, e.Value...) })
	return dst, err
}

func (t *tables) Put(key string, info machine.Info, value []byte) {
	e := info.Entry(value)
	e.EncodeXDR(t.newValue())
	t.set(record.EntryKey(t.key[:0], key))
	*t.found = knownKey{info, t.round, t.batch.Len()}
}

func (t *tables) Delete(key string) {
	t.delete(record.EntryKey(t.key[:0], key))
	*t.found = knownKey{}
}

func (t *tables) SaveClient(id machine.ClientID, c machine.Client) {
	c.EncodeXDR(t.newValue())
	t.set(record.ClientKey(t.key[:0], id))
}

func (t *tables) SaveSlot(id machine.ClientID, index uint32, s machine.Slot) {
	s.EncodeXDR(t.newValue())
	t.set(record.SlotKey(t.key[:0], id, index))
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

// cut hands over the batch, which must be committed before the next Stat.
func (t *tables) cut() *pebble.Batch {
	full := t.batch
	t.batch = t.db.NewBatch()
	t.round++
	return full
}

// trim forgets keys at random until known fits. The batch must be empty.
func (t *tables) trim() {
	if t.knownBytes <= maxKnownBytes {
		return
	}
	for key, k := range t.known {
		if k.Revision != 0 {
			t.unknown++
		}
		delete(t.known, key)
		if t.knownBytes -= len(key) + knownOverhead; t.knownBytes <= maxKnownBytes {
			return
		}
	}
}
