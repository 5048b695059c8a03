package kvserver

import (
	"context"
	"crypto/rand"

	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/kvprog/internal/machine"
	"github.com/hapax-rpc/hapax/oncrpc"
)

func (r *responder) KVSessionOpen(ctx context.Context, call *oncrpc.Call, slots uint32) (kvprog.KVSessionResult, error) {
	session := kvprog.KVSession{
		Slots:   min(slots, kvprog.KV_MAX_SLOTS),
		LeaseMs: uint32(r.server.config.Lease.Milliseconds()),
	}
	rand.Read(session.ID[:])
	c := r.begin(machine.OPEN)
	c.Client = machine.SessionID(session.ID)
	c.Count = session.Slots
	return kvprog.KVSessionResult{Status: noted(call, r.commitRepeatable(ctx, call)), Session: session}, nil
}

func (r *responder) KVSessionRenew(ctx context.Context, call *oncrpc.Call, id kvprog.KVSessionID) (kvprog.KVStatus, error) {
	r.begin(machine.RENEW).Client = machine.SessionID(id)
	return noted(call, r.commitRepeatable(ctx, call)), nil
}

func (r *responder) KVSessionClose(ctx context.Context, call *oncrpc.Call, id kvprog.KVSessionID) (kvprog.KVStatus, error) {
	r.begin(machine.CLOSE).Client = machine.SessionID(id)
	return noted(call, r.detachAndCommit(ctx, call)), nil
}

// detachAndCommit commits a command whose reply carries no value.
func (r *responder) detachAndCommit(ctx context.Context, call *oncrpc.Call) kvprog.KVStatus {
	if !r.detach(call) {
		return kvprog.KV_UNAVAILABLE
	}
	return r.commit(ctx, call)
}

// commitRepeatable commits a command that does no harm if it runs twice, so that
// "try again" is all that its caller needs to know of a failure.
func (r *responder) commitRepeatable(ctx context.Context, call *oncrpc.Call) kvprog.KVStatus {
	if status := r.detachAndCommit(ctx, call); status != kvprog.KV_UNKNOWN {
		return status
	}
	return kvprog.KV_UNAVAILABLE
}
