package cluster

import (
	"context"
	"time"

	"github.com/hashicorp/raft"
)

// A leadership is a time during which a node knows of one leader, or of none.
type leadership struct {
	leader Member
	began  time.Time
	ctx    context.Context // it ends with the leadership
	end    context.CancelFunc
}

func newLeadership(life context.Context, leader Member) *leadership {
	l := &leadership{leader: leader, began: time.Now()}
	l.ctx, l.end = context.WithCancel(life)
	return l
}

func (l *leadership) hasLeader() bool { return l.leader.Name != "" }

// followLeaders keeps n.leadership up to date.
func (n *Node) followLeaders(s *raftServer) {
	changes := make(chan raft.Observation, 1)
	s.RegisterObserver(raft.NewObserver(changes, false, func(o *raft.Observation) bool {
		_, isChange := o.Data.(raft.LeaderObservation)
		return isChange
	}))
	n.leadership.Swap(newLeadership(n.life, Member{})).end() // the wait for a first election begins now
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
	if leader == n.leadership.Load().leader {
		return
	}
	next := newLeadership(n.life, leader)
	n.leadership.Swap(next).end()
	if next.hasLeader() {
		n.config.Logger.Info("the cluster has a leader", "leader", leader.Name)
	} else {
		n.config.Logger.Info("this node has lost its leader")
	}
}
