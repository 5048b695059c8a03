package cluster

import (
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/hashicorp/raft"
)

const (
	// commitTimeout is how long an idle leader keeps a commit to itself, and so
	// about the longest that a follower's read waits for a write before it.
	commitTimeout = 20 * time.Millisecond
	// An entry is a whole batch, so few of them make a large message or cache.
	entriesPerAppend, cachedEntries = 16, 32
)

func (n *Node) raftConfig() *raft.Config {
	c := raft.DefaultConfig()
	c.LocalID, c.Logger = n.self.id(), raftLogger(n.config.Logger)
	c.HeartbeatTimeout, c.ElectionTimeout, c.LeaderLeaseTimeout = n.config.ElectionTimeout, n.config.ElectionTimeout, n.config.ElectionTimeout
	c.CommitTimeout, c.MaxAppendEntries = commitTimeout, entriesPerAppend
	c.SnapshotThreshold = math.MaxUint64 // boundLog goes by bytes instead
	c.NoSnapshotRestoreOnStart = true    // the machine is on disk already
	c.ShutdownOnRemove = false           // watchMembership says why it stops
	c.NoLegacyTelemetry = true
	return c
}

// takeSeat starts Raft. A node that has never had a seat gives begin, which
// fills its new journal.
func (n *Node) takeSeat(cluster Token, begin func(*journal) error) (err error) {
	j, err := n.openJournal(begin)
	if err != nil {
		return err
	}
	s := &seat{cluster: cluster, journal: j}
	s.stop = sync.OnceFunc(func() { s.Shutdown().Error() })
	if err = n.saveLabels(cluster); err == nil {
		err = n.fsm.finishInstall(j.snapshots)
	}
	if err == nil {
		err = n.startRaft(s)
	}
	if err != nil {
		j.Close()
		return err
	}
	n.seat.Store(s)
	n.followLeaders(s)
	close(n.joined)
	n.workers.Go(func() { n.boundLog(s) })
	return nil
}

func (n *Node) startRaft(s *seat) error {
	config := n.raftConfig()
	config.ElectionTimeout++ // to be shortened below
	config.HeartbeatTimeout++
	logs, err := raft.NewLogCache(cachedEntries, s.journal)
	if err != nil {
		return err
	}
	s.Raft, err = raft.NewRaft(config, n.fsm, logs, s.journal, s.journal.snapshots, n.newTransport(s.cluster, config.Logger))
	if err != nil {
		return fmt.Errorf("cannot start Raft in %s: %w", n.config.Dir, err)
	}
	// A shortened timeout makes a follower stand at once. One node does, to save a
	// new cluster the wait; if there is a leader, the pre-vote fails and does no harm.
	if voters := votersOf(s.members()); len(voters) > 0 && voters[0].is(n.self) {
		shorter := s.ReloadableConfig()
		shorter.HeartbeatTimeout = n.config.ElectionTimeout
		return s.ReloadConfig(shorter)
	}
	return nil
}
