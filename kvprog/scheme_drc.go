package kvprog

import (
	"context"
	"fmt"

	"github.com/hapax-rpc/hapax/oncrpc"
)

// xids is version 1, where only its XID tells a retry from a new write.
type xids struct{ route *route }

func (x xids) get(ctx context.Context, key KVKey) (KVResult, error) {
	return read(ctx, x.route, func(ctx context.Context, rpc *oncrpc.Client) (KVResult, KVStatus, error) {
		return withStatus(NewKVV1Client(rpc).KVGet(ctx, key))
	})
}

func (x xids) write(ctx context.Context, w KVWrite) (KVResult, error) {
	request := request[KVResult]{large: w.large(), unnumbered: true}
	request.call = func(ctx context.Context, rpc *oncrpc.Client) (KVResult, KVStatus, error) {
		v1 := NewKVV1Client(rpc)
		switch w.Op {
		case KV_OP_PUT:
			return withStatus(v1.KVPut(ctx, w.Put))
		case KV_OP_APPEND:
			return withStatus(v1.KVAppend(ctx, w.Append))
		case KV_OP_DELETE:
			return withStatus(v1.KVDelete(ctx, w.Key))
		case KV_OP_CREATE:
			return withStatus(v1.KVCreate(ctx, w.Create))
		case KV_OP_SWAP:
			return withStatus(v1.KVSwap(ctx, w.Swap))
		default:
			return KVResult{}, KV_OK, fmt.Errorf("version 1 has no procedure for the op %v", w.Op)
		}
	}
	outcome := request.send(ctx, x.route)
	return outcome.result, outcome.writeError(ctx)
}

func (xids) close(context.Context) error { return nil }
