package once

import (
	"context"
	"errors"
	"time"

	"github.com/hapax-rpc/hapax/oncrpc"
)

const (
	// maxCopies is how many copies may wait at one server for a call that is running.
	maxCopies = 8
	// maxTries is how often a call goes to a failing store before it is left to the
	// client to send it again.
	maxTries = maxRuns + 2

	// The pause between tries doubles from the first to the longest.
	firstPause   = 10 * time.Millisecond
	longestPause = time.Second
)

// errUnchanged ends a store's Update that has nothing to commit.
var errUnchanged = errors.New("once: the record stays as it is")

// An update takes one copy of a call to its record in the store.
type update struct {
	guard      *Guard
	call       *oncrpc.Call
	id         ID
	persistent bool // it keeps trying for as long as its connection stands

	runs     int  // how often the handler has started
	replayed bool // in this try, the record had the call's reply
	reserved bool // in this try, the ledger has counted a new record
}

// A step decides, inside a transaction, what becomes of a record. It may be taken again.
type step = func(ctx context.Context, last *Record) (Change, error)

// do takes step until its decision is final. After an error the call may or may not have run.
func (u *update) do(ctx context.Context, step step) error {
	if !u.call.Detach() {
		return oncrpc.ErrDrop
	}
	// A call always gets one try, but waits only while its client is there to be answered.
	waiting := ctx
	if conn := u.call.Conn(); conn != nil {
		waiting = conn.Context()
	}
	unlock, waited, err := u.guard.running.lock(waiting, u.id)
	if err != nil {
		return err
	}
	defer unlock()

	for tries := 1; ; tries++ {
		err := u.try(ctx, step)
		if err == nil {
			u.noteReplay(waited)
			return nil
		}
		if errors.Is(err, oncrpc.ErrDrop) || ctx.Err() != nil {
			return err
		}
		u.guard.log.Warn("once: a call cannot be settled yet", "proc", u.call.Proc.String(), "peer", u.call.Peer.String(), "error", err)
		if tries >= maxTries && !u.persistent {
			return err
		}
		if !pause(waiting, tries) {
			return err
		}
	}
}

// try takes step in one transaction.
func (u *update) try(ctx context.Context, step step) error {
	g := u.guard
	if !g.ledger.isKnown() {
		if err := g.ledger.read(ctx, g.store); err != nil {
			return err
		}
	}
	u.replayed = false
	u.reserved = false

	var growth Usage
	err := g.store.Update(ctx, u.id, func(ctx context.Context, last *Record) (Change, error) {
		change, err := step(ctx, last)
		growth = change.Record.usage().minus(last.usage())
		return change, err
	})
	if err != nil {
		growth = Usage{}
	}
	g.ledger.settle(u.id.Kind, growth, u.reserved)
	if errors.Is(err, errUnchanged) {
		return nil
	}
	return err
}

func (u *update) noteReplay(waited bool) {
	switch {
	case !u.replayed || u.runs > 0: // this copy may be the one that committed
	case waited:
		u.call.Outcome = oncrpc.Waited
	default:
		u.call.Outcome = oncrpc.Replayed
	}
}

// reserve reports whether the limits allow a record in place of last, which may be nil.
func (u *update) reserve(last *Record) bool {
	config := &u.guard.config
	if !u.guard.ledger.hasBytes(config.MaxBytes, last.usage().Bytes) {
		return false
	}
	if last != nil {
		return true
	}
	limit := config.MaxRecords
	if u.id.Kind == KindSession {
		limit = config.MaxSessions
	}
	u.reserved = u.guard.ledger.reserve(u.id.Kind, limit)
	return u.reserved
}

// stamp returns the time of use for the record that follows last. It moves only once in an
// eighth of a lifetime, which spares the store's index; the sweeper waits that much longer.
func (u *update) stamp(last *Record) time.Time {
	now := time.Now().Round(0) // by the wall clock, which is all that a store keeps
	if now.Sub(last.Used) < slack(u.guard.config.lifetime(u.id.Kind)) {
		return last.Used
	}
	return now
}

func slack(lifetime time.Duration) time.Duration { return lifetime / 8 }

// renew returns the change that keeps last for another lifetime.
func (u *update) renew(last *Record) (Change, error) {
	used := u.stamp(last)
	if used.Equal(last.Used) {
		return Change{}, errUnchanged
	}
	return Change{Record: &Record{Used: used, Data: last.Data}}, nil
}

// pause waits after a number of failed tries, and reports false if ctx ends first.
func pause(ctx context.Context, tries int) bool {
	return sleep(ctx, min(firstPause<<min(tries-1, 10), longestPause))
}

func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
