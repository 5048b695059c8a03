package pebbledb

import (
	"bytes"
	"context"
	"slices"
	"sync"
	"time"
)

// Pebble drops deleted data when later writes push the deletion down to it, which
// in a quiet database is never. So the database compacts what it is told is deleted.
const (
	reclaimDelay = 3 * time.Second // lets a burst of deletions share one compaction
	minGarbage   = 1 << 20
	// maxRewrite is the most bytes that a compaction may rewrite for each that it frees.
	maxRewrite = 8
)

// Garbage is so many deleted bytes, whose keys lie from First to Last.
type Garbage struct {
	First, Last []byte
	Bytes       uint64
}

// Add adds n bytes, whose keys lie from first to last. It copies the keys.
func (g *Garbage) Add(first, last []byte, n uint64) {
	if g.Bytes == 0 || bytes.Compare(first, g.First) < 0 {
		g.First = append(g.First[:0], first...)
	}
	if g.Bytes == 0 || bytes.Compare(last, g.Last) > 0 {
		g.Last = append(g.Last[:0], last...)
	}
	g.Bytes += n
}

// A reclaimer has a goroutine only while there is garbage to look at.
type reclaimer struct {
	mu      sync.Mutex
	fresh   Garbage            // not yet looked at
	cancel  context.CancelFunc // nil while there is no goroutine
	stopped bool
	running sync.WaitGroup

	waiting Garbage // too little to be worth a compaction so far
}

// Reclaim tells db that committed batches have deleted about n bytes, with
// keys from first to last. Their space is freed in the background, a few seconds
// later, once it is a megabyte and an eighth of what those keys' range takes.
func (db *DB) Reclaim(first, last []byte, n uint64) {
	r := &db.reclaimer
	r.mu.Lock()
	defer r.mu.Unlock()
	if n == 0 || r.stopped {
		return
	}
	r.fresh.Add(first, last, n)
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
		if fresh.Bytes == 0 {
			return
		}
		r.waiting.Add(fresh.First, fresh.Last, fresh.Bytes)
		freed := db.compact(ctx, r.waiting)
		if freed {
			r.waiting = Garbage{}
		} else {
			db.compact(ctx, fresh) // it may be dense, though the whole is not
		}
	}
}

// take returns the fresh garbage. If there is none, the goroutine must end.
func (r *reclaimer) take() Garbage {
	r.mu.Lock()
	defer r.mu.Unlock()
	fresh := r.fresh
	r.fresh = Garbage{}
	if fresh.Bytes == 0 {
		r.cancel()
		r.cancel = nil
	}
	return fresh
}

// compact frees g if that is worth the work. Pebble reports its errors to the Failure.
func (db *DB) compact(ctx context.Context, g Garbage) bool {
	start, end := g.First, slices.Concat(g.Last, []byte{0})
	size, err := db.EstimateDiskUsage(start, end)
	if err != nil || g.Bytes < max(minGarbage, size/maxRewrite) {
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
