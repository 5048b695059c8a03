package kvserver

import (
	"context"

	"github.com/hapax-rpc/hapax/internal/bufpool"
	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/kvprog/internal/machine"
	"github.com/hapax-rpc/hapax/oncrpc"
)

// The procedures that read. None holds a view while it waits for its client.

func (r *responder) KVGet(ctx context.Context, call *oncrpc.Call, key kvprog.KVKey) (kvprog.KVResult, error) {
	result := r.answer(call, r.get(ctx, call, string(key)))
	if value := result.Entry.Value; len(value) > smallReply {
		// The reply is sent from this copy of the value, which is no longer the responder's.
		r.result.Value = nil
		call.Lend(value, func() { bufpool.Put(value) })
	}
	return result, nil
}

func (r *responder) KVSessionGet(ctx context.Context, call *oncrpc.Call, key kvprog.KVKey) (kvprog.KVResult, error) {
	return r.KVGet(ctx, call, key)
}

func (r *responder) KVClerkGet(ctx context.Context, call *oncrpc.Call, args kvprog.KVClerkGetArgs) (kvprog.KVResult, error) {
	c := r.begin(machine.RENEW)
	c.Client = machine.ClerkID(args.Clerk.ID)
	c.Ack = args.Clerk.Ack
	// A clerk that has never written is a stranger, and may read all the same.
	if status := r.commitRepeatable(ctx, call); status == kvprog.KV_UNAVAILABLE {
		return r.answer(call, status), nil
	}
	return r.KVGet(ctx, call, args.Key)
}

func (r *responder) get(ctx context.Context, call *oncrpc.Call, key string) kvprog.KVStatus {
	if !r.detach(call) {
		return kvprog.KV_UNAVAILABLE
	}
	size := 0
	for {
		room, ok := r.reserve(call, size)
		if !ok {
			return kvprog.KV_UNAVAILABLE
		}
		info, err := r.fetch(ctx, key, room)
		need := machine.ReplySize(info.Size)
		switch {
		case err != nil:
			return kvprog.KV_UNAVAILABLE
		case key == "":
			return kvprog.KV_INVAL
		case info.Revision == 0:
			return kvprog.KV_NOENT
		case need > call.MaxReply:
			return kvprog.KV_USE_TCP
		case need <= room:
			return kvprog.KV_OK
		}
		size = need + need/4 // the value may grow meanwhile
	}
}

// fetch describes a key, and makes it the responder's result. It leaves out a value
// that is longer than limit.
func (r *responder) fetch(ctx context.Context, key string, limit int) (machine.Info, error) {
	view, err := r.server.backend.Read(ctx)
	if err != nil {
		return machine.Info{}, err
	}
	defer view.Release()
	value, info, err := view.Get(r.result.Value[:0], key, limit)
	r.result.Number = info.Revision
	r.result.Value = value
	return info, err
}

func (r *responder) KVList(ctx context.Context, call *oncrpc.Call, args kvprog.KVListArgs) (kvprog.KVListResult, error) {
	page, status := r.list(ctx, call, args)
	return kvprog.KVListResult{Status: noted(call, status), Page: page}, nil
}

// list returns a shorter page than was asked for only if the transport carries no more.
func (r *responder) list(ctx context.Context, call *oncrpc.Call, args kvprog.KVListArgs) (kvprog.KVPage, kvprog.KVStatus) {
	if !r.detach(call) {
		return kvprog.KVPage{}, kvprog.KV_UNAVAILABLE
	}
	size, limit := 0, machine.PageLimit(args)
	for {
		room, ok := r.reserve(call, size)
		if !ok {
			return kvprog.KVPage{}, kvprog.KV_UNAVAILABLE
		}
		page, err := r.fetchPage(ctx, args, room)
		switch keys := len(page.Keys); {
		case err != nil:
			return kvprog.KVPage{}, kvprog.KV_UNAVAILABLE
		case page.More && keys == 0: // which the client would ask for again, for ever
			return kvprog.KVPage{}, kvprog.KV_USE_TCP
		case !page.More || keys == limit || room >= min(call.MaxReply, largestReply):
			return page, kvprog.KV_OK
		default:
			size = 2 * (room/keys + 1) * limit
		}
	}
}

func (r *responder) fetchPage(ctx context.Context, args kvprog.KVListArgs, room int) (kvprog.KVPage, error) {
	view, err := r.server.backend.Read(ctx)
	if err != nil {
		return kvprog.KVPage{}, err
	}
	defer view.Release()
	return machine.List(view, args, room)
}
