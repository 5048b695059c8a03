package cluster

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/hashicorp/raft"

	"github.com/hapax-rpc/hapax/internal/testenv"
)

// depose has the others elect a leader and overwrite k, unknown to a leader that is cut off.
func depose(follower, other *host) {
	follower.rig.await("both logs to be level", func() bool { return follower.Stats().Raft.LastIndex == other.Stats().Raft.LastIndex })
	follower.takeOver()
	follower.put("k", "new")
}

// settled returns a cluster whose leader has nothing more to log.
func settled(t *testing.T, adjust ...func(*Config)) (leader, follower, other *host) {
	r := three(t, append(adjust, steady)...)
	leader, follower, other = r.roles()
	r.await("the format", func() bool { return leader.Format() > 1 })
	leader.put("k", "old")
	for _, h := range r.hosts {
		h.has("k", "old")
	}
	return leader, follower, other
}

// mayRead begins a read at a node that takes itself for the leader.
func (h *host) mayRead(patience time.Duration) <-chan bool {
	allowed := make(chan bool, 1)
	go func() {
		ctx, cancel := context.WithTimeout(h.rig.ctx, patience)
		defer cancel()
		allowed <- h.readIndex(ctx).Outcome == COMMITTED
	}()
	return allowed
}

func TestReadsAddNothingToTheLog(t *testing.T) {
	leader, follower, _ := settled(t)
	before := leader.Stats()
	for range 20 {
		leader.has("k", "old")
		follower.has("k", "old")
	}
	if after := leader.Stats(); after.Raft.LastIndex != before.Raft.LastIndex {
		t.Errorf("the log grew from %d to %d", before.Raft.LastIndex, after.Raft.LastIndex)
	}
}

func TestLeaderThatIsCutOffServesNothing(t *testing.T) {
	leader, follower, other := settled(t)
	leader.isolate(true)
	depose(follower, other)
	got := make(chan string)
	go func() { value, _ := leader.tryGet("k"); got <- value }()
	follower.put("other", "")
	leader.isolate(false)
	if value := <-got; value == "old" {
		t.Error("the deposed leader served a stale value")
	}
	leader.has("k", "new")
}

func TestAnswerToAnOldHeartbeatConfirmsNoLaterRead(t *testing.T) {
	leader, follower, other := settled(t)
	for _, link := range leader.links {
		link.Hold(false, true)
	}
	early := leader.mayRead(2 * time.Second)
	sleep(t.Context(), 100*time.Millisecond) // for its heartbeats to be answered
	leader.isolate(true)
	depose(follower, other)

	late := leader.mayRead(300 * time.Millisecond)
	sleep(t.Context(), 50*time.Millisecond)
	for _, link := range leader.links {
		link.Hold(true, false)
	}
	if <-late {
		t.Error("the deposed leader may serve a read that came after its successor's write")
	}
	t.Log("the held answers confirmed the earlier read:", <-early)
}

func TestMemberWithNoVoteConfirmsNoRead(t *testing.T) {
	leader, _, _ := settled(t)
	for _, name := range []string{"d", "e"} { // with the leader, they would be three of five
		h := leader.rig.grow(name, testenv.LastingAddress(t), nil)
		check(leader.raft.Load().DemoteVoter(h.self.id(), 0, 0).Error())
	}
	leader.has("k", "old")
	leader.isolate(true)
	if <-leader.mayRead(300 * time.Millisecond) {
		t.Error("a leader that hears only from members with no vote may serve a read")
	}
}

func TestFollowerReadsWhatTheLeaderHasAcknowledged(t *testing.T) {
	leader, follower, _ := settled(t)
	leader.links[follower].Hold(true, true)
	leader.put("k", "new")
	got := make(chan string)
	go func() { value, _ := follower.tryGet("k"); got <- value }()
	sleep(t.Context(), 200*time.Millisecond) // for a read that does not wait to go wrong
	leader.links[follower].Hold(false, false)
	if value := <-got; value != "new" {
		t.Errorf("got %q", value)
	}
}

// The follower has the entry, and the leader can send it nothing more.
func TestFollowerReadDoesNotWaitToHearOfACommit(t *testing.T) {
	leader, follower, _ := settled(t)
	commitUnheard(leader, follower)
	leader.rig.await("the read", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
		defer cancel()
		return follower.catchUp(ctx) == nil
	})
	follower.has("k", "new")
}

// The new leader has an acknowledged write, and does not know that it is committed. The
// only other voter answers its heartbeats, but cannot save the entries of its term.
func TestNewLeaderServesNoReadBeforeItHasCommitted(t *testing.T) {
	var stalled atomic.Pointer[func(node string) bool]
	stalled.Store(new(func(string) bool { return false }))
	defer stalled.Store(stalled.Load())
	leader, follower, other := settled(t, func(c *Config) {
		c.fs = errorfs.Wrap(vfs.Default, errorfs.InjectorFunc(func(op errorfs.Op) error {
			for op.Kind == errorfs.OpFileWrite && strings.Contains(op.Path, "entries") && (*stalled.Load())(c.Name) {
				time.Sleep(time.Millisecond)
			}
			return nil
		}))
	})
	commitUnheard(leader, follower)
	leader.isolate(true)
	stalled.Store(new(func(node string) bool {
		vote, _ := other.raft.Load().log.Get([]byte("LastVoteCand"))
		return node == other.setup.Name && string(vote) == string(follower.self.target())
	}))
	follower.takeOver()
	if <-follower.mayRead(300 * time.Millisecond) {
		t.Error("the new leader may serve a read that lacks an acknowledged write")
	}
}

// commitUnheard overwrites k. The follower gets the entry, and nothing after it.
func commitUnheard(leader, follower *host) {
	leader.links[follower].Hold(true, true)
	leader.put("k", "new")
	s := leader.raft.Load()
	request := appendRequest(leader.self, leader.Term())
	request.PrevLogEntry = follower.Stats().Raft.LastIndex
	request.PrevLogTerm = leader.Term()
	check(s.log.Scan(request.PrevLogEntry, func(e *raft.Log) error {
		request.Entries = append(request.Entries, e)
		return nil
	}))
	follower.ask(request, nil)
	if follower.fsm.applied() == leader.fsm.applied() {
		leader.rig.Fatal("the follower has heard of the commit")
	}
}
