package storetest_test

import (
	"bytes"
	"context"
	"errors"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hapax-rpc/hapax/once"
	"github.com/hapax-rpc/hapax/once/storetest"
)

func TestMemoryStore(t *testing.T) { storetest.Run(t, inMemory) }

type (
	runFunc    = func(context.Context, *once.Record) (once.Change, error)
	updateFunc = func(ctx context.Context, sound once.Store, id once.ID, run runFunc) error
	sweepFunc  = func(ctx context.Context, sound once.Store, kind once.Kind, before time.Time) error
	usageFunc  = func(ctx context.Context, sound once.Store, kind once.Kind) (once.Usage, error)
)

// A faulty store is a sound one with a method replaced.
type faulty struct {
	sound  once.Store
	update updateFunc
	sweep  sweepFunc
	usage  usageFunc
}

func (s faulty) Update(ctx context.Context, id once.ID, run runFunc) error {
	if s.update != nil {
		return s.update(ctx, s.sound, id, run)
	}
	return s.sound.Update(ctx, id, run)
}

func (s faulty) Sweep(ctx context.Context, kind once.Kind, before time.Time) error {
	if s.sweep != nil {
		return s.sweep(ctx, s.sound, kind, before)
	}
	return s.sound.Sweep(ctx, kind, before)
}

func (s faulty) Usage(ctx context.Context, kind once.Kind) (once.Usage, error) {
	if s.usage != nil {
		return s.usage(ctx, s.sound, kind)
	}
	return s.sound.Usage(ctx, kind)
}

// changing returns a store that spoils each change before it commits it.
func changing(spoil func(c *once.Change, last *once.Record)) faulty {
	return faulty{update: func(ctx context.Context, s once.Store, id once.ID, run runFunc) error {
		return s.Update(ctx, id, func(ctx context.Context, last *once.Record) (once.Change, error) {
			change, err := run(ctx, last)
			spoil(&change, last)
			return change, err
		})
	}}
}

// storing returns a store that keeps a spoilt copy of each record.
func storing(spoil func(*once.Record)) faulty {
	return changing(func(c *once.Change, _ *once.Record) {
		if c.Record != nil {
			c.Record = new(*c.Record)
			spoil(c.Record)
		}
	})
}

// naming returns a store that spoils each ID.
func naming(spoil func(*once.ID)) faulty {
	return faulty{update: func(ctx context.Context, s once.Store, id once.ID, run runFunc) error {
		spoil(&id)
		return s.Update(ctx, id, run)
	}}
}

// undoesInTwoSteps lets another Update in between the rollback and the record.
func undoesInTwoSteps(ctx context.Context, s once.Store, id once.ID, run runFunc) error {
	var wanted once.Change
	err := s.Update(ctx, id, func(ctx context.Context, last *once.Record) (_ once.Change, err error) {
		wanted, err = run(ctx, last)
		if wanted.Undo {
			return once.Change{Record: last, Undo: true}, err
		}
		return wanted, err
	})
	if err != nil || !wanted.Undo {
		return err
	}
	return s.Update(ctx, id, func(context.Context, *once.Record) (once.Change, error) { return wanted, nil })
}

func runsTwice(ctx context.Context, s once.Store, id once.ID, run runFunc) error {
	s.Update(ctx, id, func(ctx context.Context, last *once.Record) (once.Change, error) {
		run(ctx, last)
		return once.Change{}, errors.New("a conflict")
	})
	return s.Update(ctx, id, run)
}

func commitsWorkThatFailed(ctx context.Context, s once.Store, id once.ID, run runFunc) (failure error) {
	s.Update(ctx, id, func(ctx context.Context, last *once.Record) (change once.Change, _ error) {
		change, failure = run(ctx, last)
		if failure != nil {
			change.Record = last
		}
		return change, nil
	})
	return failure
}

func hidesACancel(ctx context.Context, s once.Store, id once.ID, run runFunc) error {
	err := s.Update(ctx, id, func(ctx context.Context, last *once.Record) (once.Change, error) {
		change, err := run(ctx, last)
		return change, errors.Join(err, ctx.Err())
	})
	if ctx.Err() != nil {
		return nil
	}
	return err
}

// lendsItsBuffer gives every run its record in the same memory.
func lendsItsBuffer() updateFunc {
	var mu sync.Mutex
	var buffer []byte
	return func(ctx context.Context, s once.Store, id once.ID, run runFunc) error {
		mu.Lock()
		defer mu.Unlock()
		return s.Update(ctx, id, func(ctx context.Context, last *once.Record) (once.Change, error) {
			if last != nil {
				buffer = append(buffer[:0], last.Data...)
				last = &once.Record{Used: last.Used, Data: buffer}
			}
			return run(ctx, last)
		})
	}
}

// sweepsWhatItSaw picks a session's record, and removes it when it gets its turn.
func sweepsWhatItSaw(ctx context.Context, s once.Store, kind once.Kind, before time.Time) error {
	if kind != once.KindSession {
		return s.Sweep(ctx, kind, before)
	}
	return s.Update(ctx, once.ID{Kind: kind, Key: [16]byte{15: 1}}, func(context.Context, *once.Record) (once.Change, error) {
		return once.Change{}, nil
	})
}

// faults has a store for each promise, by the check that must fail and the fault's name.
var faults = map[string]faulty{
	"RecordsComeBack/ignores-the-kind":      naming(func(id *once.ID) { id.Kind = once.KindStockCall }),
	"RecordsComeBack/rounds-to-millis":      storing(func(r *once.Record) { r.Used = r.Used.Truncate(time.Millisecond) }),
	"RecordsComeBack/cuts-long-data":        storing(func(r *once.Record) { r.Data = r.Data[:min(len(r.Data), 1<<16)] }),
	"RecordsComeBack/stores-text":           storing(func(r *once.Record) { r.Data = bytes.ToValidUTF8(r.Data, nil) }),
	"IDsAreComparedWhole/keeps-half-a-key":  naming(func(id *once.ID) { clear(id.Key[:8]) }),
	"IDsAreComparedWhole/has-a-signed-kind": naming(func(id *once.ID) { id.Kind &= 0x7f }),
	"RecordsComeBack/never-removes": changing(func(c *once.Change, last *once.Record) {
		if c.Record == nil {
			c.Record = last
		}
	}),
	"RecordsAreNotModified/lends-its-buffer": {update: lendsItsBuffer()},
	"RecordsAreNotModified/wipes-its-input": changing(func(c *once.Change, _ *once.Record) {
		if given := c.Record; given != nil {
			c.Record = &once.Record{Used: given.Used, Data: bytes.Clone(given.Data)}
			given.Data = nil
		}
	}),
	"WorkCommitsWithTheRecord/loses-the-work": changing(func(c *once.Change, _ *once.Record) { c.Undo = true }),
	"WorkCommitsWithTheRecord/runs-twice":     {update: runsTwice},
	"UndoKeepsOnlyTheRecord/ignores-undo":     changing(func(c *once.Change, _ *once.Record) { c.Undo = false }),
	"UndoKeepsOnlyTheRecord/undoes-a-removal": changing(func(c *once.Change, last *once.Record) {
		if c.Undo && c.Record == nil {
			c.Record = last
		}
	}),
	"ErrorCommitsNothing/commits-the-work":           {update: commitsWorkThatFailed},
	"CancelCommitsAllOrNothing/hides-a-cancel":       {update: hidesACancel},
	"UpdatesOfOneIDDoNotOverlap/undoes-in-two-steps": {update: undoesInTwoSteps},
	"SweepRemovesOnlyTheOld/sweeps-early": {sweep: func(ctx context.Context, s once.Store, kind once.Kind, before time.Time) error {
		return s.Sweep(ctx, kind, before.Add(time.Microsecond))
	}},
	"SweepRemovesOnlyTheOld/sweeps-every-kind": {sweep: func(ctx context.Context, s once.Store, _ once.Kind, before time.Time) error {
		return errors.Join(s.Sweep(ctx, once.KindStockCall, before), s.Sweep(ctx, once.KindSession, before))
	}},
	"SweepRemovesOnlyTheOld/sweeps-nothing":        {sweep: func(context.Context, once.Store, once.Kind, time.Time) error { return nil }},
	"SweepSparesARenewedRecord/sweeps-what-it-saw": {sweep: sweepsWhatItSaw},
	"UsageFollowsEveryChange/counts-no-bytes": {usage: func(ctx context.Context, s once.Store, kind once.Kind) (once.Usage, error) {
		usage, err := s.Usage(ctx, kind)
		return once.Usage{Records: usage.Records}, err
	}},
	"UsageFollowsEveryChange/counts-only-known-kinds": {usage: func(ctx context.Context, s once.Store, kind once.Kind) (once.Usage, error) {
		if kind > once.KindSession {
			return once.Usage{}, nil
		}
		return s.Usage(ctx, kind)
	}},
}

// The faulty stores are checked in a process of their own, since the checks must fail.
func TestFaultyStoresFail(t *testing.T) {
	isChild := os.Getenv("STORETEST_CHILD") != ""
	var subtests []string
	for name, store := range faults {
		check, fault, _ := strings.Cut(name, "/")
		subtests = append(subtests, t.Name()+"/"+fault+"/"+check)
		if isChild {
			t.Run(fault, func(t *testing.T) {
				storetest.Run(t, func(t *testing.T) storetest.Subject {
					subject := inMemory(t)
					store.sound = subject.Store
					subject.Store = store
					return subject
				})
			})
		}
	}
	if isChild {
		return
	}
	child := exec.Command(os.Args[0], "-test.run="+strings.Join(subtests, "|"))
	child.Env = append(os.Environ(), "STORETEST_CHILD=1")
	out, _ := child.CombinedOutput()
	for _, subtest := range subtests {
		if !bytes.Contains(out, []byte("--- FAIL: "+subtest)) {
			t.Errorf("%s passes", subtest)
		}
	}
}
