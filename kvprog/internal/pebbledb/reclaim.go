package pebbledb

import (
	"context"
	"sync"
	"time"
)

// Pebble drops deleted data when later writes push the deletion down to it, which
// in a quiet database is never. So the database compacts what it is told is deleted.
const (
	reclaimDelay = 5 * time.Second // lets a burst of deletions share one compaction
	minGarbage   = 1 << 20
	// maxRewrite is the most bytes that a compaction may rewrite for each that it frees.
	maxRewrite = 8
)

// garbage is so many deleted bytes, whose keys lie from first to last.
type garbage struct {
	first, last string
	bytes       uint64
}

func (g *garbage) add(more garbage) {
	if g.bytes == 0 {
		*g = more
		return
	}
	g.first = min(g.first, more.first)
	g.last = max(g.last, more.last)
	g.bytes += more.bytes
}

// A reclaimer has a goroutine only while there is garbage to look at.
type reclaimer struct {
	mu      sync.Mutex
	fresh   garbage            // not yet looked at
	cancel  context.CancelFunc // nil while there is no goroutine
	stopped bool
	running sync.WaitGroup

	waiting garbage // too little to be worth a compaction so far
}

// Reclaim tells db that committed batches have deleted about so many bytes, with
// keys from first to last. Their space is freed in the background, a few seconds
// later, once it is a megabyte and an eighth of what those keys' range takes.
func (db *DB) Reclaim(first, last []byte, bytes uint64) {
	r := &db.reclaimer
	r.mu.Lock()
	defer r.mu.Unlock()
	if bytes == 0 || r.stopped {
		return
	}
	r.fresh.add(garbage{string(first), string(last), bytes})
	if r.cancel == nil {
		ctx, cancel := context.WithCancel(context.Background())
		r.cancel = cancel
		r.running.Go(func() { db.reclaim(ctx) })
	}
}

func (db *DB) reclaim(ctx context.Context) {
	r := &db.reclaimer
	for {
		select {
		case <-time.After(reclaimDelay):
		case <-ctx.Done():
			return
		}
		fresh := r.take()
		if fresh.bytes == 0 {
			return
		}
		r.waiting.add(fresh)
		if db.compact(ctx, r.waiting) {
			r.waiting = garbage{}
		} else {
			db.compact(ctx, fresh) // it may be dense, though the whole is not
		}
	}
}

// take returns the fresh garbage. If there is none, the goroutine must end.
func (r *reclaimer) take() garbage {
	r.mu.Lock()
	defer r.mu.Unlock()
	fresh := r.fresh
	r.fresh = garbage{}
	if fresh.bytes == 0 {
		r.cancel()
		r.cancel = nil
	}
	return fresh
}

// compact frees g if that is worth the work. Pebble reports its errors to the Failure.
func (db *DB) compact(ctx context.Context, g garbage) bool {
	start, end := []byte(g.first), []byte(g.last+"\x00")
	size, err := db.EstimateDiskUsage(start, end)
	if err != nil || g.bytes < max(minGarbage, size/maxRewrite) {
		return false
	}
	// In pieces, so that the compactions which writes wait for can come between.
	return db.Compact(ctx, start, end, true) == nil
}

func (r *reclaimer) stop() {
	r.mu.Lock()
	r.stopped = true
	if r.cancel != nil {
		r.cancel()
	}
	r.mu.Unlock()
	r.running.Wait()
}
