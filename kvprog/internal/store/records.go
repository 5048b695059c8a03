package store

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/cockroachdb/pebble/v2"

	"github.com/hapax-rpc/hapax/kvprog/internal/machine"
	"github.com/hapax-rpc/hapax/xdr"
)

// The first byte of a record's key says what it is. The values are the XDR
// types of machine.x. This is format 1, on disk and in backups.
const (
	clientTag = 'c' // 'c' or 's', and 16 bytes of id: a client. With 4 bytes of index more: its slot.
	entryTag  = 'k' // the user's key: an entry
	marksTag  = 'm' // nothing more: the marks
	labelTag  = 'x' // a name: plain text about this directory, which no backup carries

	clientKeyLen = 1 + 1 + 16
)

var marksKey = []byte{marksTag}

func entryKey(dst []byte, key string) []byte { return append(append(dst, entryTag), key...) }

func labelKey(name string) []byte { return append([]byte{labelTag}, name...) }

func clientKey(dst []byte, id machine.ClientID) []byte {
	kind := byte('c')
	if id.Session {
		kind = 's'
	}
	return append(append(dst, clientTag, kind), id.ID[:]...)
}

func slotKey(dst []byte, id machine.ClientID, index uint32) []byte {
	return binary.BigEndian.AppendUint32(clientKey(dst, id), index)
}

func isSessionRecord(key []byte) bool { return len(key) > 1 && key[0] == clientTag && key[1] == 's' }

// loadClientRecord gives m a client or a slot. A client's key sorts before its slots'.
func loadClientRecord(m *machine.Machine, key, value []byte) error {
	if len(key) != clientKeyLen && len(key) != clientKeyLen+4 || key[1] != 'c' && key[1] != 's' {
		return fmt.Errorf("a client has the malformed key %q", key)
	}
	id := machine.ClientID{Session: isSessionRecord(key), ID: [16]byte(key[2:])}
	if len(key) == clientKeyLen {
		var c machine.Client
		if err := xdr.Unmarshal(value, &c); err != nil {
			return err
		}
		return m.LoadClient(id, c)
	}
	var s machine.Slot
	if err := xdr.Unmarshal(value, &s); err != nil {
		return err
	}
	return m.LoadSlot(id, binary.BigEndian.Uint32(key[clientKeyLen:]), s)
}

// decodeEntry returns an entry whose value points into record.
func decodeEntry(record []byte) (e machine.Entry, err error) {
	var d xdr.Decoder
	d.Reset(record)
	d.Borrow()
	e.DecodeXDR(&d)
	return e, d.Err()
}

// readEntry shows a key's entry to use, if there is one. Its value is valid only
// during that call.
func readEntry(db pebble.Reader, recordKey []byte, use func(machine.Entry)) error {
	record, closer, err := db.Get(recordKey)
	if errors.Is(err, pebble.ErrNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	e, err := decodeEntry(record)
	if err == nil {
		use(e)
	}
	return errors.Join(err, closer.Close())
}

// scan visits the records from lower up to, and not including, the tag end.
func scan(db pebble.Reader, lower []byte, end byte, visit func(key, value []byte) error) error {
	it, err := db.NewIter(&pebble.IterOptions{LowerBound: lower, UpperBound: []byte{end}})
	if err != nil {
		return err
	}
	for it.First(); it.Valid(); it.Next() {
		value, err := it.ValueAndErr()
		if err == nil {
			err = visit(it.Key(), value)
		}
		if err != nil {
			it.Close()
			return err
		}
	}
	return it.Close()
}

// loadState reads all that a running store holds in memory: everything but the entries.
func loadState(db pebble.Reader, storage machine.Storage) (*machine.Machine, map[string]string, error) {
	record, closer, err := db.Get(marksKey)
	if err != nil {
		return nil, nil, fmt.Errorf("reading the marks: %w", err)
	}
	var marks machine.Marks
	if err := errors.Join(xdr.Unmarshal(record, &marks), closer.Close()); err != nil {
		return nil, nil, fmt.Errorf("reading the marks: %w", err)
	}
	m, labels := machine.New(storage, marks), map[string]string{}
	return m, labels, errors.Join(
		scan(db, []byte{clientTag}, clientTag+1, func(key, value []byte) error {
			return loadClientRecord(m, key, value)
		}),
		scan(db, []byte{labelTag}, labelTag+1, func(key, value []byte) error {
			labels[string(key[1:])] = string(value)
			return nil
		}))
}

func (l *loader) setMarks(marks machine.Marks) error {
	record, err := xdr.Append(nil, &marks)
	if err != nil {
		return err
	}
	return l.set(marksKey, record)
}
