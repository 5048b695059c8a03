package cluster

// Nodes that apply the same log have the same state, unless a bug or a fault of
// memory has changed one. To see that, the leader now and then logs a notice, at
// which each node hashes its whole state. Each then asks the voters for theirs.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hapax-rpc/hapax/kvprog/internal/store"
)

const (
	defaultDigestInterval = time.Minute
	// digestRest is how many times as long as a digest took that the next waits, at least.
	digestRest = 100
	// The pause between a node's requests for the others' digests doubles up to the last.
	firstDigestPause = 50 * time.Millisecond
	lastDigestPause  = time.Minute
)

type digests struct {
	running sync.WaitGroup
	cancel  context.CancelFunc // of the latest; only the fsm's goroutine uses it

	asked      atomic.Uint64 // the index of the latest notice
	took       atomic.Int64  // nanoseconds; negative while one is being taken
	latest     atomic.Pointer[StateDigest]
	confirmed  atomic.Uint64 // the latest index at which a majority had this node's state
	mismatches atomic.Uint64
}

// scheduleDigests has a leader ask for digests, if anything has changed since the last.
func (n *Node) scheduleDigests(s *raftServer) {
	d := &n.digests
	interval := cmp.Or(n.config.digestInterval, defaultDigestInterval)
	for last := time.Now(); sleep(n.life, interval); {
		took := time.Duration(d.took.Load())
		if !s.leads() || n.Format() < noticeFormat || n.fsm.applied() == d.asked.Load() || took < 0 || time.Since(last) < digestRest*took {
			continue
		}
		last = time.Now()
		n.logNotice(n.life, Notice{Kind: DIGEST})
	}
}

// takeDigest hashes a state in the background, and gives up any earlier one.
func (n *Node) takeDigest(state *store.Snapshot) {
	d := &n.digests
	if d.cancel != nil {
		d.cancel()
	}
	var ctx context.Context
	ctx, d.cancel = context.WithCancel(n.life)
	own := StateDigest{Index: state.Marks.Applied}
	d.asked.Store(own.Index)
	d.took.Store(-1)
	d.running.Go(func() {
		began := time.Now()
		var err error
		own.Sum, err = state.Digest(ctx)
		state.Release()
		if err != nil {
			return
		}
		d.took.Store(int64(time.Since(began)))
		d.latest.Store(&own)
		n.compareDigest(ctx, own)
	})
}

// compareDigest asks the voters until a majority has one digest, and stops this node
// if that is not its own. Where no majority agrees, nobody can tell who is right.
func (n *Node) compareDigest(ctx context.Context, own StateDigest) {
	differing := map[NodeName]bool{}
	for pause := firstDigestPause; sleep(ctx, pause); pause = min(2*pause, lastDigestPause) {
		s := n.raft.Load()
		if s == nil {
			continue
		}
		voters := votersOf(s.members())
		holders := map[uint64]int{}
		for _, a := range surveyOf(ctx, voters, n.peers().locate).of(s.cluster) {
			if a.Digest.Index != own.Index {
				continue
			}
			holders[a.Digest.Sum]++
			if a.Digest != own && !differing[a.Self.Name] {
				differing[a.Self.Name] = true
				n.digests.mismatches.Add(1)
				n.config.Logger.Error("another node has a different state after the same entries", "node", a.Self.Name, "index", own.Index)
			}
		}
		for sum, count := range holders {
			switch {
			case count <= len(voters)/2:
			case sum == own.Sum:
				n.digests.confirmed.Store(own.Index)
				return
			default:
				why := fmt.Sprintf("its state after entry %d differs from that of a majority of the cluster", own.Index)
				s.log.Set(divergedVariable, []byte(why)) // so that a restart does not serve it
				n.disk.PebbleOptions().Damaged(errors.New(why))
				return
			}
		}
	}
}
