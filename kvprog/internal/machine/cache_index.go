package machine

import (
	"cmp"
	"container/heap"
)

// A cache finds a stored reply by its key, and the replies that are next to go. What it
// answers depends only on the replies that it holds, and not on how they came: a
// machine that has loaded them must decide as one that has never stopped.
type cache struct {
	replies  map[[16]byte]*cached
	callers  map[uint64]*caller
	rankings [orders]ranking
}

// A cached is a reply in its caller's list, which is in the order of the numbers.
type cached struct {
	CachedReply
	number       uint64
	older, newer *cached
}

func (c *cached) cost() uint64 { return replyCost + uint64(len(c.Value)) }

// A caller is a client's address, while it has replies in the cache.
type caller struct {
	oldest, newest *cached
	entries, bytes uint64
	places         [orders]int // in each ranking
}

// An order says which caller is the first to lose a reply.
type order int

const (
	byEntries order = iota // the one with the most replies
	byBytes                // the one with the most bytes
	byExpiry               // the one whose oldest reply expires soonest
	orders
)

func newCache() cache {
	c := cache{replies: map[[16]byte]*cached{}, callers: map[uint64]*caller{}}
	for o := range orders {
		c.rankings[o].order = o
	}
	return c
}

// first returns the oldest reply of the first caller in an order. There must be one.
func (c *cache) first(o order) *cached { return c.rankings[o].callers[0].oldest }

// add makes a reply its caller's newest, and returns by how many bytes the cache grew.
func (c *cache) add(reply *cached) uint64 {
	c.replies[reply.Key] = reply
	owner := c.callers[reply.Caller]
	if owner == nil {
		owner = &caller{oldest: reply, newest: reply, entries: 1, bytes: reply.cost()}
		c.callers[reply.Caller] = owner
		for o := range orders {
			heap.Push(&c.rankings[o], owner)
		}
		return reply.cost() + callerCost
	}
	reply.older = owner.newest
	owner.newest.newer = reply
	owner.newest = reply
	owner.entries++
	owner.bytes += reply.cost()
	c.rerank(owner, byEntries, byBytes)
	return reply.cost()
}

// remove takes a reply out, and returns by how many bytes the cache shrank.
func (c *cache) remove(reply *cached) uint64 {
	delete(c.replies, reply.Key)
	owner := c.callers[reply.Caller]
	if owner.entries == 1 {
		delete(c.callers, reply.Caller)
		for o := range orders {
			heap.Remove(&c.rankings[o], owner.places[o])
		}
		return reply.cost() + callerCost
	}
	if reply.older == nil {
		owner.oldest = reply.newer
	} else {
		reply.older.newer = reply.newer
	}
	if reply.newer == nil {
		owner.newest = reply.older
	} else {
		reply.newer.older = reply.older
	}
	reply.older, reply.newer = nil, nil
	owner.entries--
	owner.bytes -= reply.cost()
	c.rerank(owner, byEntries, byBytes, byExpiry)
	return reply.cost()
}

func (c *cache) rerank(owner *caller, changed ...order) {
	for _, o := range changed {
		heap.Fix(&c.rankings[o], owner.places[o])
	}
}

// A ranking is a [heap.Interface] of all the callers.
type ranking struct {
	order   order
	callers []*caller
}

func (r *ranking) Len() int { return len(r.callers) }

// Less leaves no ties, since no two replies have one number.
func (r *ranking) Less(i, j int) bool {
	a, b := r.callers[i], r.callers[j]
	var sign int
	switch r.order {
	case byEntries:
		sign = cmp.Compare(b.entries, a.entries)
	case byBytes:
		sign = cmp.Compare(b.bytes, a.bytes)
	case byExpiry:
		sign = cmp.Compare(a.oldest.Expires, b.oldest.Expires)
	}
	return sign < 0 || sign == 0 && a.oldest.number < b.oldest.number
}

func (r *ranking) Swap(i, j int) {
	r.callers[i], r.callers[j] = r.callers[j], r.callers[i]
	r.callers[i].places[r.order] = i
	r.callers[j].places[r.order] = j
}

func (r *ranking) Push(x any) {
	added := x.(*caller)
	added.places[r.order] = len(r.callers)
	r.callers = append(r.callers, added)
}

func (r *ranking) Pop() any {
	last := len(r.callers) - 1
	removed := r.callers[last]
	r.callers[last] = nil
	r.callers = r.callers[:last]
	return removed
}
