package cluster

import (
	"context"
	"fmt"
	"time"

	"github.com/hapax-rpc/hapax/kvprog/internal/store"
	"github.com/hapax-rpc/hapax/oncrpc"
)

const (
	// declinedPause is the wait before a leader that declined is asked again.
	declinedPause = 20 * time.Millisecond
	// formerLeaderGrace is how long a former leader's reply is still waited for.
	formerLeaderGrace = 100 * time.Millisecond
)

var errNoLeader = fmt.Errorf("%w: this node can reach no leader", store.ErrUnavailable)

// A forwarder takes proposals to the leader, one at a time.
type forwarder struct {
	node *Node

	leadership *leadership // whose leader client calls
	client     *oncrpc.Client
	ticket     uint64
}

// toLeader has the leader commit commands, or give a read's index if there are
// none. If this node leads, it calls local for that. It proposes commands again
// only when it is sure that they are in no log.
func (f *forwarder) toLeader(ctx context.Context, commands []byte, local func() Receipt) (_ Receipt, leader Member, _ error) {
	for ctx.Err() == nil {
		current := f.node.leadership.Load()
		receipt := Receipt{Outcome: DECLINED}
		pause := declinedPause
		switch {
		case !current.hasLeader():
			pause = time.Until(current.began.Add(f.node.config.leaderPatience()))
			if pause <= 0 {
				return Receipt{}, Member{}, errNoLeader
			}
		case current.leader.is(f.node.self):
			receipt = local()
		default:
			receipt = f.forward(ctx, current, commands)
		}
		if receipt.Outcome == COMMITTED {
			return receipt, current.leader, nil
		}
		if receipt.Outcome != DECLINED && len(commands) > 0 {
			return Receipt{}, Member{}, errInDoubt
		}
		select {
		case <-time.After(pause):
		case <-current.ctx.Done():
		case <-ctx.Done():
		}
	}
	return Receipt{}, Member{}, errNoLeader
}

// forward sends a proposal to another node.
func (f *forwarder) forward(ctx context.Context, current *leadership, commands []byte) Receipt {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(current.ctx, func() { time.AfterFunc(formerLeaderGrace, cancel) })()
	if f.leadership != current {
		if err := f.connect(ctx, current); err != nil {
			return Receipt{Outcome: DECLINED}
		}
	}
	receipt := f.send(ctx, commands)
	if receipt.Outcome == NEW_TICKET {
		f.ticket = receipt.Number
		receipt = f.send(ctx, commands)
	}
	if receipt.Outcome == NEW_TICKET {
		receipt.Outcome = DECLINED
	}
	return receipt
}

func (f *forwarder) send(ctx context.Context, commands []byte) Receipt {
	var sends int
	proposal := Proposal{Cluster: f.node.raft.Load().cluster, Ticket: f.ticket, Commands: commands}
	receipt, err := NewPeerV1Client(f.client).PeerPropose(oncrpc.CountSends(ctx, &sends), proposal)
	if err != nil {
		f.node.config.Logger.Warn("cannot forward calls to the leader", "leader", f.leadership.leader.Name, "error", err)
		f.hangUp()
	}
	switch {
	case err != nil && (sends == 0 || proposal.Ticket == 0): // nothing runs without a ticket
		return Receipt{Outcome: DECLINED}
	case err != nil, sends > 1 && receipt.Outcome != COMMITTED: // a refusal speaks only for the last copy
		return Receipt{Outcome: IN_DOUBT}
	}
	return receipt
}

func (f *forwarder) connect(ctx context.Context, current *leadership) error {
	f.hangUp()
	leader, known := find(f.node.raft.Load().members(), current.leader.is)
	if !known {
		leader = current.leader
	}
	a := f.node.peers().locate(ctx, leader)
	if a.err != nil {
		return a.err
	}
	f.leadership = current
	f.client = f.node.peers().dial(a.address)
	return nil
}

func (f *forwarder) hangUp() {
	if f.client != nil {
		f.client.Close()
	}
	*f = forwarder{node: f.node}
}
