package kvprog

import (
	"context"
	"math/rand/v2"

	"github.com/hapax-rpc/hapax/oncrpc"
)

// clerks is version 2. A clerk makes one call at a time, so concurrent calls
// each take a clerk of their own.
type clerks struct {
	route *route
	pool  *slotPool
}

// next numbers a call. Gaps are fine, so a number that was abandoned needs no
// winning back: the next write makes it stale.
func (s *slot) next() KVClerk {
	if s.seq == 0 {
		s.clerk = uint64(rand.Int64())
	}
	s.seq++
	return KVClerk{ID: s.clerk, Seq: s.seq, Ack: s.ack}
}

func (c *clerks) get(ctx context.Context, key KVKey) (KVResult, error) {
	s, err := c.pool.take(ctx)
	if err != nil {
		return KVResult{}, err
	}
	defer c.pool.put(s)
	args := KVClerkGetArgs{Clerk: s.next(), Key: key}
	return read(ctx, c.route, func(ctx context.Context, rpc *oncrpc.Client) (KVResult, KVStatus, error) {
		return withStatus(NewKVV2Client(rpc).KVClerkGet(ctx, args))
	})
}

func (c *clerks) write(ctx context.Context, w KVWrite) (KVResult, error) {
	s, err := c.pool.take(ctx)
	if err != nil {
		return KVResult{}, err
	}
	defer c.pool.put(s)
	return c.writeAs(ctx, s, w)
}

func (c *clerks) writeAs(ctx context.Context, s *slot, w KVWrite) (KVResult, error) {
	args := KVClerkWriteArgs{Clerk: s.next(), Write: w}
	outcome := request[KVResult]{large: w.large(), call: func(ctx context.Context, rpc *oncrpc.Client) (KVResult, KVStatus, error) {
		return withStatus(NewKVV2Client(rpc).KVClerkWrite(ctx, args))
	}}.send(ctx, c.route)
	if outcome.settled() {
		s.ack = s.seq
		s.keepsData = len(outcome.result.Entry.Value) > 0
	}
	return outcome.result, outcome.writeError(ctx)
}

// close acks the last replies that are worth a call: those with a value.
func (c *clerks) close(ctx context.Context) error {
	for _, s := range c.pool.drain() {
		if !s.keepsData {
			continue
		}
		if _, err := c.writeAs(ctx, s, KVWrite{Op: KV_OP_NONE}); err != nil {
			return err
		}
	}
	return nil
}
