// Package cluster replicates the KV machine with hashicorp/raft.
//
// A command is final once a majority has synced it to its log. Any node takes
// commands and reads, gathers those that come together into one proposal, and
// sees it to the leader. A node's one address carries both Raft's messages and
// the program of cluster.x.
package cluster

//go:generate go run ../../../cmd/hapax gen --out cluster_gen.go cluster.x

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/raft"

	"github.com/hapax-rpc/hapax/kvprog/internal/pebbledb"
	"github.com/hapax-rpc/hapax/kvprog/internal/store"
	"github.com/hapax-rpc/hapax/oncrpc"
)

// A Node is the [store.Backend] of one server of a cluster.
type Node struct {
	config Config
	self   Member
	disk   *store.Disk
	fsm    *fsm
	rpc    oncrpc.Server

	life    context.Context // it ends at Close, or at a failure
	end     context.CancelFunc
	workers sync.WaitGroup

	raftConns *connQueue
	joined    chan struct{}        // closed once seat is set
	seat      atomic.Pointer[seat] // nil while the node waits to found or join a cluster
	reign     atomic.Pointer[reign]
	reported  atomic.Pointer[[]Member] // by another node, whose log may be ahead of this one's

	writes, reads *lane
}

// A seat is a node's place in a cluster.
type seat struct {
	*raft.Raft
	cluster Token
	journal *journal
	stop    func() // waits for Raft's goroutines, which only the first Shutdown can
}

// Open starts a node. It does not wait for the others. A directory that it
// refuses is left as it was.
func Open(config Config) (*Node, error) {
	if err := config.check(); err != nil {
		return nil, err
	}
	n := &Node{config: config, joined: make(chan struct{})}
	n.self = Member{Name: NodeName(config.Name), Address: config.Addresses[config.Name]}
	others := n.surveyListed(context.Background())

	listener, err := net.Listen("tcp", n.self.Address)
	if err != nil {
		return nil, fmt.Errorf("node %s cannot take its address in the cluster: %w; give it a free HOST:PORT of this machine", n.self.Name, err)
	}
	n.disk, err = store.OpenDisk(config.Dir, store.Options{Logger: config.Logger, Accept: n.acceptor(others)})
	if err != nil {
		listener.Close()
		return nil, err
	}
	n.life, n.end = context.WithCancel(context.Background())
	n.fsm, n.raftConns = newFSM(n.life, n.disk), newConnQueue(n.life)
	n.reign.Store(newReign(n.life, Member{}))
	n.writes, n.reads = newLane(n), newLane(n)
	if err := n.assumeIdentity(others); err != nil {
		listener.Close()
		n.Close()
		return nil, err
	}

	n.listen(listener)
	if err := n.checkNoRival(); err != nil {
		n.Close()
		return nil, err
	}
	n.disk.ServeBackups(n.catchUp)
	n.workers.Go(n.writes.run)
	n.workers.Go(n.reads.run)
	n.workers.Go(n.takePart)
	n.workers.Go(n.endAtFailure)
	return n, nil
}

// endAtFailure makes way for another leader: a node with a broken disk could go
// on sending heartbeats.
func (n *Node) endAtFailure() {
	select {
	case <-n.life.Done():
	case <-n.Failure().Done():
		n.end()
		if s := n.seat.Load(); s != nil {
			s.stop()
		}
	}
}

func (s *seat) members() []Member { return membersOf(s.GetConfiguration().Configuration()) }

func (s *seat) leads() bool { return s.State() == raft.Leader }

func (s *seat) snapshotIndex() uint64 {
	index, _ := strconv.ParseUint(s.Stats()["last_snapshot_index"], 10, 64)
	return index
}

// Term implements [store.Backend].
func (n *Node) Term() uint64 {
	if s := n.seat.Load(); s != nil && s.leads() {
		return s.CurrentTerm()
	}
	return 0
}

// Stats implements [store.Backend].
func (n *Node) Stats() store.Stats {
	stats := n.disk.Stats()
	if s := n.seat.Load(); s != nil {
		stats.Syncs = s.journal.syncs.Load()
		stats.Raft = store.RaftStats{
			Leads:         s.leads(),
			HasLeader:     n.reign.Load().hasLeader(),
			Term:          s.CurrentTerm(),
			LastIndex:     s.LastIndex(),
			CommitIndex:   s.CommitIndex(),
			SnapshotIndex: s.snapshotIndex(),
			Voters:        uint64(len(votersOf(s.members()))),
		}
	}
	return stats
}

// Failure implements [store.Backend].
func (n *Node) Failure() *pebbledb.Failure { return n.disk.Failure() }

// Close stops the node. A leader first hands over, which spares the others the
// wait for an election.
func (n *Node) Close() error {
	if s := n.seat.Load(); s != nil && s.leads() {
		ctx, cancel := context.WithTimeout(n.life, n.config.ElectionTimeout)
		if up := n.answering(ctx, s, n.self); len(up) > len(votersOf(s.members()))/2 {
			handOver(ctx, s, up)
		}
		cancel()
	}
	n.end()
	n.workers.Wait()
	n.rpc.Close()
	var err error
	if s := n.seat.Load(); s != nil {
		s.stop()
		err = s.journal.Close()
	}
	return cmp.Or(n.disk.Close(), err)
}

// await starts an operation of Raft's and waits for it, or for ctx: a future may
// never finish once Raft has shut down.
func await[F raft.Future](ctx context.Context, start func() F) (future F, err error) {
	type outcome struct {
		future F
		err    error
	}
	done := make(chan outcome, 1)
	go func() {
		f := start()
		done <- outcome{f, f.Error()}
	}()
	select {
	case o := <-done:
		return o.future, o.err
	case <-ctx.Done():
		return future, ctx.Err()
	}
}
