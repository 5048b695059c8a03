package cluster

import (
	"context"
	"time"

	"github.com/hashicorp/raft"
)

// A reign is a time during which a node knows of one leader, or of none.
type reign struct {
	leader Member
	began  time.Time
	ctx    context.Context // it ends with the reign
	end    context.CancelFunc
}

func newReign(life context.Context, leader Member) *reign {
	r := &reign{leader: leader, began: time.Now()}
	r.ctx, r.end = context.WithCancel(life)
	return r
}

func (r *reign) hasLeader() bool { return r.leader.Name != "" }

// followLeaders keeps n.reign up to date.
func (n *Node) followLeaders(s *seat) {
	changes := make(chan raft.Observation, 1)
	s.RegisterObserver(raft.NewObserver(changes, false, func(o *raft.Observation) bool {
		_, isChange := o.Data.(raft.LeaderObservation)
		return isChange
	}))
	n.reign.Swap(newReign(n.life, Member{})).end() // the wait for a first election begins now
	n.workers.Go(func() {
		for {
			target, _ := s.LeaderWithID()
			n.noteLeader(parseTarget(target))
			select {
			case <-changes:
			case <-n.life.Done():
				return
			}
		}
	})
}

func (n *Node) noteLeader(leader Member) {
	if leader == n.reign.Load().leader {
		return
	}
	next := newReign(n.life, leader)
	n.reign.Swap(next).end()
	if next.hasLeader() {
		n.config.Logger.Info("the cluster has a leader", "leader", leader.Name)
	} else {
		n.config.Logger.Info("this node has lost its leader")
	}
}
