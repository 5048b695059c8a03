package kvserver

import (
	"context"

	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/kvprog/internal/machine"
	"github.com/hapax-rpc/hapax/oncrpc"
)

func (r *responder) KVNull(context.Context, *oncrpc.Call) error { return nil }

func (r *responder) KVGet(ctx context.Context, call *oncrpc.Call, key kvprog.KVKey) (kvprog.KVResult, error) {
	return r.entry(call, r.get(ctx, call, key))
}

func (r *responder) KVPut(ctx context.Context, call *oncrpc.Call, args kvprog.KVPair) (kvprog.KVResult, error) {
	setWrite(r.begin(machine.WRITE), kvprog.KV_OP_PUT, args.Key, args.Value)
	return r.entry(call, r.commit(ctx, call))
}

func (r *responder) KVAppend(ctx context.Context, call *oncrpc.Call, args kvprog.KVPair) (kvprog.KVResult, error) {
	setWrite(r.begin(machine.WRITE), kvprog.KV_OP_APPEND, args.Key, args.Value)
	return r.entry(call, r.commit(ctx, call))
}

func (r *responder) KVDelete(ctx context.Context, call *oncrpc.Call, key kvprog.KVKey) (kvprog.KVResult, error) {
	setWrite(r.begin(machine.WRITE), kvprog.KV_OP_DELETE, key, nil)
	return r.entry(call, r.commit(ctx, call))
}

func (r *responder) KVCreate(ctx context.Context, call *oncrpc.Call, args kvprog.KVCreateArgs) (kvprog.KVResult, error) {
	setWrite(r.begin(machine.WRITE), kvprog.KV_OP_CREATE, args.Key, args.Value).Verifier = args.Verifier
	return r.entry(call, r.commit(ctx, call))
}

func (r *responder) KVSwap(ctx context.Context, call *oncrpc.Call, args kvprog.KVSwapArgs) (kvprog.KVResult, error) {
	setWrite(r.begin(machine.WRITE), kvprog.KV_OP_SWAP, args.Key, args.Value).Revision = args.Revision
	return r.entry(call, r.commit(ctx, call))
}

func (r *responder) KVList(ctx context.Context, call *oncrpc.Call, args kvprog.KVListArgs) (kvprog.KVListResult, error) {
	page, status := r.list(ctx, call, args)
	return kvprog.KVListResult{Status: noted(call, status), Page: page}, nil
}

func (r *responder) KVNextID(ctx context.Context, call *oncrpc.Call) (kvprog.KVIDResult, error) {
	id, status := r.nextID(ctx, call)
	return kvprog.KVIDResult{Status: noted(call, status), ID: id}, nil
}

func (r *responder) KVStats(context.Context, *oncrpc.Call) (kvprog.KVStats, error) {
	stats := kvprog.KVStats{Epoch: r.server.epoch}
	for _, c := range r.server.Counters() {
		stats.Counters = append(stats.Counters, kvprog.KVCounter{Name: c.Name, Value: c.Value})
	}
	return stats, nil
}

// setWrite gives c the parts that all writes have, and returns its write.
func setWrite(c *machine.Command, op kvprog.KVOp, key kvprog.KVKey, value kvprog.KVValue) *machine.Write {
	c.Write.Op, c.Write.Key, c.Write.Value = int32(op), string(key), value
	return &c.Write
}
