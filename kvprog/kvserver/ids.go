package kvserver

import (
	"context"
	"sync"

	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/kvprog/internal/machine"
	"github.com/hapax-rpc/hapax/oncrpc"
)

// An idBatch is the ids that this server has reserved and not handed out.
type idBatch struct {
	refilling chan struct{} // holds a token while a reservation is on its way

	mu    sync.Mutex
	given uint64
	last  uint64
}

// take hands out the next id, unless the batch is spent or is older than the
// one that ends at reserved: another server's, whose ids are higher.
func (b *idBatch) take(reserved uint64) (id uint64, ok bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.given == b.last || b.last < reserved {
		return 0, false
	}
	b.given++
	return b.given, true
}

// refill replaces the batch by the n ids that end at last, and takes the first.
func (b *idBatch) refill(last uint64, n uint32) uint64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.given = last - uint64(n) + 1
	b.last = last
	return b.given
}

func (r *responder) KVNextID(ctx context.Context, call *oncrpc.Call) (kvprog.KVIDResult, error) {
	id, status := r.nextID(ctx, call)
	return kvprog.KVIDResult{Status: noted(call, status), ID: id}, nil
}

// nextID returns an id above all that were handed out before the call came.
func (r *responder) nextID(ctx context.Context, call *oncrpc.Call) (uint64, kvprog.KVStatus) {
	if !r.detach(call) {
		return 0, kvprog.KV_UNAVAILABLE
	}
	view, err := r.server.backend.Read(ctx)
	if err != nil {
		return 0, kvprog.KV_UNAVAILABLE
	}
	reserved := view.LastID()
	view.Release()

	batch := &r.server.ids
	if id, ok := batch.take(reserved); ok {
		return id, kvprog.KV_OK
	}
	select {
	case batch.refilling <- struct{}{}:
		defer func() { <-batch.refilling }()
	case <-ctx.Done():
		return 0, kvprog.KV_UNAVAILABLE
	}
	if id, ok := batch.take(reserved); ok {
		return id, kvprog.KV_OK
	}
	// The mark is final before any id under it is served, so none comes twice.
	c := r.begin(machine.RESERVE_IDS)
	c.Count = uint32(r.server.config.IDBatch)
	if status := r.commitRepeatable(ctx, call); status != kvprog.KV_OK {
		return 0, status
	}
	return batch.refill(r.result.Number, c.Count), kvprog.KV_OK
}
