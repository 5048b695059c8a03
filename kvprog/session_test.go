package kvprog_test

import (
	"context"
	"errors"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/hapax-rpc/hapax/internal/testenv"
	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/kvprog/kvserver"
	"github.com/hapax-rpc/hapax/oncrpc"
)

func TestSessionOpensAtTheFirstWriteAndCloses(t *testing.T) {
	r := newRig(t, kvserver.Config{})
	c := dial(t, kvprog.Dialer{}, "tcp", r.node().address)
	for i, step := range []func(){
		func() { wantValue(t, c, "") },
		func() { mustAppend(t, c, "a"); mustAppend(t, c, "b") },
		func() { check(t, c.Close()) },
	} {
		step()
		if r.counter("sessions") != uint64(i%2) {
			t.Errorf("%d sessions after step %d", r.counter("sessions"), i)
		}
	}
}

// putImpatiently gives up on a write that cannot have had a session.
func putImpatiently(t *testing.T, c *kvprog.Client) error {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Millisecond)
	defer cancel()
	_, err := c.Put(ctx, "k", nil)
	if !errors.Is(err, context.DeadlineExceeded) || errors.Is(err, kvprog.ErrUnknownOutcome) {
		t.Fatalf("Put returned %v", err)
	}
	return err
}

func TestWritesThatGiveUpShareOneOpening(t *testing.T) {
	for _, writeAgain := range []bool{true, false} {
		r := newRig(t, kvserver.Config{})
		n := r.node()
		c := dial(t, kvprog.Dialer{}, "tcp", n.address)
		n.stalled.Lock()
		for i := 0; i < 10 || r.sessionCalls(kvprog.KV_SESSION_OPEN) == 0; i++ {
			putImpatiently(t, c)
		}
		n.stalled.Unlock()
		if writeAgain {
			mustAppend(t, c, "a")
		}
		began := time.Now()
		c.Close()
		if opened := r.sessionCalls(kvprog.KV_SESSION_OPEN); opened != 1 {
			t.Errorf("the client asked for %d sessions", opened)
		}
		if gaveUp := time.Since(began) >= time.Second; !gaveUp && r.sessionCalls(kvprog.KV_SESSION_CLOSE) != 1 {
			t.Error("Close left the session behind")
		}
	}
}

func TestWriteThatGivesUpLearnsWhyThereIsNoSession(t *testing.T) {
	address := newRig(t, kvserver.Config{MaxSessions: 1}).node().address
	mustAppend(t, dial(t, kvprog.Dialer{}, "tcp", address), "a")
	c := dial(t, kvprog.Dialer{}, "tcp", address)
	eventually(t, "the error names the refusal", func() bool { return errors.Is(putImpatiently(t, c), kvprog.KV_UNAVAILABLE) })
}

func TestWriteThatIsAlreadyCancelledOpensNoSession(t *testing.T) {
	r := newRig(t, kvserver.Config{})
	c := dial(t, kvprog.Dialer{}, "tcp", r.node().address)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := c.Put(ctx, "k", nil)
	c.Close()
	if opened := r.sessionCalls(kvprog.KV_SESSION_OPEN); opened != 0 || !errors.Is(err, context.Canceled) {
		t.Errorf("Put returned %v, and asked for %d sessions", err, opened)
	}
}

func TestCloseEndsAWriteThatWaitsForASession(t *testing.T) {
	r := newRig(t, kvserver.Config{MaxSessions: 1})
	n := r.node()
	mustAppend(t, dial(t, kvprog.Dialer{}, "tcp", n.address), "a")
	for range 8 { // Close may find the opening in a pause or in a call
		c := dial(t, kvprog.Dialer{}, "tcp", n.address)
		ended := make(chan error)
		go func() {
			_, err := c.Put(t.Context(), "k", nil)
			ended <- err
		}()
		eventually(t, "the opening is refused twice", func() bool { return c.Stats().Retries > 1 })
		c.Close()
		if err := <-ended; !errors.Is(err, net.ErrClosed) {
			t.Fatalf("Put returned %v", err)
		}
	}
}

// loseSessionDuringClose has the next write get KV_BADSESSION while c is closing. The
// test ends only after Close has given up, which takes a second.
func loseSessionDuringClose(n *node, c *kvprog.Client) {
	closed := make(chan struct{})
	closeClient := sync.OnceFunc(func() {
		c.Close()
		close(closed)
	})
	n.rig.t.Cleanup(closeClient)
	n.rig.inject(after(func() {
		n.silent.Store(true) // keeps Close waiting, and so the connection open
		go closeClient()
		for n.rig.sessionCalls(kvprog.KV_SESSION_CLOSE) == 0 {
			select {
			case <-closed:
				return
			case <-time.After(time.Millisecond):
			}
		}
	}, refuse(kvprog.KV_BADSESSION)))
}

// Nobody would close that session.
func TestClosingClientOpensNoSession(t *testing.T) {
	t.Parallel()
	r := newRig(t, kvserver.Config{})
	n := r.node()
	c := dial(t, kvprog.Dialer{Slots: 1}, "tcp", n.address)
	abandon(t, r, c, "a", loseCall) // so that the next write begins with KV_OP_NONE
	loseSessionDuringClose(n, c)
	_, err := c.Put(patient(t), "k", nil)
	if opened := r.sessionCalls(kvprog.KV_SESSION_OPEN); opened != 1 || !errors.Is(err, net.ErrClosed) {
		t.Errorf("Put returned %v, and the client asked for %d sessions", err, opened)
	}
}

func TestAStreamKeepsTheTimer(t *testing.T) {
	t.Parallel()
	r := newRig(t, kvserver.Config{})
	c, err := kvprog.NewClient("tcp", r.node().address)
	check(t, err)
	defer c.Close()
	r.inject(loseReply)
	mustAppend(t, c, "a")
	wantValue(t, c, "a")
}

func TestAbandonedSlotIsWonBack(t *testing.T) {
	for want, f := range map[string]fault{"b": loseCall, "ab": loseReply} {
		r := newRig(t, kvserver.Config{})
		c := dial(t, kvprog.Dialer{}, "tcp", r.node().address)
		abandon(t, r, c, "a", f)
		mustAppend(t, c, "b")
		wantValue(t, c, want)
		w := r.writes()
		if len(w) != 3 || w[1].op != kvprog.KV_OP_NONE || w[1].number != w[0].number || w[2].number.seq != 2 {
			t.Errorf("want the write, NONE under its number, and the next write: %+v", w)
		}
	}
}

func TestLostSessionIsReplaced(t *testing.T) {
	r := newRig(t, kvserver.Config{})
	c := dial(t, kvprog.Dialer{}, "tcp", r.node().address)
	mustAppend(t, c, "a")
	r.newStore(kvserver.Config{})
	mustAppend(t, c, "b")
	wantValue(t, c, "b")

	abandon(t, r, c, "c", loseCall)
	r.newStore(kvserver.Config{})
	mustAppend(t, c, "d")
	wantValue(t, c, "d")
}

func TestRefusalThatMayHideARunIsAnUnknownOutcome(t *testing.T) {
	const lease = 100 * time.Millisecond
	gone := refuse(kvprog.KV_BADSESSION)
	for name, test := range map[string]struct {
		dialer kvprog.Dialer
		lease  time.Duration
		faults []fault
	}{
		"after a retransmission": {eager(""), 0, []fault{loseCall, gone, gone, gone, gone, gone, gone, gone, gone}},
		"after a retry":          {kvprog.Dialer{}, 0, []fault{refuse(kvprog.KV_UNKNOWN), gone}},
		"after half a lease":     {kvprog.Dialer{}, lease, []fault{after(func() { time.Sleep(lease / 2) }, gone)}},
		"stale":                  {kvprog.Dialer{}, 0, []fault{refuse(kvprog.KV_STALE)}},
		"misordered":             {kvprog.Dialer{}, 0, []fault{refuse(kvprog.KV_MISORDERED)}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, kvserver.Config{Lease: test.lease})
			c := dial(t, test.dialer, "udp", r.node().address)
			r.inject(test.faults...)
			if _, err := c.Append(patient(t), "k", []byte("a")); !errors.Is(err, kvprog.ErrUnknownOutcome) {
				t.Fatalf("Append returned %v", err)
			}
			for _, w := range r.writes() {
				if first := r.writes()[0]; w.number != first.number {
					t.Errorf("one write went out as %+v and as %+v", first.number, w.number)
				}
			}
		})
	}
}

func TestBadSessionAfterCloseIsAnUnknownOutcome(t *testing.T) {
	t.Parallel()
	r := newRig(t, kvserver.Config{})
	n := r.node()
	c := dial(t, kvprog.Dialer{}, "tcp", n.address)
	loseSessionDuringClose(n, c)
	if _, err := c.Put(patient(t), "k", nil); !errors.Is(err, kvprog.ErrUnknownOutcome) {
		t.Errorf("Put returned %v", err)
	}
}

func TestIdleClientRenewsItsLease(t *testing.T) {
	r := newRig(t, kvserver.Config{Lease: 60 * time.Millisecond})
	c := dial(t, kvprog.Dialer{}, "tcp", r.node().address)
	// On a stalled machine the lease may still lapse, and a write opens another.
	eventually(t, "one session outlives two leases", func() bool {
		c.Put(patient(t), "k", nil)
		time.Sleep(200 * time.Millisecond)
		return r.counter("sessions") == 1 && r.sessionCalls(kvprog.KV_SESSION_RENEW) > 0
	})
}

func TestIdleClientFreesLargeReplies(t *testing.T) {
	r := newRig(t, kvserver.Config{Lease: 900 * time.Millisecond})
	c := dial(t, kvprog.Dialer{}, "tcp", r.node().address)
	large := string(make([]byte, 100_000))
	mustAppend(t, c, large)
	mustAppend(t, c, "a")
	eventually(t, "the reply is freed", func() bool { return r.counter("reply_bytes") == 0 })
	mustAppend(t, c, "b")
	wantValue(t, c, large+"ab")
}

func TestFailoverKeepsTheNumber(t *testing.T) {
	for _, scheme := range schemes[:2] {
		for name, fail := range map[string]func(*node) fault{
			"paused":    func(n *node) fault { return after(func() { n.silent.Store(true) }, loseReply) },
			"no quorum": func(*node) fault { return refuse(kvprog.KV_UNAVAILABLE) },
			"dead": func(n *node) fault {
				return func(_ *oncrpc.Call, run func() error) error {
					run()
					go n.Close()
					return oncrpc.ErrDrop
				}
			},
		} {
			t.Run(string(scheme)+"/"+name, func(t *testing.T) {
				r := newRig(t, kvserver.Config{})
				first, last := r.node(), r.node()
				c := dial(t, kvprog.Dialer{Scheme: scheme, Failover: 200 * time.Millisecond}, "tcp", first.address, testenv.LastingAddress(t), last.address)
				r.inject(fail(first))
				mustAppend(t, c, "a")
				w := r.writes()
				if len(w) < 2 || w[0].number != w[len(w)-1].number {
					t.Errorf("writes %+v", w)
				}
				wantValue(t, c, "a")
				if c.Stats().Failovers == 0 {
					t.Errorf("Stats = %+v", c.Stats())
				}
			})
		}
	}
}

func TestSlowNodeStillCounts(t *testing.T) {
	r := newRig(t, kvserver.Config{})
	slow, silent := r.node(), r.node()
	silent.silent.Store(true)
	c := dial(t, kvprog.Dialer{Scheme: kvprog.SchemeClerk, Failover: time.Millisecond}, "tcp", slow.address, silent.address)
	r.inject(func(_ *oncrpc.Call, run func() error) error {
		time.Sleep(100 * time.Millisecond)
		return run()
	})
	mustAppend(t, c, "a")
	if w := r.writes(); len(w) > 2 {
		t.Errorf("a node that had the write was sent it again: %+v", w)
	}
}
