package cluster

import (
	"cmp"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/hapax-rpc/hapax/kvprog/internal/raftlog"
)

const (
	// commitTimeout is how long an idle leader keeps a commit to itself. A follower's
	// read does not wait for that: see learnCommit.
	commitTimeout = 20 * time.Millisecond
	// An entry is a whole batch, so few of them make a large message.
	entriesPerAppend = 16
)

// A raftServer is a node's running Raft.
type raftServer struct {
	*raft.Raft
	cluster   Token
	log       *raftlog.Log
	transport transport
	stop      func() // waits for Raft's goroutines, which only the first Shutdown can

	confirmer confirmer
}

func (n *Node) raftConfig() *raft.Config {
	c := raft.DefaultConfig()
	c.LocalID = n.self.id()
	c.Logger = raftLogger(n.config.Logger)
	c.HeartbeatTimeout = n.config.ElectionTimeout
	c.ElectionTimeout = n.config.ElectionTimeout
	c.LeaderLeaseTimeout = n.config.ElectionTimeout
	c.CommitTimeout = commitTimeout
	c.MaxAppendEntries = entriesPerAppend
	c.SnapshotThreshold = math.MaxUint64 // boundLog takes snapshots, by bytes
	c.TrailingLogs = math.MaxUint64      // and trims the log, by what followers need
	c.NoSnapshotRestoreOnStart = true    // the machine is on disk already
	c.ShutdownOnRemove = false           // watchMembership says why it stops
	c.NoLegacyTelemetry = true
	return c
}

// enterCluster gives a node that has never been in a cluster a new log, which
// begin fills, and starts Raft.
func (n *Node) enterCluster(cluster Token, begin func(*raftlog.Log) error) error {
	log, err := n.createLog()
	if err != nil {
		return err
	}
	if err := begin(log); err != nil {
		log.Close()
		return fmt.Errorf("cannot begin the log in %s: %w", n.config.Dir, err)
	}
	return n.startRaft(cluster, log)
}

// startRaft takes over the log, and closes it if it fails.
func (n *Node) startRaft(cluster Token, log *raftlog.Log) error {
	s := &raftServer{cluster: cluster, log: log}
	s.stop = sync.OnceFunc(func() { s.Shutdown().Error() })
	err := n.recover(cluster, log)
	if err == nil {
		err = n.newRaft(s)
	}
	if err != nil {
		log.Close()
		return err
	}
	n.raft.Store(s)
	n.followLeaders(s)
	close(n.joined)
	n.workers.Go(func() { n.boundLog(s) })
	n.workers.Go(func() { n.keepWitness(s) })
	n.workers.Go(func() { n.watchVersions(s) })
	n.workers.Go(func() { n.scheduleDigests(s) })
	return nil
}

func (n *Node) newRaft(s *raftServer) (err error) {
	config := n.raftConfig()
	config.ElectionTimeout++ // to be shortened below
	config.HeartbeatTimeout++
	s.transport = n.newTransport(s, config.Logger)
	log := repairedLog{s.log, n}
	s.Raft, err = raft.NewRaft(config, n.fsm, log, log, s.log, s.transport)
	if err != nil {
		return cmp.Or(n.Failure().Err(), fmt.Errorf("cannot start Raft in %s: %w", n.config.Dir, err))
	}
	// A shortened timeout makes a follower stand at once. One node does, to save a
	// new cluster the wait; if there is a leader, the pre-vote fails and does no harm.
	if voters := s.voters(); len(voters) > 0 && voters[0].ID == n.self.id() {
		shorter := s.ReloadableConfig()
		shorter.HeartbeatTimeout = n.config.ElectionTimeout
		return s.ReloadConfig(shorter)
	}
	return nil
}

func (s *raftServer) members() []Member { return membersOf(s.GetConfiguration().Configuration()) }

func (s *raftServer) voters() []raft.Server {
	servers := s.GetConfiguration().Configuration().Servers
	voters := make([]raft.Server, 0, len(servers))
	for _, server := range servers {
		if server.Suffrage == raft.Voter {
			voters = append(voters, server)
		}
	}
	return voters
}

func (s *raftServer) leads() bool { return s.State() == raft.Leader }

// leadingTerm returns the term in which this node leads, or 0.
func (s *raftServer) leadingTerm() uint64 {
	term := s.CurrentTerm()
	if !s.leads() || s.CurrentTerm() != term {
		return 0
	}
	return term
}
