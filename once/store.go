package once

import (
	"context"
	"time"
)

// A Store keeps records beside a program's own data, and commits the two together.
// Its methods are called concurrently. Package storetest checks an implementation.
type Store interface {
	// Update begins a transaction, and calls run at most once with the record that id has,
	// or nil. The context that it gives to run carries the transaction, for the handler to
	// use. Updates of one ID do not overlap, even from several servers.
	//
	// If run returns a Change, Update commits that change and run's work together or not
	// at all, and returns nil only when they are committed. After an error they may or may
	// not have been committed. If run returns an error, Update commits nothing and returns
	// that error.
	//
	// Neither Update nor run modifies a Record that it has given or been given.
	Update(ctx context.Context, id ID, run func(ctx context.Context, last *Record) (Change, error)) error

	// Sweep removes the records of a kind that were last used before a time. It must find
	// them without scanning the other records, and must not remove one that an Update has
	// meanwhile renewed.
	Sweep(ctx context.Context, kind Kind, before time.Time) error

	// Usage measures the records of a kind. It is called every second, so it must not scan
	// the records.
	Usage(ctx context.Context, kind Kind) (Usage, error)
}

// An ID names a record.
type ID struct {
	Kind Kind
	Key  [16]byte
}

// A Kind is a set of records with one lifetime and one limit. Later releases may add
// kinds, so a store must treat all values alike.
type Kind uint8

// The kinds.
const (
	KindStockCall Kind = 1 // the reply to one call of a stock client
	KindSession   Kind = 2 // a session's owner, and the number and reply of its last call
)

// A Record is what a store keeps under an [ID].
type Record struct {
	Used time.Time // a store may round it down to a microsecond
	Data []byte    // never empty, and of no meaning to the store
}

// A Change is what a [Store.Update] is to commit.
type Change struct {
	// Record takes the place of the last one. Nil removes it.
	Record *Record

	// Undo rolls back the work that run did, so that only Record is committed.
	// No other Update of the ID may come between the two.
	Undo bool
}

// Usage is the size of a set of records.
type Usage struct {
	Records int64
	Bytes   int64 // of their Data
}

func (u *Usage) add(other Usage) {
	u.Records += other.Records
	u.Bytes += other.Bytes
}

func (u Usage) minus(other Usage) Usage {
	return Usage{u.Records - other.Records, u.Bytes - other.Bytes}
}

// usage returns the size of r, which may be nil.
func (r *Record) usage() Usage {
	if r == nil {
		return Usage{}
	}
	return Usage{1, int64(len(r.Data))}
}
