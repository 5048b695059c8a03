// Package storetest checks that an implementation of [once.Store] keeps the interface's
// promises. A store's own test calls [Run].
//
// It cannot cut the power: that a commit is durable is the database's promise.
package storetest

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hapax-rpc/hapax/once"
)

// A Subject is an empty store, with a counter that stands for a program's own data.
type Subject struct {
	Store once.Store

	// Twin is the same store as a second server would open it. It is nil for a store
	// that servers cannot share.
	Twin once.Store

	// Increment adds 1 to the counter, in the transaction that ctx carries.
	Increment func(ctx context.Context) error

	// Count returns the counter as it is committed. It starts at 0. No Update is
	// running when it is called.
	Count func() (int, error)
}

// Run runs each check as a subtest of t, on a new Subject.
func Run(t *testing.T, newSubject func(t *testing.T) Subject) {
	for _, check := range []struct {
		name string
		run  func(*rig)
	}{
		{"RecordsComeBack", recordsComeBack},
		{"IDsAreComparedWhole", idsAreComparedWhole},
		{"RecordsAreNotModified", recordsAreNotModified},
		{"WorkCommitsWithTheRecord", workCommitsWithTheRecord},
		{"UndoKeepsOnlyTheRecord", undoKeepsOnlyTheRecord},
		{"ErrorCommitsNothing", errorCommitsNothing},
		{"CancelCommitsAllOrNothing", cancelCommitsAllOrNothing},
		{"UpdatesOfOneIDDoNotOverlap", updatesDoNotOverlap},
		{"SweepRemovesOnlyTheOld", sweepRemovesOnlyTheOld},
		{"SweepSparesARenewedRecord", sweepSparesARenewedRecord},
		{"UsageFollowsEveryChange", usageFollowsEveryChange},
	} {
		t.Run(check.name, func(t *testing.T) {
			r := &rig{t, newSubject(t)}
			if r.Twin == nil {
				r.Twin = r.Store
			}
			check.run(r)
		})
	}
}

// overlap is how long a check gives an Update to go where it must not. A correct store
// passes however slow the machine is.
const overlap = 20 * time.Millisecond

var (
	epoch   = time.Date(2026, 1, 2, 3, 4, 5, 6000, time.UTC)
	errStop = errors.New("storetest: commit nothing")
)

func id(kind once.Kind, n int) once.ID {
	id := once.ID{Kind: kind}
	binary.BigEndian.PutUint64(id.Key[8:], uint64(n))
	return id
}

func record(data string) *once.Record { return &once.Record{Used: epoch, Data: []byte(data)} }

func recordsComeBack(r *rig) {
	everyByte := make([]byte, 1<<20)
	for i := range everyByte {
		everyByte[i] = byte(i)
	}
	a := id(once.KindStockCall, 1)
	for _, next := range []*once.Record{
		record("first"),
		record("other"),
		{Used: epoch.Add(time.Microsecond), Data: everyByte},
		nil,
		nil,
		record("\x00"),
	} {
		r.put(a, next)
		r.wantRecord(a, next)
	}
	r.wantRecord(id(once.KindStockCall, 2), nil)
	r.wantRecord(id(once.KindSession, 1), nil)
}

// futureKind stands for the kinds that later releases may add.
const futureKind once.Kind = 255

func idsAreComparedWhole(r *rig) {
	a := once.ID{Kind: futureKind}
	r.put(a, record("of a kind to come"))
	r.wantRecord(a, record("of a kind to come"))
	r.wantRecord(once.ID{Kind: futureKind - 128}, nil)
	for i := range a.Key {
		other := a
		other.Key[i] = 0x80
		r.wantRecord(other, nil)
	}
}

// recordsAreNotModified keeps a record that the store was given, and one that it gave.
func recordsAreNotModified(r *rig) {
	a := id(once.KindSession, 1)
	given := record("first")
	r.put(a, given)
	taken := r.get(a)
	r.put(a, record("other"))
	r.get(a)
	for _, kept := range []*once.Record{given, taken} {
		if kept == nil || string(kept.Data) != "first" || !kept.Used.Equal(epoch) {
			r.t.Errorf("a record that was %q is now %+v", "first", kept)
		}
	}
}

func workCommitsWithTheRecord(r *rig) {
	a := id(once.KindSession, 1)
	r.must(r.work(a, once.Change{Record: record("done")}, nil))
	r.wantRecord(a, record("done"))
	r.wantCount(1)
}

func undoKeepsOnlyTheRecord(r *rig) {
	a := id(once.KindSession, 1)
	for _, next := range []*once.Record{record("failed"), record("failed again"), nil} {
		r.must(r.work(a, once.Change{Record: next, Undo: true}, nil))
		r.wantRecord(a, next)
		r.wantCount(0)
	}
}

func errorCommitsNothing(r *rig) {
	a := id(once.KindSession, 1)
	for _, last := range []*once.Record{nil, record("kept")} {
		r.put(a, last)
		if err := r.work(a, once.Change{Record: record("lost")}, errStop); !errors.Is(err, errStop) {
			r.t.Errorf("Update returned %v, want run's error", err)
		}
		r.wantRecord(a, last)
		r.wantCount(0)
	}
}

func cancelCommitsAllOrNothing(r *rig) {
	a := id(once.KindSession, 1)
	ctx, cancel := context.WithCancel(r.t.Context())
	defer cancel()
	err := r.Store.Update(ctx, a, func(ctx context.Context, _ *once.Record) (once.Change, error) {
		defer cancel()
		return once.Change{Record: record("done")}, r.Increment(ctx)
	})
	if err != nil && r.get(a) == nil {
		r.wantCount(0)
		return
	}
	r.wantRecord(a, record("done"))
	r.wantCount(1)
}

// updatesDoNotOverlap has each Update append a byte to one record, which does not exist
// at first. Half of them undo their work, which must not let another in.
func updatesDoNotOverlap(r *rig) {
	const updates = 12
	a := id(once.KindStockCall, 1)
	var inside atomic.Int32
	var group sync.WaitGroup
	for i := range updates {
		store := []once.Store{r.Store, r.Twin}[i%2]
		group.Go(func() {
			err := store.Update(r.t.Context(), a, r.atMostOnce(func(ctx context.Context, last *once.Record) (once.Change, error) {
				if inside.Add(1) > 1 {
					r.t.Error("two Updates of one ID run at once")
				}
				defer inside.Add(-1)
				time.Sleep(overlap)
				next := record("x")
				if last != nil {
					next.Data = append(next.Data, last.Data...)
				}
				return once.Change{Record: next, Undo: len(next.Data)%2 == 1}, r.Increment(ctx)
			}))
			if err != nil {
				r.t.Errorf("Update: %v", err)
			}
		})
	}
	group.Wait()
	r.wantRecord(a, &once.Record{Used: epoch, Data: bytes.Repeat([]byte("x"), updates)})
	r.wantCount(updates / 2)
}

func sweepRemovesOnlyTheOld(r *rig) {
	ages := []int{3, 0, 4, 1, 2}
	aged := func(seconds int) *once.Record {
		return &once.Record{Used: epoch.Add(-time.Duration(seconds) * time.Second), Data: []byte("x")}
	}
	for _, age := range ages {
		r.put(id(once.KindStockCall, age), aged(9))
		r.put(id(once.KindStockCall, age), aged(age))
		r.put(id(once.KindSession, age), aged(age))
	}
	r.must(r.Twin.Sweep(r.t.Context(), once.KindStockCall, aged(2).Used))
	for _, age := range ages {
		r.wantRecord(id(once.KindSession, age), aged(age))
		if age > 2 {
			r.wantRecord(id(once.KindStockCall, age), nil)
		} else {
			r.wantRecord(id(once.KindStockCall, age), aged(age))
		}
	}
}

func sweepSparesARenewedRecord(r *rig) {
	a := id(once.KindSession, 1)
	r.put(a, record("old"))
	renewed := &once.Record{Used: epoch.Add(time.Hour), Data: []byte("renewed")}
	var sweep sync.WaitGroup
	err := r.Store.Update(r.t.Context(), a, func(ctx context.Context, _ *once.Record) (once.Change, error) {
		sweep.Go(func() {
			if err := r.Twin.Sweep(r.t.Context(), once.KindSession, epoch.Add(time.Minute)); err != nil {
				r.t.Errorf("Sweep: %v", err)
			}
		})
		time.Sleep(overlap)
		return once.Change{Record: renewed}, r.Increment(ctx)
	})
	sweep.Wait()
	r.must(err)
	r.wantRecord(a, renewed)
	r.wantCount(1)
	r.wantUsage(once.KindSession, 1, 7)
}

func usageFollowsEveryChange(r *rig) {
	a, b := id(once.KindStockCall, 1), id(once.KindStockCall, 2)
	r.wantUsage(once.KindStockCall, 0, 0)
	r.put(a, record("\x00\x00\xc3\xa9"))
	r.put(b, record("12"))
	r.put(id(once.KindSession, 1), record("1"))
	r.wantUsage(once.KindStockCall, 2, 6)
	r.put(b, record("12345"))
	r.wantUsage(once.KindStockCall, 2, 9)
	r.work(b, once.Change{}, errStop)
	r.wantUsage(once.KindStockCall, 2, 9)
	r.put(a, nil)
	r.wantUsage(once.KindStockCall, 1, 5)
	r.must(r.Store.Sweep(r.t.Context(), once.KindStockCall, epoch.Add(time.Second)))
	r.wantUsage(once.KindStockCall, 0, 0)
	r.wantUsage(once.KindSession, 1, 1)

	r.must(r.work(id(futureKind, 1), once.Change{Record: record("123"), Undo: true}, nil))
	r.wantUsage(futureKind, 1, 3)
	r.must(r.Store.Sweep(r.t.Context(), futureKind, epoch.Add(time.Second)))
	r.wantUsage(futureKind, 0, 0)
}

// A rig writes through a subject's Store, and reads through its Twin.
type rig struct {
	t *testing.T
	Subject
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

// work increments the counter in an Update whose run returns change and failure.
func (r *rig) work(id once.ID, change once.Change, failure error) error {
	return r.Store.Update(r.t.Context(), id, r.atMostOnce(func(ctx context.Context, _ *once.Record) (once.Change, error) {
		if err := r.Increment(ctx); err != nil {
			return once.Change{}, err
		}
		return change, failure
	}))
}

type runFunc = func(context.Context, *once.Record) (once.Change, error)

// atMostOnce fails the check if the store calls run again, as it might after a conflict.
func (r *rig) atMostOnce(run runFunc) runFunc {
	var called atomic.Bool
	return func(ctx context.Context, last *once.Record) (once.Change, error) {
		if called.Swap(true) {
			r.t.Error("one Update called run twice")
		}
		return run(ctx, last)
	}
}

func (r *rig) put(id once.ID, next *once.Record) {
	r.t.Helper()
	r.must(r.Store.Update(r.t.Context(), id, func(context.Context, *once.Record) (once.Change, error) {
		return once.Change{Record: next}, nil
	}))
}

func (r *rig) get(id once.ID) (found *once.Record) {
	r.t.Helper()
	err := r.Twin.Update(r.t.Context(), id, func(_ context.Context, last *once.Record) (once.Change, error) {
		found = last
		return once.Change{}, errStop
	})
	if !errors.Is(err, errStop) {
		r.t.Fatalf("Update returned %v, want run's error", err)
	}
	return found
}

func (r *rig) wantRecord(id once.ID, want *once.Record) {
	r.t.Helper()
	got := r.get(id)
	switch {
	case got == nil && want == nil:
	case got == nil:
		r.t.Errorf("record %x is missing, want %.20q", id, want.Data)
	case want == nil:
		r.t.Errorf("record %x is %.20q, want none", id, got.Data)
	case !bytes.Equal(got.Data, want.Data) || !got.Used.Equal(want.Used):
		r.t.Errorf("record %x is %.20q of %v, want %.20q of %v", id, got.Data, got.Used, want.Data, want.Used)
	}
}

func (r *rig) wantCount(want int) {
	r.t.Helper()
	got, err := r.Count()
	r.must(err)
	if got != want {
		r.t.Errorf("the work is committed %d times, want %d", got, want)
	}
}

func (r *rig) wantUsage(kind once.Kind, records, size int64) {
	r.t.Helper()
	got, err := r.Twin.Usage(r.t.Context(), kind)
	r.must(err)
	if want := (once.Usage{Records: records, Bytes: size}); got != want {
		r.t.Errorf("the usage of kind %d is %+v, want %+v", kind, got, want)
	}
}
