package cluster

import "github.com/hashicorp/raft"

// Consumer implements [raft.Transport].
func (t transport) Consumer() <-chan raft.RPC { return t.inbox }

// SetHeartbeatHandler leaves Raft's handler unused. That changes the term and the
// state beside the main loop, so a deposed leader could log under its successor's term.
func (t transport) SetHeartbeatHandler(func(raft.RPC)) {}

// fillInbox gives the main loop every message.
func (t transport) fillInbox() {
	t.NetworkTransport.SetHeartbeatHandler(t.takeHeartbeat)
	for {
		select {
		case rpc := <-t.NetworkTransport.Consumer():
			t.deliver(rpc)
		case <-t.node.life.Done():
			return
		}
	}
}

func (t transport) deliver(rpc raft.RPC) {
	select {
	case t.inbox <- rpc:
	case <-t.node.life.Done():
	}
}

// takeHeartbeat answers for a main loop that is busy with the disk, lest the leader
// step down. No commit and no read rests on the answer to a heartbeat.
func (t transport) takeHeartbeat(rpc raft.RPC) {
	select {
	case t.inbox <- rpc:
		return
	default:
	}
	term := rpc.Command.(*raft.AppendEntriesRequest).Term
	if s := t.node.seat.Load(); s != nil && s.CurrentTerm() == term {
		rpc.Respond(&raft.AppendEntriesResponse{Term: term, Success: true}, nil)
	} else {
		t.deliver(rpc)
	}
}
