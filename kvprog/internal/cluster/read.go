package cluster

// The route of a read, which adds nothing to the log:
//
//  1. Read joins a batch of the node's queue. Once the batch leaves, no read joins it.
//  2. sendReads takes the batch to the leader.
//  3. readIndex notes the leader's commit index, and only then has a majority
//     confirm that it still leads. So no later leader had acknowledged a write when
//     the batch left. This is section 6.4 of Ongaro's thesis on Raft.
//  4. A follower tells its Raft of that commit, which it might not hear of for a while.
//  5. The read waits until its node has applied that index, and reads there.

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/hapax-rpc/hapax/kvprog/internal/store"
	"github.com/hapax-rpc/hapax/xdr"
)

// hedgeDelay is how long a leader waits for a bare majority before it asks every voter.
const hedgeDelay = time.Millisecond

// 1. A read joins a batch, and 5. waits for the batch's index.

// Read implements [store.Backend].
func (n *Node) Read(ctx context.Context) (store.View, error) {
	if err := n.catchUp(ctx); err != nil {
		return nil, err
	}
	view, err := n.disk.Snapshot()
	if err != nil {
		return nil, err
	}
	return view, nil
}

// catchUp waits until this node has applied all that was committed before the call.
func (n *Node) catchUp(ctx context.Context) error {
	var joined *batch
	err := n.reads.join(func(b *batch) {
		b.add(nil)
		joined = b
	})
	if err != nil {
		return err
	}
	if err := joined.wait(ctx); err != nil || n.fsm.applied() >= joined.index {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, n.config.leaderPatience())
	defer cancel()
	return n.fsm.await(ctx, func() bool { return n.fsm.applied() >= joined.index })
}

// 2. The batch goes to the leader.

func (n *Node) sendReads() {
	f := forwarder{node: n}
	defer f.hangUp()
	n.reads.run(func(ctx context.Context, b *batch) error {
		receipt, leader, err := f.toLeader(ctx, nil, func() Receipt { return n.readIndex(ctx) })
		if err != nil {
			return err
		}
		b.index = receipt.Number
		var point CommitPoint // which a leader of format 1 does not give
		if !leader.is(n.self) && n.fsm.applied() < b.index && xdr.Unmarshal(receipt.Results, &point) == nil {
			n.workers.Go(func() { n.learnCommit(leader, point) })
		}
		return nil
	})
}

// 3. The leader confirms that it leads.

// A confirmer is what a leader keeps from one batch of reads to the next.
type confirmer struct {
	mu      sync.Mutex
	barrier CommitPoint // of the latest term in which this node has led
	probes  map[raft.Server]*probe
}

// A probe sends heartbeats to one voter, one at a time.
type probe struct {
	server   raft.Server
	waiting  []round // for a heartbeat that has not been sent yet
	busy     bool
	answered time.Time
}

// A round is one batch's need for a majority in a term.
type round struct {
	term    uint64
	replies chan bool // buffered for every voter's
}

// readIndex returns the index that a read which has already come must wait for.
func (n *Node) readIndex(ctx context.Context) Receipt {
	s := n.raft.Load()
	barrier, leads := n.barrierOfTerm(ctx, s)
	if !leads {
		return Receipt{Outcome: DECLINED}
	}
	point := CommitPoint{Term: barrier.Term, Index: s.CommitIndex()}
	if s.leadingTerm() != point.Term || !n.confirm(ctx, s, point.Term) {
		return Receipt{Outcome: DECLINED}
	}
	// A machine hears only of entries with commands, and this one has had all up to the barrier.
	for index := point.Index; index > max(barrier.Index, n.fsm.applied()); index-- {
		var entry raft.Log
		if s.log.GetLog(index, &entry) == nil && isForMachine(&entry) {
			return n.readReceipt(index, point)
		}
	}
	return n.readReceipt(n.fsm.applied(), point)
}

func (n *Node) readReceipt(index uint64, point CommitPoint) Receipt {
	if n.Failure().Err() != nil || n.life.Err() != nil { // entries may have been missed
		return Receipt{Outcome: DECLINED}
	}
	results, _ := xdr.Append(nil, &point)
	return Receipt{Outcome: COMMITTED, Number: index, Results: results}
}

// barrierOfTerm commits one barrier in each term. Until then a new leader does not
// know how far its predecessors had committed.
func (n *Node) barrierOfTerm(ctx context.Context, s *raftServer) (_ CommitPoint, leads bool) {
	term := s.leadingTerm()
	c := &s.confirmer
	c.mu.Lock()
	last := c.barrier
	c.mu.Unlock()
	if term == 0 || last.Term == term {
		return last, term != 0
	}
	index, err := n.barrier(ctx, s)
	if err != nil || s.leadingTerm() != term {
		return CommitPoint{}, false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.barrier = CommitPoint{Term: term, Index: index}
	c.probes = map[raft.Server]*probe{}
	return c.barrier, true
}

// barrier logs an empty entry, and waits until all before it have been applied.
func (n *Node) barrier(ctx context.Context, s *raftServer) (index uint64, err error) {
	future, err := await(ctx, func() raft.Future { return s.Barrier(n.config.leaderPatience()) })
	if err != nil {
		return 0, err
	}
	return future.(raft.IndexFuture).Index(), n.Failure().Err()
}

// confirm reports whether a majority of the voters is still in a term.
//
// Raft's VerifyLeader will not do. It counts replies to heartbeats that were sent
// before it was called, and those of members with no vote (Raft.heartbeat and
// Raft.verifyLeader). Every heartbeat that counts here is sent after the call.
func (n *Node) confirm(ctx context.Context, s *raftServer, term uint64) bool {
	voters := s.voters()
	majority := len(voters)/2 + 1
	unasked := s.confirmer.probesOf(voters, n.self.id())
	needed := majority - (len(voters) - len(unasked)) // less this node's own vote
	r := round{term: term, replies: make(chan bool, len(unasked))}
	outstanding := 0
	ask := func(count int) {
		for _, p := range unasked[:count] {
			n.enlist(s, p, r)
		}
		unasked = unasked[count:]
		outstanding += count
	}

	ask(needed)
	hedge := time.NewTimer(hedgeDelay)
	defer hedge.Stop()
	deposed := n.leadership.Load().ctx.Done()
	for needed > 0 && outstanding >= needed {
		select {
		case agrees := <-r.replies:
			outstanding--
			if agrees {
				needed--
			} else {
				ask(len(unasked))
			}
		case <-hedge.C:
			ask(len(unasked))
		case <-deposed:
			return false
		case <-ctx.Done():
			return false
		}
	}
	return needed == 0
}

// probesOf returns the probes of the other voters, the likeliest to answer first.
func (c *confirmer) probesOf(voters []raft.Server, self raft.ServerID) []*probe {
	c.mu.Lock()
	defer c.mu.Unlock()
	probes := make([]*probe, 0, len(voters))
	for _, server := range voters {
		if server.ID == self {
			continue
		}
		if c.probes[server] == nil {
			c.probes[server] = &probe{server: server}
		}
		probes = append(probes, c.probes[server])
	}
	slices.SortFunc(probes, func(a, b *probe) int {
		switch {
		case a.busy == b.busy:
			return b.answered.Compare(a.answered)
		case a.busy:
			return 1
		}
		return -1
	})
	return probes
}

// enlist has the probe's next heartbeat answer a round.
func (n *Node) enlist(s *raftServer, p *probe, r round) {
	s.confirmer.mu.Lock()
	defer s.confirmer.mu.Unlock()
	p.waiting = append(p.waiting, r)
	if !p.busy {
		p.busy = true
		go n.runProbe(s, p)
	}
}

func (n *Node) runProbe(s *raftServer, p *probe) {
	c := &s.confirmer
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(p.waiting) > 0 {
		rounds := p.waiting
		p.waiting = nil
		term := rounds[len(rounds)-1].term
		c.mu.Unlock()

		request := appendRequest(n.self, term)
		var response raft.AppendEntriesResponse
		err := s.transport.NetworkTransport.AppendEntries(p.server.ID, p.server.Address, request, &response)
		agrees := err == nil && response.Success && response.Term == term

		c.mu.Lock()
		if agrees {
			p.answered = time.Now()
		}
		for _, r := range rounds {
			r.replies <- agrees && r.term == term
		}
	}
	p.busy = false
}

// appendRequest returns a leader's heartbeat. It leaves out the field Leader, which
// Raft's own have but no longer read: takeHeartbeat tells them apart by that.
func appendRequest(leader Member, term uint64) *raft.AppendEntriesRequest {
	header := raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax, ID: []byte(leader.id()), Addr: []byte(leader.target())}
	return &raft.AppendEntriesRequest{RPCHeader: header, Term: term}
}

// 4. A follower learns of the commit.

// learnCommit hands this node's Raft the empty append that the leader would send
// after commitTimeout. Raft checks it as it would the leader's own.
func (n *Node) learnCommit(leader Member, point CommitPoint) {
	s := n.raft.Load()
	ctx, cancel := context.WithTimeout(n.life, 2*commitTimeout)
	defer cancel()
	for grown := s.log.Grown(); s.log.Last() < point.Index; grown = s.log.Grown() {
		select {
		case <-grown:
		case <-ctx.Done():
			return
		}
	}
	request := appendRequest(leader, point.Term)
	request.PrevLogEntry = point.Index
	request.PrevLogTerm = point.Term
	request.LeaderCommitIndex = point.Index
	s.transport.deliver(ctx, raft.RPC{Command: request, RespChan: make(chan raft.RPCResponse, 1)})
}
