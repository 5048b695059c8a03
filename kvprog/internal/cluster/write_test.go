package cluster

import (
	"bytes"
	"encoding/binary"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hapax-rpc/hapax/internal/testenv"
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

func TestLongLargeCommandsAndResultsAreForwarded(t *testing.T) {
	testenv.Long(t)
	_, follower, _ := three(t, steady).roles()
	large := strings.Repeat("v", kvprog.KV_MAX_VALUE-1)
	follower.put("k", large)
	follower.put("other", large+"!")
	var callers sync.WaitGroup
	for range fullResultBytes/len(large) + 24 { // each gets the whole value, and adds nothing
		callers.Go(func() {
			var r machine.Result
			if err := follower.Commit(t.Context(), write(kvprog.KV_OP_APPEND, "k", ""), &r); err != nil || string(r.Value) != large {
				t.Errorf("got %d bytes, %v", len(r.Value), err)
			}
		})
	}
	callers.Wait()
	follower.has("other", large+"!")
}

func envelope(format uint32) []byte {
	b := must(xdr.Append(nil, &machine.Envelope{Format: machine.FORMAT, Command: *write(kvprog.KV_OP_PUT, "k", "v")}))
	b[3] = byte(format)
	return b
}

func TestNothingIsProposedThatAMemberCouldNotApply(t *testing.T) {
	r := three(t, steady)
	leader, follower, _ := r.roles()
	unknownOp := write(99, "k", "v")
	for _, h := range []*host{leader, follower} {
		if err := h.Commit(r.ctx, unknownOp, new(machine.Result)); !errors.Is(err, store.ErrUnavailable) {
			t.Errorf("an unknown op got %v", err)
		}
	}
	f := forwarder{node: follower.Node}
	defer f.hangUp()
	for what, commands := range map[string][]byte{
		"an unknown op":  must(xdr.Append(envelope(1), &machine.Envelope{Format: 1, Command: *unknownOp})),
		"a newer format": envelope(machine.NewestFormat + 1),
		"a notice":       must(xdr.Append(bytes.Clone(noticeMark), &Notice{Kind: AGREE, Format: 9})),
	} {
		if got := f.forward(r.ctx, follower.leadership.Load(), commands); got.Outcome != DECLINED {
			t.Errorf("%s got %v", what, got.Outcome)
		}
	}
	foreign := Proposal{Cluster: newToken(), Ticket: f.ticket, Commands: envelope(1)}
	if got := must(NewPeerV1Client(f.client).PeerPropose(r.ctx, foreign)); got.Outcome != DECLINED {
		t.Errorf("another cluster's command got %v", got.Outcome)
	}
	follower.has("k", "")
	if got := f.forward(r.ctx, follower.leadership.Load(), envelope(1)); got.Outcome != COMMITTED {
		t.Errorf("a sound command got %v", got.Outcome)
	}
	// A node that finds one in the log stops, rather than go on without it.
	if got := leader.propose(r.ctx, envelope(machine.NewestFormat+1)); got.Outcome != IN_DOUBT {
		t.Errorf("got %v", got.Outcome)
	}
	leader.stopsWith("use a newer hapax")
}

func numbered(clerk uint64, key, value string) *machine.Command {
	c := write(kvprog.KV_OP_APPEND, key, value)
	c.Kind = machine.NUMBERED_WRITE
	c.Client = machine.ClerkID(clerk)
	c.Seq = 1
	c.Limits.Clerks = 1000
	c.Limits.ReplyBytes = 1 << 30
	return c
}

func TestCopiesWaitAndNewWritesAreRefused(t *testing.T) {
	r := three(t, steady)
	leader, follower, other := r.roles()
	r.await("the format", func() bool { return leader.Format() == machine.NewestFormat })
	before := leader.Stats().Raft.LastIndex
	leader.links[follower].Hold(true, true)
	leader.links[other].Hold(true, true)
	original := must(leader.unfinished.enter(numbered(1, "k", "x"), leader.writes.join))
	r.await("the entry", func() bool { return leader.Stats().Raft.LastIndex > before })

	leader.writes.mu.Lock()
	leader.writes.trip = maxQueueTime // so that it fills before the leader's lease runs out
	leader.writes.mu.Unlock()
	large := strings.Repeat("v", fullCommandBytes)
	for clerk := range uint64(minQueued) {
		must(leader.unfinished.enter(numbered(2+clerk, "large", large), leader.writes.join))
	}
	if _, err := leader.unfinished.enter(numbered(1, "k", "y"), leader.writes.join); err != errOverloaded {
		t.Errorf("another write under the same number got %v", err)
	}
	local := must(leader.unfinished.enter(numbered(1, "k", "x"), leader.writes.join))
	forwarded := make(chan machine.Result)
	go func() { forwarded <- follower.commit(numbered(1, "k", "x")) }()
	sleep(r.ctx, 200*time.Millisecond) // for the forwarded copy to be logged, if it would be
	if logged := leader.Stats().Raft.LastIndex - before; logged != 1 {
		t.Errorf("the write and its copies took %d entries", logged)
	}

	leader.isolate(false)
	first := must(original.wait(r.ctx))
	for _, copied := range []machine.Result{must(local.wait(r.ctx)), <-forwarded} {
		if copied.Number != first.Number || copied.Status != first.Status || copied.Origin == machine.FRESH {
			t.Errorf("the write got %+v, and a copy %+v", first, copied)
		}
	}
	follower.has("k", "x")
}

func TestCopyIsNeverToldThatNothingRan(t *testing.T) {
	var u unfinishedWrites
	b := newBatch(time.Time{})
	join := func(add func(*batch)) error { add(b); return nil }
	original, copied := must(u.enter(numbered(1, "k", "x"), join)), must(u.enter(numbered(1, "k", "x"), join))
	b.err = errNoLeader
	close(b.done)
	if _, err := original.wait(t.Context()); !errors.Is(err, store.ErrUnavailable) {
		t.Errorf("the write got %v", err)
	}
	if _, err := copied.wait(t.Context()); err != errInDoubt {
		t.Errorf("its copy got %v", err)
	}
}

// A copy may come over UDP where the write came over TCP, or the other way round.
func TestCopyIsJudgedByItsOwnLimitOnAReply(t *testing.T) {
	value := make([]byte, 1000)
	size := uint64(machine.ReplySize(len(value)))
	fits := machine.Result{Status: int32(kvprog.KV_OK), Value: value}
	tooLarge := machine.Result{Status: int32(machine.NoRoom), Number: size}
	resultOf := func(first machine.Result, limit uint64) (machine.Result, error) {
		b := newBatch(time.Time{})
		b.results = []machine.Result{first}
		close(b.done)
		return claim{batch: b, isCopy: true, room: limit}.wait(t.Context())
	}
	if _, err := resultOf(tooLarge, size); err != errMoreRoom {
		t.Errorf("a copy that could run got %v", err)
	}
	for _, first := range []machine.Result{fits, tooLarge} {
		if r, err := resultOf(first, size-1); err != nil || r.Status != tooLarge.Status || r.Number != size {
			t.Errorf("a copy whose reply cannot hold the value got status %d, %v", r.Status, err)
		}
	}
}

func TestQueueHasALimitInBytes(t *testing.T) {
	q := newQueue(t.Context(), time.Minute)
	large := write(kvprog.KV_OP_PUT, "k", strings.Repeat("v", kvprog.KV_MAX_VALUE))
	add := func(b *batch) { b.add(large) }
	for range maxQueuedBytes / kvprog.KV_MAX_VALUE {
		check(q.join(add))
	}
	if err := q.join(add); !errors.Is(err, store.ErrUnavailable) {
		t.Errorf("got %v", err)
	}
}

func TestSlowQueueRefusesEarly(t *testing.T) {
	q := newQueue(t.Context(), time.Minute)
	for range 20 {
		b := newBatch(time.Time{})
		b.add(nil)
		q.finish(b, maxQueueTime)
	}
	full := write(kvprog.KV_OP_PUT, "k", strings.Repeat("v", fullCommandBytes))
	for waiting := range minQueued + 1 {
		err := q.join(func(b *batch) { b.add(full) })
		if refused := err == errOverloaded; refused != (waiting == minQueued) {
			t.Errorf("behind %d batches a write got %v", waiting, err)
		}
	}
}

func FuzzEachCommand(f *testing.F) {
	f.Add(append(envelope(machine.FORMAT), envelope(machine.FORMAT)...))
	f.Fuzz(func(t *testing.T, envelopes []byte) {
		var again []byte
		err := eachCommand(envelopes, func(c *machine.Command) (err error) {
			format := binary.BigEndian.Uint32(envelopes[len(again):])
			again, err = xdr.Append(again, &machine.Envelope{Format: format, Command: *c})
			return err
		})
		if err == nil && len(again) != len(envelopes) {
			t.Errorf("%d bytes gave commands of %d", len(envelopes), len(again))
		}
	})
}
