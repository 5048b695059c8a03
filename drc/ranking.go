package drc

import (
	"container/heap"
	"time"
)

// A measure is one of the two things that the cache runs out of.
type measure int

const (
	inEntries measure = iota
	inBytes
	measures
)

// A standing is a client's place in a ranking, as of the last time it was consulted.
type standing struct {
	held  int
	since time.Duration // when its oldest entry was used
	index int           // in the heap
	stale bool
}

// A ranking is a heap of clients with the next to lose an entry on top. That is the
// one that holds the most, which cannot be below the average; among equals, it is
// the one with the oldest entry.
//
// It is brought up to date only when it is consulted, so a cache with room, and the
// limit that does not bind, cost nothing.
type ranking struct {
	measure measure
	heap    []*client
	stale   []*client
}

func (r *ranking) touch(c *client) {
	if s := &c.standings[r.measure]; !s.stale {
		s.stale, r.stale = true, append(r.stale, c)
	}
}

// victim returns the entry to evict next.
func (r *ranking) victim(entries *table) ref {
	for _, c := range r.stale {
		s := &c.standings[r.measure]
		if s.stale, s.held = false, c.held[r.measure]; s.held > 0 {
			s.since = entries.at(c.recent.oldest).used
		}
		heap.Fix(r, s.index)
	}
	r.stale = r.stale[:0]
	return r.heap[0].recent.oldest
}

func (r *ranking) at(i int) *standing { return &r.heap[i].standings[r.measure] }

func (r *ranking) Len() int { return len(r.heap) }

func (r *ranking) Less(i, j int) bool {
	a, b := r.at(i), r.at(j)
	return a.held > b.held || a.held == b.held && a.since < b.since
}

func (r *ranking) Swap(i, j int) {
	r.heap[i], r.heap[j] = r.heap[j], r.heap[i]
	r.at(i).index, r.at(j).index = i, j
}

func (r *ranking) Push(c any) {
	r.heap = append(r.heap, c.(*client))
	r.at(r.Len() - 1).index = r.Len() - 1
}

// Pop is never called: a client that is forgotten holds nothing, and waits at the
// bottom to be used again.
func (r *ranking) Pop() any { panic("drc: a ranking never shrinks") }
