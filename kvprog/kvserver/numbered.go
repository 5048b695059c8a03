package kvserver

import (
	"context"
	"crypto/rand"

	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/kvprog/internal/machine"
	"github.com/hapax-rpc/hapax/oncrpc"
)

// Versions 2 and 3, whose writes carry sequence numbers.

func (r *responder) KVClerkNull(context.Context, *oncrpc.Call) error   { return nil }
func (r *responder) KVSessionNull(context.Context, *oncrpc.Call) error { return nil }

func (r *responder) KVClerkGet(ctx context.Context, call *oncrpc.Call, args kvprog.KVClerkGetArgs) (kvprog.KVResult, error) {
	c := r.begin(machine.RENEW)
	c.Client, c.Ack = machine.ClerkID(args.Clerk.ID), args.Clerk.Ack
	// A clerk that has never written is a stranger, and may read all the same.
	if status := r.commitRepeatable(ctx, call); status == kvprog.KV_UNAVAILABLE {
		return r.entry(call, status)
	}
	return r.KVGet(ctx, call, args.Key)
}

func (r *responder) KVClerkWrite(ctx context.Context, call *oncrpc.Call, args kvprog.KVClerkWriteArgs) (kvprog.KVResult, error) {
	c := r.beginNumbered(&args.Write)
	c.Client, c.Seq, c.Ack = machine.ClerkID(args.Clerk.ID), args.Clerk.Seq, args.Clerk.Ack
	return r.entry(call, r.commit(ctx, call))
}

func (r *responder) KVSessionGet(ctx context.Context, call *oncrpc.Call, key kvprog.KVKey) (kvprog.KVResult, error) {
	return r.KVGet(ctx, call, key)
}

func (r *responder) KVSessionWrite(ctx context.Context, call *oncrpc.Call, args kvprog.KVSlotWriteArgs) (kvprog.KVResult, error) {
	c := r.beginNumbered(&args.Write)
	c.Client, c.Slot, c.Seq = machine.SessionID(args.Session), args.Slot, args.Seq
	return r.entry(call, r.commit(ctx, call))
}

func (r *responder) KVSessionOpen(ctx context.Context, call *oncrpc.Call, slots uint32) (kvprog.KVSessionResult, error) {
	session := kvprog.KVSession{
		Slots:   min(slots, kvprog.KV_MAX_SLOTS),
		LeaseMs: uint32(r.server.config.Lease.Milliseconds()),
	}
	rand.Read(session.ID[:])
	c := r.begin(machine.OPEN)
	c.Client, c.Count = machine.SessionID(session.ID), session.Slots
	return kvprog.KVSessionResult{Status: noted(call, r.commitRepeatable(ctx, call)), Session: session}, nil
}

func (r *responder) KVSessionRenew(ctx context.Context, call *oncrpc.Call, id kvprog.KVSessionID) (kvprog.KVStatus, error) {
	r.begin(machine.RENEW).Client = machine.SessionID(id)
	return noted(call, r.commitRepeatable(ctx, call)), nil
}

func (r *responder) KVSessionClose(ctx context.Context, call *oncrpc.Call, id kvprog.KVSessionID) (kvprog.KVStatus, error) {
	r.begin(machine.CLOSE).Client = machine.SessionID(id)
	return noted(call, r.commit(ctx, call)), nil
}

func (r *responder) beginNumbered(w *kvprog.KVWrite) *machine.Command {
	c := r.begin(machine.NUMBERED_WRITE)
	switch w.Op {
	case kvprog.KV_OP_PUT:
		setWrite(c, w.Op, w.Put.Key, w.Put.Value)
	case kvprog.KV_OP_APPEND:
		setWrite(c, w.Op, w.Append.Key, w.Append.Value)
	case kvprog.KV_OP_DELETE:
		setWrite(c, w.Op, w.Key, nil)
	case kvprog.KV_OP_CREATE:
		setWrite(c, w.Op, w.Create.Key, w.Create.Value).Verifier = w.Create.Verifier
	case kvprog.KV_OP_SWAP:
		setWrite(c, w.Op, w.Swap.Key, w.Swap.Value).Revision = w.Swap.Revision
	}
	return c
}
