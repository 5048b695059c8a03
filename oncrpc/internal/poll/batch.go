package poll

import "sync"

const (
	// MaxBatch is the most streams that are reported ready, read or written at once.
	MaxBatch = 64
	// minRing is the smallest batch for which io_uring is cheaper than plain calls.
	minRing = 3
)

// A Transfer is one read or write that never waits, and its result.
type Transfer struct {
	Stream *Stream
	Buf    []byte // on the heap, and not empty
	N      int
	Err    error
	done   bool
}

// A Batcher reads or writes many streams: with one system call where Linux's io_uring
// can be had, and otherwise with one for each. The zero value is ready to use.
type Batcher struct {
	mu    sync.Mutex
	ring  *ring
	tried bool
}

// Read makes up to MaxBatch reads.
func (b *Batcher) Read(transfers []Transfer) { b.do(transfers, false) }

// Write makes up to MaxBatch writes.
func (b *Batcher) Write(transfers []Transfer) { b.do(transfers, true) }

func (b *Batcher) do(transfers []Transfer, write bool) {
	if len(transfers) >= minRing && b.mu.TryLock() {
		if !b.tried {
			b.ring = newRing()
			b.tried = true
		}
		if b.ring != nil {
			b.ring.do(transfers, write)
		}
		b.mu.Unlock()
	}
	for i := range transfers {
		switch t := &transfers[i]; {
		case t.done:
		case write:
			t.N, t.Err = t.Stream.TryWrite(t.Buf, false)
		default:
			t.N, t.Err = t.Stream.TryRead(t.Buf)
		}
	}
}

// Close frees the ring. Later batches are made in the plain way.
func (b *Batcher) Close() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.ring != nil {
		b.ring.close()
	}
	b.ring = nil
	b.tried = true
}
