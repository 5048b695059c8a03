package storetest_test

import (
	"context"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/hapax-rpc/hapax/once"
	"github.com/hapax-rpc/hapax/once/storetest"
)

func TestMemoryStore(t *testing.T) { storetest.Run(t, inMemory) }

type runFunc = func(context.Context, *once.Record) (once.Change, error)

type ignoresUndo struct{ once.Store }

func (s ignoresUndo) Update(ctx context.Context, id once.ID, run runFunc) error {
	return s.Store.Update(ctx, id, func(ctx context.Context, last *once.Record) (once.Change, error) {
		change, err := run(ctx, last)
		return once.Change{Record: change.Record}, err
	})
}

// undoesInTwoSteps lets another Update in between the rollback and the record.
type undoesInTwoSteps struct{ once.Store }

func (s undoesInTwoSteps) Update(ctx context.Context, id once.ID, run runFunc) error {
	var wanted once.Change
	err := s.Store.Update(ctx, id, func(ctx context.Context, last *once.Record) (_ once.Change, err error) {
		wanted, err = run(ctx, last)
		if wanted.Undo {
			return once.Change{Record: last, Undo: true}, err
		}
		return wanted, err
	})
	if err != nil || !wanted.Undo {
		return err
	}
	return s.Store.Update(ctx, id, func(context.Context, *once.Record) (once.Change, error) { return wanted, nil })
}

type sweepsEarly struct{ once.Store }

func (s sweepsEarly) Sweep(ctx context.Context, kind once.Kind, before time.Time) error {
	return s.Store.Sweep(ctx, kind, before.Add(time.Microsecond))
}

// Each faulty store is checked in a process of its own, since the check must fail.
func TestFaultyStoresFail(t *testing.T) {
	faults := map[string]func(once.Store) once.Store{
		"UndoKeepsOnlyTheRecord":     func(s once.Store) once.Store { return ignoresUndo{s} },
		"UpdatesOfOneIDDoNotOverlap": func(s once.Store) once.Store { return undoesInTwoSteps{s} },
		"SweepRemovesOnlyTheOld":     func(s once.Store) once.Store { return sweepsEarly{s} },
	}
	if spoil := faults[os.Getenv("STORETEST_FAULT")]; spoil != nil {
		storetest.Run(t, func(t *testing.T) storetest.Subject {
			subject := inMemory(t)
			subject.Store = spoil(subject.Store)
			return subject
		})
		return
	}
	for check := range faults {
		child := exec.Command(os.Args[0], "-test.run=TestFaultyStoresFail/"+check)
		child.Env = append(os.Environ(), "STORETEST_FAULT="+check)
		out, _ := child.CombinedOutput()
		if !strings.Contains(string(out), "--- FAIL: TestFaultyStoresFail/"+check) {
			t.Errorf("%s passes a store with its fault:\n%s", check, out)
		}
	}
}
