package oncrpc_test

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hapax-rpc/hapax/oncrpc"
)

// askFor sends n calls that each reserve size bytes, without waiting for them to be read.
func askFor(p *peer, n int, size uint32) *peer {
	go p.Write(records(slices.Repeat([][]byte{message(1, procReserve, word(size))}, n)...))
	synctest.Wait()
	return p
}

func TestReserveMakesNoMoreThanTheClientTakes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, &oncrpc.Server{Quick: true})
		p := askFor(r.listenOnPipes()(), 50, 1<<20)
		r.open()
		for taken := range 50 {
			synctest.Wait()
			if len(r.entered) != taken+1 {
				t.Fatalf("%d replies were made and %d taken; %+v", len(r.entered), taken, r.Stats())
			}
			p.expect(1)
		}
	})
}

func TestReserveGoesByBytes(t *testing.T) {
	for size, want := range map[uint32]int{1 << 20: 30, 32 << 10: 100} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, &oncrpc.Server{Quick: true, MaxBuffered: 32 << 20})
			dial := r.listenOnPipes()
			var replies []chan error
			for range 100 {
				p := askFor(dial(), 1, size)
				replies = append(replies, inBackground(func() error { _, err := p.next(); return err }))
			}
			if len(r.entered) != want {
				t.Errorf("%d calls have room for %d bytes, want %d", len(r.entered), size, want)
			}
			r.open()
			for _, reply := range replies {
				must(t, <-reply)
			}
		})
	}
}

func TestASecondReserveReplacesTheFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, &oncrpc.Server{})
		r.Handle(program, 3, oncrpc.HandlerFunc(func(_ context.Context, call *oncrpc.Call) error {
			for _, n := range []int{1 << 20, 2 << 20, 100 << 10} {
				if !call.Reserve(n) || r.Stats().Buffered != n {
					t.Errorf("after Reserve(%d) the server holds %d bytes", n, r.Stats().Buffered)
				}
			}
			return nil
		}))
		p := r.listenOnPipes()()
		p.send(messageTo(3, 1, procNull, nil))
		p.expect(1)
		synctest.Wait()
		if r.Stats() != (oncrpc.ServerStats{Conns: 1}) {
			t.Errorf("the server is left with %+v", r.Stats())
		}
	})
}

func TestCallsThatWaitForRoomAreNeitherRefusedNorLost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, &oncrpc.Server{Quick: true, MaxBuffered: 4 << 20})
		r.open()
		dial := r.listenOnPipes()
		var clients sync.WaitGroup
		for range 20 {
			p := askFor(dial(), 20, 512<<10)
			p.expect(1) // from here on it is known to read
			clients.Go(func() {
				for range 19 {
					time.Sleep(500 * time.Millisecond)
					p.expect(1)
				}
			})
		}
		for range 100 {
			time.Sleep(100 * time.Millisecond)
			synctest.Wait() // a reply that is being queued counts twice for a moment
			if held := r.Stats().Buffered; held > 6<<20 {
				t.Errorf("the server holds %d bytes", held)
			}
		}
		clients.Wait()
	})
}

func TestClientsThatNeverReadDelayOthersOnlyBriefly(t *testing.T) {
	for name, s := range map[string]*oncrpc.Server{"bytes": {MaxBuffered: 8 << 20}, "calls": {MaxCalls: 36}} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, s)
			dial := r.listenOnPipes()
			for range 7 {
				askFor(dial(), 50, 1<<20)
			}
			r.open()
			synctest.Wait()
			began := time.Now()
			askFor(dial(), 1, 1<<20).expect(1)
			if took := time.Since(began); took == 0 || took > 100*time.Millisecond {
				t.Errorf("with %s used up, a client that reads waited %v", name, took)
			}
		})
	}
}

func TestAClientThatHasReadDoesNotQueueBehindACrowdThatNeverDoes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, &oncrpc.Server{Quick: true, MaxBuffered: 4 << 20})
		r.open()
		dial := r.listenOnPipes()
		p := askFor(dial(), 1, 1<<20)
		p.expect(1)
		for range 20 {
			askFor(dial(), 1, 1<<20)
		}
		began := time.Now()
		askFor(p, 1, 1<<20).expect(1)
		if took := time.Since(began); took == 0 || took > 100*time.Millisecond {
			t.Errorf("it waited %v", took)
		}
	})
}

func TestAStalledClientIsLeftAloneWhileThereIsRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, &oncrpc.Server{})
		r.open()
		p := askFor(r.listenOnPipes()(), 5, 1<<20)
		time.Sleep(oncrpc.DefaultRecordTimeout - time.Second)
		for range 5 {
			p.expect(1)
		}
	})
}
