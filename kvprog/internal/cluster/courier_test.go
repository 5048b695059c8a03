package cluster

import (
	"errors"
	"strings"
	"sync"
	"testing"

	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/kvprog/internal/machine"
	"github.com/hapax-rpc/hapax/kvprog/internal/store"
	"github.com/hapax-rpc/hapax/xdr"
)

// The RPC client sends the proposal again over a new connection.
func TestForwardedWriteWhoseAnswerIsLostRunsOnce(t *testing.T) {
	leader, follower, _ := three(t, steady).roles()
	follower.put("k", "")
	follower.links[leader].Hold(false, true)
	outcome := make(chan error)
	go func() {
		outcome <- follower.Commit(t.Context(), write(kvprog.KV_OP_APPEND, "k", "x"), new(machine.Result))
	}()
	leader.rig.await("the append", func() bool { return leader.get("k") != "" })
	follower.links[leader].Reset()
	if err := <-outcome; err == nil || errors.Is(err, store.ErrUnavailable) {
		t.Errorf("got %v, want an unknown outcome", err)
	}
	follower.has("k", "x")
}

func TestLeaderThatIsCutOffServesNothing(t *testing.T) {
	r := three(t)
	leader, follower, _ := r.roles()
	leader.put("k", "old")
	// Its lease is long, so that it still believes it leads after the others have moved on.
	leader.stop()
	steady(&leader.setup)
	leader.start()
	r.await("the lead to come back", func() bool {
		if now, _, _ := r.roles(); now != leader {
			handOver(r.ctx, now.seat.Load(), survey{now.config.locate(r.ctx, leader.self)})
		}
		return leader.Term() != 0
	})
	leader.has("k", "old")
	leader.isolate(true)
	follower.put("k", "new")

	got := make(chan string)
	go func() { value, _ := leader.tryGet("k"); got <- value }()
	follower.put("other", "")
	leader.isolate(false)
	if value := <-got; value == "old" {
		t.Error("the deposed leader served a stale value")
	}
	leader.has("k", "new")
}

func TestFollowerReadsWhatTheLeaderHasAcknowledged(t *testing.T) {
	leader, follower, _ := three(t, steady).roles()
	leader.links[follower].Hold(true, true)
	leader.put("k", "new")
	got, before := make(chan string), leader.Stats().Raft.CommitIndex
	go func() { value, _ := follower.tryGet("k"); got <- value }()
	leader.rig.await("the barrier", func() bool { return leader.Stats().Raft.CommitIndex > before })
	sleep(t.Context(), 5*commitTimeout) // for a read that does not wait to go wrong
	leader.links[follower].Hold(false, false)
	if value := <-got; value != "new" {
		t.Errorf("got %q", value)
	}
}

func TestMinorityRefuses(t *testing.T) {
	r := three(t)
	leader, _, _ := r.roles()
	for _, h := range r.hosts {
		h.isolate(true)
	}
	for _, h := range r.hosts {
		r.await("the node to notice", func() bool { return !h.Stats().Raft.HasLeader })
		if err := h.Commit(r.ctx, write(kvprog.KV_OP_PUT, "k", "refused"), new(machine.Result)); !errors.Is(err, store.ErrUnavailable) {
			t.Errorf("a write got %v", err)
		}
		if _, err := h.tryGet("k"); !errors.Is(err, store.ErrUnavailable) {
			t.Errorf("a read got %v", err)
		}
	}
	for _, h := range r.hosts {
		h.isolate(false)
	}
	leader.has("k", "")
}

func TestLargeCommandsAndResultsAreForwarded(t *testing.T) {
	_, follower, _ := three(t, steady).roles()
	large := strings.Repeat("v", kvprog.KV_MAX_VALUE-1)
	follower.put("k", large)
	c := write(kvprog.KV_OP_APPEND, "k", "!")
	c.Kind, c.Client, c.Seq, c.Limits.Clerks, c.Limits.ReplyBytes = machine.NUMBERED_WRITE, machine.ClerkID(1), 1, 1, 1<<30
	var callers sync.WaitGroup
	for range fullResultBytes/len(large) + 24 { // each copy gets the stored reply
		callers.Go(func() {
			var r machine.Result
			if err := follower.Commit(t.Context(), c, &r); err != nil || string(r.Value) != large {
				t.Errorf("got %d bytes, %v", len(r.Value), err)
			}
		})
	}
	callers.Wait()
	follower.has("k", large+"!")
}

func envelope(format uint32) []byte {
	b := must(xdr.Append(nil, &machine.Envelope{Format: machine.FORMAT, Command: *write(kvprog.KV_OP_PUT, "k", "v")}))
	b[3] = byte(format)
	return b
}

func TestNewerCommand(t *testing.T) {
	r := three(t, steady)
	leader, follower, _ := r.roles()
	c := courier{node: follower.Node}
	defer c.hangUp()
	for format, want := range map[uint32]Fate{machine.FORMAT: COMMITTED, machine.FORMAT + 1: DECLINED} {
		if got := c.forward(r.ctx, follower.reign.Load(), envelope(format)); got.Fate != want {
			t.Errorf("a follower's command of format %d: got %v, want %v", format, got.Fate, want)
		}
	}
	// A node that finds one in the log stops, rather than go on without it.
	if got := leader.propose(r.ctx, envelope(machine.FORMAT+1)); got.Fate != IN_DOUBT {
		t.Errorf("got %v", got.Fate)
	}
	leader.stopsWith("use a newer hapax")
}

func FuzzEachCommand(f *testing.F) {
	f.Add(append(envelope(machine.FORMAT), envelope(machine.FORMAT)...))
	f.Fuzz(func(t *testing.T, envelopes []byte) {
		var again []byte
		err := eachCommand(envelopes, func(c *machine.Command) (err error) {
			again, err = xdr.Append(again, &machine.Envelope{Format: machine.FORMAT, Command: *c})
			return err
		})
		if err == nil && len(again) != len(envelopes) {
			t.Errorf("%d bytes gave commands of %d", len(envelopes), len(again))
		}
	})
}
