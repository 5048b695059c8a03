package oncrpc_test

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hapax-rpc/hapax/internal/wire"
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
			if synctest.Wait(); len(r.entered) != taken+1 || r.Stats().Calls != 0 {
				t.Fatalf("%d replies were made and %d taken; %+v", len(r.entered), taken, r.Stats())
			}
			p.expect(1)
		}
	})
}

func TestReservationsAreBoundedOverAllConnections(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, &oncrpc.Server{Quick: true, MaxBuffered: 32 << 20})
		dial := r.listenOnPipes()
		var peers []*peer
		for range 6 {
			peers = append(peers, askFor(dial(), 1, 1<<20))
		}
		if len(r.entered) != 4 {
			t.Errorf("%d calls have room", len(r.entered))
		}
		r.open()
		for _, p := range peers {
			p.expect(1)
		}
	})
}

func TestTooManyWaitingCallsAreRefusedAndNoReaderIsClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, &oncrpc.Server{Quick: true, MaxBuffered: 4 << 20})
		dial := r.listenOnPipes()
		var peers []*peer
		for range 10 {
			peers = append(peers, askFor(dial(), 40, 100))
		}
		r.open()
		refused := 0
		for i, p := range peers {
			before := refused
			for range 40 {
				if reply, _ := wire.ParseReply(p.receive()); !reply.OK() {
					refused++
				}
			}
			if refused-before > 37 {
				t.Errorf("connection %d had %d calls refused", i, refused-before)
			}
		}
		if refused == 0 {
			t.Error("every call could wait")
		}
	})
}

func TestStalledClientsHoldNoReservation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, &oncrpc.Server{MaxBuffered: 8 << 20})
		dial := r.listenOnPipes()
		for range 8 {
			askFor(dial(), 50, 300<<10)
		}
		r.open()
		synctest.Wait()
		began := time.Now()
		if askFor(dial(), 1, 1<<20).expect(1); time.Since(began) > 0 {
			t.Error("a client that reads had to wait")
		}
		time.Sleep(2 * time.Second)
		if open := r.Stats().Conns; open > 6 {
			t.Errorf("%d connections are still open", open)
		}
	})
}
