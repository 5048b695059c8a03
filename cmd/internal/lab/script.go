package lab

import (
	"cmp"

	"github.com/hapax-rpc/hapax/cmd/internal/sequence"
	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/oncrpc/fault"
)

// script is the proxy's Script.
func (t tap) script(m fault.Message) []fault.Fault {
	n := t.network
	n.mu.Lock()
	defer n.mu.Unlock()
	id := callID{m.Client.Addr, t.server, m.XID}
	switch {
	case n.over:
		return nil
	case m.Reply:
		return n.fateOfReply(n.exchange(id, nil), m.Bytes)
	}
	return n.fateOfCall(n.exchange(id, m.Bytes), t.server)
}

func (n *network) planned(x *exchange) bool {
	return x != nil && n.plan != nil && x.writes() && x.value == n.subject
}

func (n *network) fateOfCall(x *exchange, server string) []fault.Fault {
	x.copies++
	x.unseen = true
	x.held = false
	switch {
	case n.planned(x):
		if n.copies == len(n.plan) {
			return drop
		}
		t := n.plan[n.copies]
		if t.afterReply && n.tally(n.subject).answered == 0 || t.server != "" && t.server != server {
			return drop
		}
		n.copies++
		x.unseen = false
		x.held = len(t.call) > 0 && t.call[0].Until != nil
		return t.call
	case x.copies > 1, x.label == "" && n.silent:
		return drop // Loopback loses nothing, so the first copy will do.
	case n.losing:
		n.losing = false
		x.unseen = false
		return drop
	}
	x.unseen = false
	return nil
}

func (n *network) fateOfReply(x *exchange, reply []byte) []fault.Fault {
	if !n.planned(x) {
		return nil
	}
	switch result, _ := x.decodeReply(reply); result.Status {
	case kvprog.KV_UNAVAILABLE, kvprog.KV_UNKNOWN:
		n.spoiled = true
	case kvprog.KV_BADSESSION:
		n.spoiled = n.spoiled || n.replies == 0
	}
	n.replies++
	if n.replies > len(n.plan) {
		return nil
	}
	return n.plan[n.replies-1].reply
}

// hold returns faults that keep a call in the network, and a function that lets it go on.
func (n *network) hold(server string) (faults []fault.Fault, release func()) {
	gate := make(chan struct{})
	return []fault.Fault{{Action: fault.Delay, Until: gate}}, func() {
		n.locked(func() {
			n.diagram.add(step{Step: sequence.Step{Kind: sequence.Call, From: networkLane, To: cmp.Or(server, cacheLane), Label: "arrives at last"}}, networkLane)
		})
		close(gate)
	}
}
