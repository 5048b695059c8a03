package kvserver

import (
	"context"
	"errors"
	"fmt"

	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/kvprog/internal/machine"
	"github.com/hapax-rpc/hapax/kvprog/internal/store"
	"github.com/hapax-rpc/hapax/oncrpc"
)

// The procedures that write. Each makes a command of its arguments and ends in write.

func (r *responder) KVPut(ctx context.Context, call *oncrpc.Call, args kvprog.KVPair) (kvprog.KVResult, error) {
	setWrite(r.begin(machine.WRITE), kvprog.KV_OP_PUT, args.Key, args.Value)
	return r.write(ctx, call)
}

func (r *responder) KVAppend(ctx context.Context, call *oncrpc.Call, args kvprog.KVPair) (kvprog.KVResult, error) {
	setWrite(r.begin(machine.WRITE), kvprog.KV_OP_APPEND, args.Key, args.Value)
	return r.write(ctx, call)
}

func (r *responder) KVDelete(ctx context.Context, call *oncrpc.Call, key kvprog.KVKey) (kvprog.KVResult, error) {
	setWrite(r.begin(machine.WRITE), kvprog.KV_OP_DELETE, key, nil)
	return r.write(ctx, call)
}

func (r *responder) KVCreate(ctx context.Context, call *oncrpc.Call, args kvprog.KVCreateArgs) (kvprog.KVResult, error) {
	setWrite(r.begin(machine.WRITE), kvprog.KV_OP_CREATE, args.Key, args.Value).Verifier = args.Verifier
	return r.write(ctx, call)
}

func (r *responder) KVSwap(ctx context.Context, call *oncrpc.Call, args kvprog.KVSwapArgs) (kvprog.KVResult, error) {
	setWrite(r.begin(machine.WRITE), kvprog.KV_OP_SWAP, args.Key, args.Value).Revision = args.Revision
	return r.write(ctx, call)
}

func (r *responder) KVClerkWrite(ctx context.Context, call *oncrpc.Call, args kvprog.KVClerkWriteArgs) (kvprog.KVResult, error) {
	c := r.begin(machine.NUMBERED_WRITE)
	c.Client = machine.ClerkID(args.Clerk.ID)
	c.Seq = args.Clerk.Seq
	c.Ack = args.Clerk.Ack
	return r.numberedWrite(ctx, call, &args.Write)
}

func (r *responder) KVSessionWrite(ctx context.Context, call *oncrpc.Call, args kvprog.KVSlotWriteArgs) (kvprog.KVResult, error) {
	c := r.begin(machine.NUMBERED_WRITE)
	c.Client = machine.SessionID(args.Session)
	c.Slot = args.Slot
	c.Seq = args.Seq
	return r.numberedWrite(ctx, call, &args.Write)
}

func (r *responder) numberedWrite(ctx context.Context, call *oncrpc.Call, w *kvprog.KVWrite) (kvprog.KVResult, error) {
	c := &r.command
	switch w.Op {
	case kvprog.KV_OP_NONE:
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
	default:
		return kvprog.KVResult{}, fmt.Errorf("a write has the unknown op %d", w.Op)
	}
	return r.write(ctx, call)
}

// begin starts the responder's command afresh.
func (r *responder) begin(kind machine.Kind) *machine.Command {
	r.command = machine.Command{}
	r.command.Kind = kind
	r.command.Limits = r.server.limits
	return &r.command
}

// setWrite gives c the parts that all writes have, and returns its write.
func setWrite(c *machine.Command, op kvprog.KVOp, key kvprog.KVKey, value kvprog.KVValue) *machine.Write {
	c.Write.Op = int32(op)
	c.Write.Key = string(key)
	c.Write.Value = value
	return &c.Write
}

// write commits the responder's write, and answers it.
//
// A write for which the RPC server has no room is dropped, and its client sends it
// again. A refusal would stay in the cache as the call's answer, or be told to a
// copy whose first is about to run.
func (r *responder) write(ctx context.Context, call *oncrpc.Call) (kvprog.KVResult, error) {
	if !r.detach(call) {
		return kvprog.KVResult{}, oncrpc.ErrDrop
	}
	size := 0 // of the reply: only an APPEND's carries a value
	if kvprog.KVOp(r.command.Write.Op) == kvprog.KV_OP_APPEND {
		size = r.expectedReply(ctx, call)
	}
	for {
		room, ok := r.reserve(call, size)
		if !ok {
			return kvprog.KVResult{}, oncrpc.ErrDrop
		}
		r.command.Room = uint32(room)
		status, err := r.commitWrite(ctx, call)
		switch {
		case err != nil:
			return kvprog.KVResult{}, err
		case status != machine.NoRoom:
			return r.answer(call, status), nil
		case r.result.Number > uint64(max(call.MaxReply, 0)):
			return r.answer(call, kvprog.KV_USE_TCP), nil
		}
		// Other writes have more than doubled the value meanwhile, or this is a copy
		// whose stored reply is that much longer. Nothing has changed.
		size = largestReply
	}
}

// expectedReply is how long the reply to the responder's APPEND may be. Knowing that
// beforehand lets a large one be committed once.
func (r *responder) expectedReply(ctx context.Context, call *oncrpc.Call) int {
	if !r.server.waits() || call.MaxReply <= smallReply {
		return 0
	}
	// Without a leader it is for the commit to wait, and to say what became of the write.
	ctx, cancel := context.WithTimeout(ctx, r.server.config.ElectionTimeout)
	defer cancel()
	info, err := r.fetch(ctx, r.command.Write.Key, 0)
	if err != nil {
		return largestReply
	}
	return machine.ReplySize(2 * info.Size) // other APPENDs may come first
}

// commit makes the responder's command final, and returns its status. The call
// must be detached.
func (r *responder) commit(ctx context.Context, call *oncrpc.Call) kvprog.KVStatus {
	switch err := r.server.backend.Commit(ctx, &r.command, &r.result); {
	case err == nil:
	case errors.Is(err, store.ErrUnavailable):
		return kvprog.KV_UNAVAILABLE
	default:
		return kvprog.KV_UNKNOWN
	}
	switch r.result.Origin {
	case machine.REPLAYED:
		call.Outcome = oncrpc.Replayed
	case machine.WAITED:
		call.Outcome = oncrpc.Waited
	}
	return kvprog.KVStatus(r.result.Status)
}

// answer makes a kv_result of the responder's result.
func (r *responder) answer(call *oncrpc.Call, status kvprog.KVStatus) kvprog.KVResult {
	if status != kvprog.KV_OK {
		return kvprog.KVResult{Status: noted(call, status)}
	}
	return kvprog.KVResult{Entry: kvprog.KVEntry{Revision: r.result.Number, Value: r.result.Value}}
}

// noted tells the call's observers if status is a refusal, and returns it.
func noted(call *oncrpc.Call, status kvprog.KVStatus) kvprog.KVStatus {
	if !machine.Settles(status) {
		call.Outcome = oncrpc.Refused(status.String())
	}
	return status
}
