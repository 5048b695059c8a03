package store

import (
	"errors"
	"fmt"

	"github.com/cockroachdb/pebble/v2"

	"github.com/hapax-rpc/hapax/kvprog/internal/machine"
	"github.com/hapax-rpc/hapax/kvprog/internal/record"
	"github.com/hapax-rpc/hapax/xdr"
)

// readEntry shows a key's entry to use, if there is one. Its value is valid only
// during that call.
func readEntry(db pebble.Reader, recordKey []byte, use func(machine.Entry)) error {
	value, closer, err := db.Get(recordKey)
	if errors.Is(err, pebble.ErrNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	e, err := record.DecodeEntry(value)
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
	value, closer, err := db.Get(record.MarksKey())
	if err != nil {
		return nil, nil, fmt.Errorf("reading the marks: %w", err)
	}
	var marks machine.Marks
	if err := errors.Join(xdr.Unmarshal(value, &marks), closer.Close()); err != nil {
		return nil, nil, fmt.Errorf("reading the marks: %w", err)
	}
	m, labels := machine.New(storage, marks), map[string]string{}
	return m, labels, errors.Join(
		scan(db, []byte{record.ClientTag}, record.ClientTag+1, func(key, value []byte) error {
			return record.LoadClient(m, key, value)
		}),
		scan(db, []byte{record.PageTag}, record.CacheHeadTag+1, func(key, value []byte) error {
			return record.LoadCache(m, key, value)
		}),
		scan(db, []byte{record.LabelTag}, record.LabelTag+1, func(key, value []byte) error {
			labels[string(key[1:])] = string(value)
			return nil
		}))
}

// recordFormat returns the oldest format that has all the records of db.
func recordFormat(db pebble.Reader) (uint32, error) {
	_, closer, err := db.Get(record.CacheHeadKey())
	if errors.Is(err, pebble.ErrNotFound) {
		return machine.FORMAT, nil
	}
	if err != nil {
		return 0, err
	}
	return machine.CACHE_FORMAT, closer.Close()
}

func (l *loader) setMarks(marks machine.Marks) error {
	value, err := xdr.Append(nil, &marks)
	if err != nil {
		return err
	}
	return l.set(record.MarksKey(), value)
}
