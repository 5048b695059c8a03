package once_test

import (
	"context"
	"errors"
	"log/slog"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hapax-rpc/hapax/once"
	"github.com/hapax-rpc/hapax/oncrpc"
)

// inBubble runs a test with a new rig on a clock of its own.
func inBubble(t *testing.T, test func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) { test(t, &rig{t: t}) })
}

func addCall(xid uint32) *oncrpc.Call { return newCall(xid, add, word(1)) }

func TestStockCallRunsOnceAcrossServers(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		wantTotal(t, 1)(r.newServer(once.Config{}).stock(addCall(1)))
		other := r.newServer(once.Config{})
		wantTotal(t, 2)(other.stock(addCall(2)))
		late := addCall(1)
		wantTotal(t, 1)(other.stock(late))
		if late.Outcome != oncrpc.Replayed {
			t.Errorf("the copy's outcome is %q", late.Outcome)
		}
		r.want(2, 2)
	})
}

// failures are the ways in which a handler can fail, each with the reply that it earns.
var failures = map[string]struct {
	fail func(*oncrpc.Call) error
	want error
}{
	"error":       {func(*oncrpc.Call) error { return errors.New("no") }, oncrpc.ErrSystem},
	"refusal":     {func(*oncrpc.Call) error { return oncrpc.ErrAuthTooWeak }, oncrpc.ErrAuthTooWeak},
	"panic":       {func(*oncrpc.Call) error { panic("no") }, oncrpc.ErrSystem},
	"Goexit":      {func(*oncrpc.Call) error { runtime.Goexit(); return nil }, oncrpc.ErrSystem},
	"too large":   {func(c *oncrpc.Call) error { c.Reply.FixedOpaque(make([]byte, c.MaxReply)); return nil }, oncrpc.ErrSystem},
	"unencodable": {func(c *oncrpc.Call) error { c.Reply.String("long", 1); return nil }, oncrpc.ErrSystem},
}

func TestStockFailureIsUndoneAndStored(t *testing.T) {
	for name, failure := range failures {
		t.Run(name, func(t *testing.T) {
			r := &rig{t: t, during: failure.fail}
			s := r.newServer(once.Config{})
			wantError(t, errorOf(s.stock(addCall(1))), failure.want)
			r.during = nil
			wantError(t, errorOf(s.stock(addCall(1))), failure.want)
			r.want(0, 1)
		})
	}
}

func TestDropLeavesNoTrace(t *testing.T) {
	r := &rig{t: t, during: func(*oncrpc.Call) error { return oncrpc.ErrDrop }}
	s := r.newServer(once.Config{})
	wantError(t, errorOf(s.stock(addCall(1))), oncrpc.ErrDrop)
	r.during = nil
	wantTotal(t, 1)(s.stock(addCall(1)))
	r.want(1, 2)
}

func TestCopiesThatArriveTogetherRunOnce(t *testing.T) {
	for _, failure := range []error{nil, oncrpc.ErrSystem} {
		inBubble(t, func(t *testing.T, r *rig) {
			r.during = func(*oncrpc.Call) error {
				time.Sleep(time.Second)
				return failure
			}
			servers := []*server{r.newServer(once.Config{}), r.newServer(once.Config{})}
			errs := make([]error, 30)
			var copies sync.WaitGroup
			for i := range errs {
				copies.Go(func() { _, errs[i] = servers[i%2].stock(addCall(1)) })
			}
			copies.Wait()
			answered := 0
			for _, err := range errs {
				if err != oncrpc.ErrDrop {
					wantError(t, err, failure)
					answered++
				}
			}
			if r.starts.Load() != 1 || answered != 18 {
				t.Errorf("%d starts and %d answers, want 1, and 9 at each server", r.starts.Load(), answered)
			}
		})
	}
}

func TestCommitOfUnknownOutcome(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		s := r.newServer(once.Config{})

		r.lostAcks.Store(1) // it was committed
		wantTotal(t, 1)(s.stock(addCall(1)))
		r.want(1, 1)

		r.lostCommits.Store(1) // it was not
		wantTotal(t, 2)(s.stock(addCall(2)))
		r.want(2, 3)

		r.lostAcks.Store(1) // it was, and the store stays away
		r.during = func(*oncrpc.Call) error { r.down.Store(true); return nil }
		wantError(t, errorOf(s.stock(addCall(3))), oncrpc.ErrDrop)
		r.down.Store(false)
		wantTotal(t, 3)(s.stock(addCall(3)))
		r.want(3, 4)
	})
}

func TestWorkThatNeverCommitsFailsForGood(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		s := r.newServer(once.Config{})
		r.lostCommits.Store(100)
		wantError(t, errorOf(s.stock(addCall(1))), oncrpc.ErrSystem)
		r.lostCommits.Store(0)
		wantError(t, errorOf(s.stock(addCall(1))), oncrpc.ErrSystem)
		r.want(0, 3)
	})
}

func TestCallOnAStreamOutwaitsTheStore(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.down.Store(true)
		time.AfterFunc(time.Minute, func() { r.down.Store(false) })
		call := addCall(1)
		call.Peer.Transport = oncrpc.TCP
		wantTotal(t, 1)(r.newServer(once.Config{}).stock(call))
	})
}

// cutOff is a rig as one server sees it, whose own link to the database may fail.
type cutOff struct {
	*rig
	cut atomic.Bool
}

func (c *cutOff) Update(ctx context.Context, id once.ID, run func(context.Context, *once.Record) (once.Change, error)) error {
	if c.cut.Load() {
		return errStore
	}
	return c.rig.Update(ctx, id, run)
}

// A server loses the database as it commits, and another sweeps the record meanwhile.
func TestCallThatOutwaitsItsRecordDoesNotRunAgain(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.newServer(once.Config{})
		store := &cutOff{rig: r}
		guard := once.NewGuard(new(oncrpc.Server), store, once.Config{Logger: slog.New(slog.DiscardHandler)})
		guard.Close() // it cannot sweep
		r.during = func(*oncrpc.Call) error {
			r.during = nil
			r.lostAcks.Store(1)
			store.cut.Store(true)
			time.AfterFunc(2*once.DefaultTTL, func() { store.cut.Store(false) })
			return nil
		}
		call := addCall(1)
		call.Peer.Transport = oncrpc.TCP
		wantError(t, guard.ServeStock(t.Context(), call, r), oncrpc.ErrDrop)
		r.want(1, 1)
	})
}

// A handler hangs on a database that has given up its transaction. Meanwhile another
// server could run a copy, and sweep its record.
func TestHandlerThatOutlastsATTLDoesNotRunAgain(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		s := r.newServer(once.Config{})
		s.guard.Close() // a sweep would wait for the handler, and so stop the clock
		r.during = func(*oncrpc.Call) error {
			r.during = nil
			r.lostCommits.Store(1)
			time.Sleep(2 * once.DefaultTTL)
			return nil
		}
		_, err := s.stock(addCall(1))
		wantError(t, err, oncrpc.ErrDrop)
		r.want(0, 1)
	})
}

func TestCallOnAStreamOutwaitsAFullStore(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		s := r.newServer(once.Config{MaxRecords: 1})
		wantTotal(t, 1)(s.stock(addCall(1)))
		call := addCall(2)
		call.Peer.Transport = oncrpc.TCP
		wantTotal(t, 2)(s.stock(call))
	})
}

func TestAnswerThatNoLongerFitsIsNotDenied(t *testing.T) {
	r := &rig{t: t}
	s := r.newServer(once.Config{})
	wantTotal(t, 1)(s.stock(addCall(1)))
	call := addCall(1)
	call.MaxReply = 0
	wantError(t, errorOf(s.stock(call)), oncrpc.ErrDrop)
}

func TestRecordLastsATTLFromItsLastCopy(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		s := r.newServer(once.Config{})
		wantTotal(t, 1)(s.stock(addCall(1)))
		const ttl = once.DefaultTTL
		for _, silence := range []time.Duration{ttl, ttl, ttl/8 - time.Millisecond, ttl} {
			time.Sleep(silence)
			wantTotal(t, 1)(s.stock(addCall(1)))
		}
		time.Sleep(ttl + ttl/8 + 5*time.Second)
		if n := r.records(once.KindStockCall); n != 0 {
			t.Errorf("%d records are left", n)
		}
	})
}

func TestDowntimeDoesNotCount(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		s := r.newServer(once.Config{})
		wantTotal(t, 1)(s.stock(addCall(1)))

		s.guard.Close()
		time.Sleep(time.Hour)
		s = r.newServer(once.Config{})
		time.Sleep(once.DefaultTTL)
		wantTotal(t, 1)(s.stock(addCall(1)))

		r.down.Store(true)
		time.Sleep(time.Hour)
		r.down.Store(false)
		time.Sleep(once.DefaultTTL)
		wantTotal(t, 1)(s.stock(addCall(1)))
	})
}

func TestFullStoreForgetsNothing(t *testing.T) {
	for _, config := range []once.Config{{MaxRecords: 2}, {MaxBytes: 32}} {
		inBubble(t, func(t *testing.T, r *rig) {
			s := r.newServer(config)
			wantTotal(t, 1)(s.stock(addCall(1)))
			wantTotal(t, 2)(s.stock(addCall(2)))
			for _, s := range []*server{s, r.newServer(config)} {
				wantError(t, errorOf(s.stock(addCall(3))), oncrpc.ErrDrop)
				wantTotal(t, 1)(s.stock(addCall(1)))
			}
			time.Sleep(2 * once.DefaultTTL)
			wantTotal(t, 3)(s.stock(addCall(3)))
			r.want(3, 3)
		})
	}
}

func TestFailedCommitsCountTowardsNoLimit(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.lostCommits.Store(1)
		wantTotal(t, 1)(r.newServer(once.Config{MaxRecords: 1}).stock(addCall(1)))
	})
}

func TestRunningCallsCountTowardsMaxRecords(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.during = func(*oncrpc.Call) error { time.Sleep(time.Second); return nil }
		s := r.newServer(once.Config{MaxRecords: 3})
		var calls sync.WaitGroup
		for xid := range uint32(10) {
			calls.Go(func() { s.stock(addCall(xid)) })
		}
		calls.Wait()
		r.want(3, 3)
	})
}
