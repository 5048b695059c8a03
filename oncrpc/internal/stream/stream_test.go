package stream

import (
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hapax-rpc/hapax/internal/wire"
)

func TestAnAlarmRingsAtItsLastDeadlineUntilItStops(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		rings := make(chan time.Duration, 10)
		a := Alarm{Ring: func() { rings <- time.Since(began) }}
		for _, seconds := range [][]time.Duration{{9, 1}, {2, 3}} {
			for _, s := range seconds {
				a.Set(began.Add(s * time.Second))
			}
			if got, want := <-rings, seconds[1]*time.Second; got != want {
				t.Errorf("it rang after %v, want %v", got, want)
			}
		}
		a.Set(time.Now().Add(time.Minute))
		a.Stop()
		time.Sleep(time.Hour)
		a.Set(time.Time{})
		synctest.Wait()
		if len(rings) > 0 {
			t.Errorf("it rang after %v, though it was stopped", <-rings)
		}
	})
}

func TestAnInboxDescribesEachRecordAfresh(t *testing.T) {
	var in Inbox
	in.Init(1 << 20)
	record := wire.AppendRecord(nil, make([]byte, 4*long))
	now := time.Now()
	for range 2 {
		rest := record
		read := func(n int) Partial {
			now = now.Add(time.Second)
			in.Next(rest[:n])
			rest = rest[n:]
			return in.Partial(now)
		}
		began := read(100)
		if began.Began != now || began.Moved != now || began.Memory > 1000 || in.Needs() != 0 {
			t.Errorf("at first: %+v, and it needs %d", began, in.Needs())
		}
		if got := read(100); got.Moved != began.Moved {
			t.Error("a trickle counts as a move")
		}
		if got := read(long); got.Moved != now || got.Began != began.Began || in.Needs() != 4*long {
			t.Errorf("once it is long: %+v, and it needs %d", got, in.Needs())
		}
		in.Grant(in.Needs())
		if got := read(100); got.Memory != 4*long || in.Needs() != 0 {
			t.Errorf("after the grant: %+v, and it needs %d", got, in.Needs())
		}
		if got := read(len(rest)); got != (Partial{}) {
			t.Errorf("at the end: %+v", got)
		}
	}
}

// slowOutbox returns an outbox whose every write waits for its result.
func slowOutbox() (o *Outbox, results chan error, written *[]byte) {
	results = make(chan error)
	written = new([]byte)
	return &Outbox{Changed: func(error) {}, Write: func(b []byte) error {
		err := <-results
		*written = append(*written, b...)
		return err
	}}, results, written
}

func TestAnOutboxHasOneWriterAndSaysWhenItWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o, results, written := slowOutbox()
		o.Add([]byte("one"), nil)
		o.Flush()
		o.Lend([]byte("t"), []byte("w"), []byte("o"), func() {})
		o.Flush()
		if got := o.State(); got.Backlog != 14 || got.Blocked.IsZero() {
			t.Errorf("while it waits: %+v", got)
		}
		close(results)
		synctest.Wait()
		if want := wire.AppendRecord(wire.AppendRecord(nil, []byte("one")), []byte("two")); !slices.Equal(*written, want) {
			t.Errorf("it wrote %q", *written)
		}
		if got := o.State(); got != (State{Written: 14, Waited: 14}) {
			t.Errorf("at the end: %+v", got)
		}
	})
}

func TestAnOutboxThatHasFailedHoldsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o, results, _ := slowOutbox()
		freed := 0
		lend := func() int { return o.Lend(nil, []byte("body"), nil, func() { freed++ }) }
		lend()
		o.Flush()
		results <- errors.New("reset")
		synctest.Wait()
		if backlog := o.Add([]byte("late"), nil) + lend(); backlog != 0 || freed != 2 || o.State().Memory != 0 {
			t.Errorf("%d of 2 loans are freed, and the state is %+v", freed, o.State())
		}
	})
}

func TestWhoeverSawABacklogIsToldOfItsEnd(t *testing.T) {
	for looks := range 2 {
		told := 0
		o := Outbox{Try: func(b []byte, _ bool) (int, error) { return len(b), nil }, Changed: func(error) { told++ }}
		o.Add([]byte("one"), nil)
		for range looks {
			o.State()
		}
		o.Flush()
		if told != looks {
			t.Errorf("after %d looks, it told of %d changes", looks, told)
		}
	}
}
