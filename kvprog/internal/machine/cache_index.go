package machine

import (
	"cmp"
	"container/heap"
	"hash/maphash"
)

// A cache finds a stored reply by its key, and the replies that are next to go. What it
// answers depends only on the replies that it holds, and not on how they came: a
// machine that has loaded them must decide as one that has never stopped.
type cache struct {
	replies  table
	callers  map[uint64]*caller
	rankings [orders]ranking
}

// A cached is a reply in its caller's list, which is in the order of the numbers.
type cached struct {
	CachedReply
	older, newer *cached
	next         *cached // in its bucket of the table
	page         *page   // of the journal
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
	c := cache{replies: table{seed: maphash.MakeSeed()}, callers: map[uint64]*caller{}}
	for o := range orders {
		c.rankings[o].order = o
	}
	return c
}

// find returns a caller's reply, or nil. There are mostly far fewer callers than
// replies, so it is quicker to miss one of them.
func (c *cache) find(caller uint64, key [16]byte) *cached {
	if c.callers[caller] == nil {
		return nil
	}
	return c.replies.find(key)
}

// first returns the oldest reply of the first caller in an order. There must be one.
func (c *cache) first(o order) *cached {
	r := &c.rankings[o]
	if !r.consulted {
		r.consulted = true
		heap.Init(r)
	}
	return r.callers[0].oldest
}

// add makes a reply its caller's newest, and returns by how many bytes the cache grew.
func (c *cache) add(reply *cached) uint64 {
	c.replies.add(reply)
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
	c.replies.remove(reply)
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
	reply.older = nil
	reply.newer = nil
	owner.entries--
	owner.bytes -= reply.cost()
	c.rerank(owner, byEntries, byBytes, byExpiry)
	return reply.cost()
}

func (c *cache) rerank(owner *caller, changed ...order) {
	for _, o := range changed {
		if c.rankings[o].consulted {
			heap.Fix(&c.rankings[o], owner.places[o])
		}
	}
}

// A table is a hash table of replies. Every write searches it at random, and a Go map
// would miss the processor's cache twice as often, and take three times the memory.
type table struct {
	seed    maphash.Seed
	buckets []*cached // a power of two of them, and more than count
	count   int
}

// search returns the pointer to the reply with a key, or else the nil at its bucket's end.
func (t *table) search(key [16]byte) **cached {
	at := &t.buckets[maphash.Comparable(t.seed, key)&uint64(len(t.buckets)-1)]
	for *at != nil && (*at).Key != key {
		at = &(*at).next
	}
	return at
}

func (t *table) find(key [16]byte) *cached {
	if t.count == 0 {
		return nil
	}
	return *t.search(key)
}

func (t *table) add(reply *cached) {
	t.count++
	if 2*t.count > len(t.buckets) {
		t.grow()
	}
	*t.search(reply.Key) = reply
}

func (t *table) grow() {
	old := t.buckets
	t.buckets = make([]*cached, max(2*len(old), 64))
	for _, reply := range old {
		for reply != nil {
			next := reply.next
			reply.next = nil
			*t.search(reply.Key) = reply
			reply = next
		}
	}
}

func (t *table) remove(reply *cached) {
	*t.search(reply.Key) = reply.next
	reply.next = nil
	t.count--
}

// A ranking is a [heap.Interface] of all the callers.
type ranking struct {
	order   order
	callers []*caller
	// Most servers only ever reach one of the bounds, so a ranking is not kept in order
	// until it has been consulted.
	consulted bool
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
	return sign < 0 || sign == 0 && a.oldest.Number < b.oldest.Number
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
