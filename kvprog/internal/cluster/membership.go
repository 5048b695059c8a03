package cluster

import (
	"context"
	"fmt"
	"slices"

	"github.com/hashicorp/raft"

	"github.com/hapax-rpc/hapax/oncrpc"
)

func refused(format string, args ...any) Ruling { return Ruling{REFUSED, fmt.Sprintf(format, args...)} }
func again(format string, args ...any) Ruling   { return Ruling{AGAIN, fmt.Sprintf(format, args...)} }

// change takes one step towards a change of members, if this node leads.
func (v *service) change(ctx context.Context, call *oncrpc.Call, m Member, step func(context.Context, *raftServer, Member) Ruling) Ruling {
	if !v.isNode(call.Peer.TLS) {
		return refused("only a node's certificate may change the members: give one as --tls-cert")
	}
	v.changing.Lock()
	defer v.changing.Unlock()
	ctx, cancel := context.WithTimeout(ctx, v.config.callTimeout())
	defer cancel()
	// After a barrier, the members that this node knows of are committed.
	s := v.raft.Load()
	if s == nil {
		return again("the cluster has no leader")
	}
	if _, err := v.barrier(ctx, s); err != nil {
		return again("the cluster has no leader")
	}
	return step(ctx, s, m)
}

// add gives a node its vote only once it has caught up: until then it would
// raise the quorum and be no help to reach it.
func (v *service) add(ctx context.Context, s *raftServer, wanted Member) Ruling {
	if err := checkEntry(string(wanted.Name), wanted.Address); err != nil {
		return refused("%v", err)
	}
	// Under load a node is never level with the leader, so it gets a moment to
	// reach where the leader is now.
	goal, members := v.fsm.applied(), s.members()
	sleep(ctx, 5*commitTimeout)
	a := v.peers().ask(ctx, wanted.Address)
	wanted.Directory = a.Self.Directory
	known, isKnown := find(members, wanted.isNamesake)
	switch {
	case isKnown && (a.err == nil && !known.is(a.Self) || a.err != nil && known.Address != wanted.Address):
		return refused("the cluster already has a node %s, at %s: remove it first", known.Name, known.Address)
	case a.err != nil && isKnown:
		return again("the leader cannot reach %s at %s (%v)", wanted.Name, wanted.Address, a.err)
	case a.err != nil:
		return refused("the leader cannot reach %s at %s (%v): start it first, with an empty directory", wanted.Name, wanted.Address, a.err)
	case a.Self.Name != wanted.Name:
		return refused("the node at %s is %s, not %s", wanted.Address, a.Self.Name, wanted.Name)
	case !isKnown && !a.Cluster.isNone():
		return refused("the directory of node %s is, or was, in a cluster: start it with an empty one, and with this cluster's nodes in its --cluster", wanted.Name)
	case a.NewestFormat < v.Format():
		return refused("node %s reads up to format %d, and the cluster uses format %d: start it with a newer hapax", wanted.Name, a.NewestFormat, v.Format())
	case !isKnown && len(members) == MAX_MEMBERS:
		return refused("the cluster has %d members, which is the most: remove one first", MAX_MEMBERS)
	case isKnown && (known.Voter || a.Cluster == s.cluster && a.LastIndex > 0 && a.AppliedIndex >= goal):
		return commit(ctx, func() raft.IndexFuture { return s.AddVoter(wanted.id(), wanted.target(), 0, v.config.leaderPatience()) })
	case !isKnown || known.Address != wanted.Address:
		ruling := commit(ctx, func() raft.IndexFuture {
			return s.AddNonvoter(wanted.id(), wanted.target(), 0, v.config.leaderPatience())
		})
		if ruling.Progress != DONE {
			return ruling
		}
	}
	return again("%s is catching up", wanted.Name)
}

func (v *service) remove(ctx context.Context, s *raftServer, m Member) Ruling {
	if !slices.ContainsFunc(s.members(), m.is) {
		return Ruling{Progress: DONE}
	}
	rest := slices.DeleteFunc(votersOf(s.members()), m.is)
	if len(rest) == 0 {
		return refused("%s is the cluster's last voter, and cannot be removed", m.Name)
	}
	up := v.answering(ctx, s, m)
	if len(up) <= len(rest)/2 {
		return refused("without %s, only %d of %d voters would be up, which is no quorum: first bring back or remove those that are down", m.Name, len(up), len(rest))
	}
	if m.is(v.self) {
		handOver(ctx, s, up)
		return again("%s is handing over the lead", m.Name)
	}
	return commit(ctx, func() raft.IndexFuture { return s.RemoveServer(m.id(), 0, v.config.leaderPatience()) })
}

// answering returns the reports of the voters that are up, leaving one member out.
func (n *Node) answering(ctx context.Context, s *raftServer, without Member) survey {
	return surveyOf(ctx, slices.DeleteFunc(votersOf(s.members()), without.is), n.peers().locate).of(s.cluster)
}

// handOver tries to make a leader of the best informed of some voters.
func handOver(ctx context.Context, s *raftServer, successors survey) {
	if successor, found := find(s.members(), successors.best().Self.is); found {
		await(ctx, func() raft.Future { return s.LeadershipTransferToServer(successor.id(), successor.target()) })
	}
}

func commit(ctx context.Context, change func() raft.IndexFuture) Ruling {
	if _, err := await(ctx, change); err != nil {
		return again("the change is not committed: %v", err)
	}
	return Ruling{Progress: DONE}
}
