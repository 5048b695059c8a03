package cluster

import (
	"context"
	"math/rand/v2"
	"sync"

	"github.com/hapax-rpc/hapax/kvprog/internal/machine"
	"github.com/hapax-rpc/hapax/oncrpc"
)

// A service answers the program of cluster.x.
type service struct {
	*Node
	firstTicket uint64     // random, so that no ticket outlasts a restart
	changing    sync.Mutex // held while the members are judged and changed
}

func newService(n *Node) *service { return &service{Node: n, firstTicket: 1 + rand.Uint64()>>1} }

func (v *service) PeerReport(context.Context, *oncrpc.Call) (Report, error) {
	r := Report{Self: v.self, Listed: v.listed(), AppliedIndex: v.fsm.applied()}
	if s := v.seat.Load(); s != nil {
		r.Cluster, r.Leads, r.Term, r.LastIndex, r.Members = s.cluster, s.leads(), s.CurrentTerm(), s.LastIndex(), s.members()
	}
	return r, nil
}

func (v *service) PeerPropose(ctx context.Context, call *oncrpc.Call, p Proposal) (Receipt, error) {
	if !v.isNode(call.Peer.TLS) {
		return Receipt{}, oncrpc.ErrAuthTooWeak
	}
	if ticket := v.firstTicket + call.Peer.Conn; p.Ticket != ticket {
		return Receipt{Fate: NEW_TICKET, Number: ticket}, nil
	}
	if s := v.seat.Load(); s == nil || s.cluster != p.Cluster {
		return Receipt{Fate: DECLINED}, nil
	}
	// Once in the log, a command that cannot be read would stop every node.
	if err := eachCommand(p.Commands, func(*machine.Command) error { return nil }); err != nil {
		v.config.Logger.Warn("declining another node's commands", "peer", call.Peer.String(), "error", err)
		return Receipt{Fate: DECLINED}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, v.config.callTimeout())
	defer cancel()
	return v.propose(ctx, p.Commands), nil
}

func (v *service) PeerAdd(ctx context.Context, call *oncrpc.Call, m Member) (Ruling, error) {
	return v.change(ctx, call, m, v.add), nil
}

func (v *service) PeerRemove(ctx context.Context, call *oncrpc.Call, m Member) (Ruling, error) {
	return v.change(ctx, call, m, v.remove), nil
}
