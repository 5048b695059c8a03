// Package cluster replicates the KV machine with hashicorp/raft.
//
// A command is final once a majority has synced it to its log. Any node takes
// commands and reads. A node's one address carries both Raft's messages and the
// program of cluster.x. Read in this order:
//
//	write.go      the route of a write, from Commit to the machine
//	read.go       the route of a read
//	batch.go      how calls that come together share one trip
//	forward.go    how a follower's batch reaches the leader
//	recovery.go   what a node checks and redoes at its start
//	snapshot.go   when the log is cut
//	format.go     how the members agree to use a new format
//	digest.go     how they see that their states are the same
//	repairs.go    what we change in Raft's behaviour, and why
//
// identity.go, formation.go and membership.go say who is a member. Package raftlog
// keeps Raft's files.
package cluster

//go:generate go run ../../../cmd/hapax-gen --out cluster_gen.go cluster.x

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"sync"
	"sync/atomic"

	"github.com/hapax-rpc/hapax/kvprog/internal/pebbledb"
	"github.com/hapax-rpc/hapax/kvprog/internal/raftlog"
	"github.com/hapax-rpc/hapax/kvprog/internal/store"
	"github.com/hapax-rpc/hapax/oncrpc"
)

// A Node is the [store.Backend] of one server of a cluster.
type Node struct {
	config Config
	tls    atomic.Pointer[tls.Config] // config.TLS, or what has replaced it
	self   Member
	disk   *store.Disk
	fsm    *fsm
	rpc    oncrpc.Server

	life    context.Context // it ends at Close, or at a failure
	end     context.CancelFunc
	workers sync.WaitGroup

	raftConns  *connQueue
	joined     chan struct{}              // closed once raft is set
	raft       atomic.Pointer[raftServer] // nil while the node waits to found or join a cluster
	leadership atomic.Pointer[leadership]
	reported   atomic.Pointer[[]Member] // by another node, whose log may be ahead of this one's
	changing   sync.Mutex               // held while the members are judged, and they or the format are changed

	writes, reads *queue
	unfinished    unfinishedWrites
	followers     followers
	digests       digests
}

// Open starts a node. It does not wait for the others. A directory that it
// refuses is left as it was.
func Open(config Config) (*Node, error) {
	if err := config.check(); err != nil {
		return nil, err
	}
	n := &Node{config: config, joined: make(chan struct{})}
	n.tls.Store(config.TLS)
	n.self = Member{Name: NodeName(config.Name), Address: config.Addresses[config.Name]}
	others := n.surveyListed(context.Background())

	listener, err := net.Listen("tcp", n.self.Address)
	if err != nil {
		return nil, fmt.Errorf("node %s cannot take its address in the cluster: %w; give it a free HOST:PORT of this machine", n.self.Name, err)
	}
	saved, err := n.openDirectory(others)
	if err != nil {
		listener.Close()
		return nil, err
	}
	n.life, n.end = context.WithCancel(context.Background())
	n.fsm = newFSM(n.life, n.disk)
	n.fsm.takeDigest = n.takeDigest
	n.raftConns = newConnQueue(n.life)
	n.leadership.Store(newLeadership(n.life, Member{}))
	n.writes = newQueue(n.life, config.callTimeout())
	n.reads = newQueue(n.life, config.callTimeout())
	if err := n.assumeIdentity(saved, others); err != nil {
		listener.Close()
		n.Close()
		return nil, err
	}

	n.listen(listener)
	if err := n.checkNoRival(); err != nil {
		n.Close()
		return nil, err
	}
	config.Logger.Info("the node has started", "node", config.Name, "version", config.Version, "format", n.Format())
	n.disk.ServeBackups(n.catchUp)
	n.workers.Go(n.sendWrites)
	n.workers.Go(n.sendReads)
	n.workers.Go(n.takePart)
	n.workers.Go(n.endAtFailure)
	return n, nil
}

// openDirectory opens the store, and returns the log if the node has one.
func (n *Node) openDirectory(others survey) (saved raftlog.Saved, err error) {
	options := store.Options{Logger: n.config.Logger, Advice: n.replacementAdvice(), FS: n.config.fs}
	options.Accept = n.acceptor(others, &saved)
	n.disk, err = store.OpenDisk(n.config.Dir, options)
	if err != nil && saved != nil {
		saved.Close()
	}
	return saved, err
}

// endAtFailure makes way for another leader: a node with a broken disk could go
// on sending heartbeats.
func (n *Node) endAtFailure() {
	select {
	case <-n.life.Done():
	case <-n.Failure().Done():
		n.end()
		if s := n.raft.Load(); s != nil {
			s.stop()
		}
	}
}

// Term implements [store.Backend].
func (n *Node) Term() uint64 {
	if s := n.raft.Load(); s != nil {
		return s.leadingTerm()
	}
	return 0
}

// Stats implements [store.Backend].
func (n *Node) Stats() store.Stats {
	stats := n.disk.Stats()
	if s := n.raft.Load(); s != nil {
		stats.Syncs, stats.SyncTime = s.log.Syncs()
		stats.Raft = store.RaftStats{
			Leads:         s.leads(),
			HasLeader:     n.leadership.Load().hasLeader(),
			Term:          s.CurrentTerm(),
			LastIndex:     s.LastIndex(),
			CommitIndex:   s.CommitIndex(),
			SnapshotIndex: s.log.Snapshot().Index,
			Voters:        uint64(len(s.voters())),
		}
	}
	return stats
}

// Failure implements [store.Backend].
func (n *Node) Failure() *pebbledb.Failure { return n.disk.Failure() }

// Close stops the node. A leader first hands over, which spares the others the
// wait for an election.
func (n *Node) Close() error {
	if s := n.raft.Load(); s != nil && s.leads() {
		ctx, cancel := context.WithTimeout(n.life, n.config.ElectionTimeout)
		if up := n.answering(ctx, s, n.self); len(up) > len(s.voters())/2 {
			handOver(ctx, s, up)
		}
		cancel()
	}
	n.end()
	n.workers.Wait()
	n.rpc.Close()
	var err error
	if s := n.raft.Load(); s != nil {
		s.stop()
		n.digests.running.Wait()
		err = s.log.Close()
	}
	n.digests.running.Wait() // for one that a failed start has left
	return cmp.Or(n.disk.Close(), err)
}
