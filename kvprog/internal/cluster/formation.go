package cluster

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"github.com/hapax-rpc/hapax/kvprog/internal/machine"
	"github.com/hapax-rpc/hapax/kvprog/internal/raftlog"
)

// The pause between a waiting node's surveys grows from the first to the last.
const firstPause, lastPause = 10 * time.Millisecond, 250 * time.Millisecond

// firstSnapshotIndex is where a single server's data stands in its new cluster's log.
const firstSnapshotIndex = 2

// takePart is a node's life after Open.
func (n *Node) takePart() {
	err := n.waitForCluster()
	if err == nil {
		err = n.watchMembership()
	}
	if n.life.Err() == nil {
		n.Failure().Set(err)
	}
}

// waitForCluster returns once the node has founded a cluster or been added to one.
func (n *Node) waitForCluster() error {
	var told string
	for pause := firstPause; n.raft.Load() == nil; pause = min(pause*3/2, lastPause) {
		others := n.surveyListed(n.life)
		if i := slices.IndexFunc(others, func(a reply) bool { return a.counts(n.self) }); i >= 0 {
			return n.enterCluster(others[i].Cluster, n.beginEmpty)
		}
		if err := n.checkNotWiped(others); err != nil {
			return err
		}
		founders, obstacle := n.founders(others)
		if obstacle == nil {
			return n.found(founders)
		}
		if pause == lastPause && obstacle.Error() != told {
			told = obstacle.Error()
			n.config.Logger.Info("waiting to join a cluster", "why", told)
		}
		if !sleep(n.life, pause) {
			return n.life.Err()
		}
	}
	return nil
}

// founders returns the members of a new cluster, or why there can be none now.
// It takes every listed node: one that is silent may hold the cluster's data.
func (n *Node) founders(others survey) ([]Member, error) {
	if best := others.best(); best != nil {
		return nil, fmt.Errorf("node %s is in one: run 'hapax cluster add %s=%s'", best.Self.Name, n.self.Name, n.self.Address)
	}
	founders := []Member{n.self}
	for _, a := range others {
		if a.err != nil {
			return nil, fmt.Errorf("a new one needs every node of the list: %w", a.err)
		}
		if !slices.Equal(a.Listed, n.listed()) {
			return nil, fmt.Errorf("node %s lists %v, and this one %v: give all the same --cluster", a.Self.Name, a.Listed, n.listed())
		}
		founders = append(founders, Member{Name: a.Self.Name, Directory: a.Self.Directory, Address: a.address})
	}
	if first := n.listed()[0]; first != n.self.Name {
		return nil, fmt.Errorf("node %s has the first name, and has yet to found it: see its log", first)
	}
	return founders, nil
}

func (n *Node) listed() (names []NodeName) {
	for _, name := range n.config.names() {
		names = append(names, NodeName(name))
	}
	return names
}

// found begins a cluster. The other founders then see that they are members.
func (n *Node) found(founders []Member) error {
	return n.enterCluster(newToken(), func(log *raftlog.Log) error {
		return raft.BootstrapCluster(n.raftConfig(), log, log, log, nil, foundingConfiguration(founders...))
	})
}

// beginEmpty leaves the log for the leader to fill.
func (n *Node) beginEmpty(*raftlog.Log) error { return nil }

// beginWithSnapshot puts a single server's data at the start of the log, so that
// a node which joins is sent all of it.
func (n *Node) beginWithSnapshot(log *raftlog.Log) error {
	n.disk.SetApplied(firstSnapshotIndex)
	if err := n.fsm.agree("this node", machine.NewestFormat); err != nil { // the data may have it already
		return err
	}
	snapshot, err := n.fsm.Snapshot()
	if err != nil {
		return err
	}
	defer snapshot.Release()
	sink, err := log.Create(raft.SnapshotVersionMax, firstSnapshotIndex, 1, foundingConfiguration(n.self), firstSnapshotIndex, nil)
	if err != nil {
		return err
	}
	if err := snapshot.Persist(sink); err != nil {
		return errors.Join(err, sink.Cancel())
	}
	return sink.Close()
}

// watchMembership returns once the node finds that it does not belong. Raft may
// never tell a member that it has been removed.
func (n *Node) watchMembership() error {
	s := n.raft.Load()
	wasMissed := false
	for sleep(n.life, 2*n.config.ElectionTimeout) {
		if n.leadership.Load().hasLeader() {
			wasMissed = false
			if err := n.checkNoRival(); err != nil {
				return err
			}
			continue
		}
		others := n.surveyListed(n.life)
		if err := n.checkCompany(s.cluster, others); err != nil {
			return err
		}
		// A deposed leader may not know of a new member, but it does not last two rounds.
		best := append(others, surveyOf(n.life, s.members(), n.peers().locate)...).of(s.cluster).best()
		if best != nil {
			n.reported.Store(&best.Members)
		}
		missed := best != nil && best.Leads && !best.counts(n.self)
		if missed && wasMissed {
			return fmt.Errorf("node %[1]s has been removed from its cluster: to bring it back, "+
				"start it with an empty directory and run 'hapax cluster add %[1]s=%[2]s'", n.self.Name, n.self.Address)
		}
		wasMissed = missed
	}
	return n.life.Err()
}
