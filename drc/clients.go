package drc

import (
	"container/heap"
	"time"
)

// A client is an address that has entries.
type client struct {
	address address
	entries int // running or finished
	recent  list

	// Of its finished entries:
	count, bytes int
	share        int           // the larger of the two, in bytes
	since        time.Duration // when the oldest was used

	rank int // its index in the heap
}

// clients keeps the clients in a heap, with the next to lose an entry on top. That
// is the one with the largest share, which cannot be below the average; among
// equals, it is the one with the oldest entry.
type clients struct {
	entries       *table
	bytesPerEntry int // the rate between the cache's two limits

	byAddress map[address]ref
	byRef     []*client
	free      []ref
	ranking   []*client
	changed   *client // it may be out of place in the heap
	latest    ref     // calls come in runs from one client
}

func (cs *clients) init(entries *table, bytesPerEntry int) {
	*cs = clients{entries: entries, bytesPerEntry: bytesPerEntry, byAddress: map[address]ref{}, byRef: []*client{none: nil}}
}

// find returns the client at an address. If it is new, the caller must retain it.
func (cs *clients) find(a address) ref {
	if cs.latest != none && cs.byRef[cs.latest].address == a {
		return cs.latest
	}
	r, ok := cs.byAddress[a]
	if !ok {
		if n := len(cs.free); n > 0 {
			r, cs.free = cs.free[n-1], cs.free[:n-1]
		} else {
			r, cs.byRef = ref(len(cs.byRef)), append(cs.byRef, new(client))
		}
		*cs.byRef[r], cs.byAddress[a] = client{address: a}, r
		cs.rerank()
		heap.Push(cs, cs.byRef[r])
	}
	cs.latest = r
	return r
}

func (cs *clients) retain(r ref) { cs.byRef[r].entries++ }

// release forgets a client with its last entry.
func (cs *clients) release(r ref) {
	c := cs.byRef[r]
	if c.entries--; c.entries == 0 {
		cs.rerank()
		heap.Remove(cs, c.rank)
		delete(cs.byAddress, c.address)
		cs.free, cs.latest = append(cs.free, r), none
	}
}

// charge records that a client's list has gained or lost an entry of some bytes.
// Its rank can wait: a busy client mostly gains one for each that it loses.
func (cs *clients) charge(c *client, count, bytes int) {
	if cs.changed != c {
		cs.rerank()
		cs.changed = c
	}
	c.count, c.bytes = c.count+count, c.bytes+bytes
}

func (cs *clients) rerank() {
	c := cs.changed
	if c == nil {
		return
	}
	cs.changed, c.share = nil, max(c.count*cs.bytesPerEntry, c.bytes)
	if c.count > 0 {
		c.since = cs.entries.at(c.recent.oldest).used
	}
	heap.Fix(cs, c.rank)
}

// victim returns the entry to evict next.
func (cs *clients) victim() ref {
	cs.rerank()
	return cs.ranking[0].recent.oldest
}

func (cs *clients) Len() int { return len(cs.ranking) }

func (cs *clients) Less(i, j int) bool {
	a, b := cs.ranking[i], cs.ranking[j]
	return a.share > b.share || a.share == b.share && a.since < b.since
}

func (cs *clients) Swap(i, j int) {
	r := cs.ranking
	r[i], r[j] = r[j], r[i]
	r[i].rank, r[j].rank = i, j
}

func (cs *clients) Push(x any) {
	c := x.(*client)
	c.rank, cs.ranking = len(cs.ranking), append(cs.ranking, c)
}

func (cs *clients) Pop() any {
	cs.ranking = cs.ranking[:len(cs.ranking)-1]
	return nil
}
