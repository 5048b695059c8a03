package cluster

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hashicorp/raft"

	"github.com/hapax-rpc/hapax/kvprog/internal/store"
	"github.com/hapax-rpc/hapax/oncrpc"
)

const (
	// declinedPause is the wait before a leader that declined is asked again.
	declinedPause = 20 * time.Millisecond
	// farewell is how long a former leader's answer is still waited for.
	farewell = 100 * time.Millisecond
)

var (
	errNoLeader = fmt.Errorf("%w: this node can reach no leader", store.ErrUnavailable)
	errInDoubt  = errors.New("the leader did not say whether it committed the write")
)

// A courier takes proposals to the leader, one at a time.
type courier struct {
	node *Node

	reign  *reign // whose leader client calls
	client *oncrpc.Client
	ticket uint64
}

// deliver gets commands committed, or a barrier if there are none. It proposes
// commands again only when it is sure that they are in no log.
func (c *courier) deliver(ctx context.Context, commands []byte) (Receipt, error) {
	for ctx.Err() == nil {
		reign := c.node.reign.Load()
		receipt, pause := Receipt{Fate: DECLINED}, declinedPause
		switch {
		case !reign.hasLeader():
			if pause = time.Until(reign.began.Add(c.node.config.leaderPatience())); pause <= 0 {
				return Receipt{}, errNoLeader
			}
		case reign.leader.is(c.node.self):
			receipt = c.node.propose(ctx, commands)
		default:
			receipt = c.forward(ctx, reign, commands)
		}
		if receipt.Fate == COMMITTED {
			return receipt, nil
		} else if receipt.Fate != DECLINED && len(commands) > 0 {
			return Receipt{}, errInDoubt
		}
		select {
		case <-time.After(pause):
		case <-reign.ctx.Done():
		case <-ctx.Done():
		}
	}
	return Receipt{}, errNoLeader
}

// forward sends a proposal to another node.
func (c *courier) forward(ctx context.Context, reign *reign, commands []byte) Receipt {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(reign.ctx, func() { time.AfterFunc(farewell, cancel) })()
	if c.reign != reign && !c.connect(ctx, reign) {
		return Receipt{Fate: DECLINED}
	}
	receipt := c.send(ctx, commands)
	if receipt.Fate == NEW_TICKET {
		c.ticket = receipt.Number
		receipt = c.send(ctx, commands)
	}
	if receipt.Fate == NEW_TICKET {
		receipt.Fate = DECLINED
	}
	return receipt
}

func (c *courier) send(ctx context.Context, commands []byte) Receipt {
	var sends int
	proposal := Proposal{Cluster: c.node.seat.Load().cluster, Ticket: c.ticket, Commands: commands}
	receipt, err := NewPeerV1Client(c.client).PeerPropose(oncrpc.CountSends(ctx, &sends), proposal)
	if err != nil {
		c.node.config.Logger.Warn("cannot forward calls to the leader", "leader", c.reign.leader.Name, "error", err)
		c.hangUp()
	}
	switch {
	case err != nil && (sends == 0 || proposal.Ticket == 0): // nothing runs without a ticket
		return Receipt{Fate: DECLINED}
	case err != nil, sends > 1 && receipt.Fate != COMMITTED: // a refusal speaks only for the last copy
		return Receipt{Fate: IN_DOUBT}
	}
	return receipt
}

func (c *courier) connect(ctx context.Context, reign *reign) bool {
	c.hangUp()
	leader, known := find(c.node.seat.Load().members(), reign.leader.is)
	if !known {
		leader = reign.leader
	}
	a := c.node.config.locate(ctx, leader)
	if a.err == nil {
		c.reign, c.client = reign, c.node.config.dial(a.address)
	}
	return a.err == nil
}

func (c *courier) hangUp() {
	if c.client != nil {
		c.client.Close()
	}
	c.reign, c.client, c.ticket = nil, nil, 0
}

// propose puts commands in this node's log, or a barrier if there are none.
//
// A read needs a barrier: Raft's VerifyLeader may count a heartbeat that was
// answered before the read came.
func (n *Node) propose(ctx context.Context, commands []byte) Receipt {
	s := n.seat.Load()
	if len(commands) > 0 {
		defer n.fsm.expect(commands)()
	}
	future, err := await(ctx, func() raft.Future {
		if len(commands) == 0 {
			return s.Barrier(n.config.leaderPatience())
		}
		return s.ApplyLog(raft.Log{Data: commands, Extensions: checksum(commands)}, n.config.leaderPatience())
	})
	switch {
	case err == raft.ErrNotLeader, err == raft.ErrEnqueueTimeout, err == raft.ErrLeadershipTransferInProgress:
		return Receipt{Fate: DECLINED}
	case err != nil, n.Failure().Err() != nil: // after a failure, entries pass without being applied
		return Receipt{Fate: IN_DOUBT}
	case len(commands) == 0:
		return Receipt{Fate: COMMITTED, Number: n.fsm.applied()}
	}
	if results, _ := future.(raft.ApplyFuture).Response().([]byte); len(results) > 0 {
		return Receipt{Fate: COMMITTED, Results: results}
	}
	return Receipt{Fate: IN_DOUBT}
}
