package cluster

import (
	"context"
	"math/rand/v2"

	"github.com/hapax-rpc/hapax/oncrpc"
)

// A service answers the program of cluster.x.
type service struct {
	*Node
	firstTicket uint64 // random, so that no ticket outlasts a restart
}

func newService(n *Node) *service { return &service{Node: n, firstTicket: 1 + rand.Uint64()>>1} }

func (v *service) PeerReport(context.Context, *oncrpc.Call) (Report, error) {
	r := Report{Self: v.self, Listed: v.listed(), AppliedIndex: v.fsm.applied()}
	if s := v.raft.Load(); s != nil {
		r.Cluster = s.cluster
		r.Leads = s.leads()
		r.Term = s.CurrentTerm()
		r.LastIndex = s.LastIndex()
		r.Members = s.members()
	}
	return r, nil
}

func (v *service) PeerPropose(ctx context.Context, call *oncrpc.Call, p Proposal) (Receipt, error) {
	if !v.isNode(call.Peer.TLS) {
		return Receipt{}, oncrpc.ErrAuthTooWeak
	}
	if ticket := v.firstTicket + call.Peer.Conn; p.Ticket != ticket {
		return Receipt{Outcome: NEW_TICKET, Number: ticket}, nil
	}
	if s := v.raft.Load(); s == nil || s.cluster != p.Cluster {
		return Receipt{Outcome: DECLINED}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, v.config.callTimeout())
	defer cancel()
	if len(p.Commands) == 0 {
		return v.readIndex(ctx), nil
	}
	return v.serveProposal(ctx, p.Commands), nil
}

func (v *service) PeerDetails(context.Context, *oncrpc.Call) (Details, error) {
	return v.Details(), nil
}

func (v *service) PeerAdd(ctx context.Context, call *oncrpc.Call, m Member) (Ruling, error) {
	return v.change(ctx, call, m, v.add), nil
}

func (v *service) PeerRemove(ctx context.Context, call *oncrpc.Call, m Member) (Ruling, error) {
	return v.change(ctx, call, m, v.remove), nil
}
