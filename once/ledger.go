package once

import (
	"context"
	"sync"
)

var kinds = [...]Kind{KindStockCall, KindSession}

// A ledger knows how full the store is without asking it for each call. It adds this
// server's own changes to the last reading, so other servers' show only at the next one.
type ledger struct {
	reading sync.Mutex // held through a reading

	mu       sync.Mutex
	known    bool
	accounts [KindSession + 1]account // by kind
}

type account struct {
	stored   Usage
	growth   Usage // all that this server has ever committed
	reserved int64 // new records that are not committed yet
}

// read asks the store for its usage.
func (l *ledger) read(ctx context.Context, store Store) error {
	l.reading.Lock()
	defer l.reading.Unlock()
	for _, kind := range kinds {
		a := &l.accounts[kind]
		l.mu.Lock()
		before := a.growth
		l.mu.Unlock()

		usage, err := store.Usage(ctx, kind)
		if err != nil {
			return err
		}

		// What was committed meanwhile may be counted twice, until the next reading.
		l.mu.Lock()
		usage.add(a.growth.minus(before))
		a.stored = usage
		l.mu.Unlock()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.known = true
	return nil
}

// isKnown reports whether there has been a reading.
func (l *ledger) isKnown() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.known
}

// hasBytes reports whether all records, less the bytes about to be freed, take less than limit.
func (l *ledger) hasBytes(limit, freed int64) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	var total int64
	for _, a := range l.accounts {
		total += a.stored.Bytes
	}
	return total-freed < limit
}

// reserve counts a new record ahead of its commit, unless its kind already has limit.
func (l *ledger) reserve(kind Kind, limit int64) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	a := &l.accounts[kind]
	if a.stored.Records+a.reserved >= limit {
		return false
	}
	a.reserved++
	return true
}

// settle books what a transaction committed, and ends its reservation if it had one.
func (l *ledger) settle(kind Kind, growth Usage, reserved bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	a := &l.accounts[kind]
	a.stored.add(growth)
	a.growth.add(growth)
	if reserved {
		a.reserved--
	}
}
