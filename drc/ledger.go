package drc

import (
	"container/heap"
	"sync"
)

// A measure is one of the two things that the cache runs out of.
type measure int

const (
	inEntries measure = iota
	inBytes
	measures
)

// The ledger keeps the cache within its limits, and is all that clients share.
//
// It grants each client a little more than the client holds, and keeps the sum of the
// grants within the limits. A client comes back for a review only when it has outgrown
// its grant, which a busy one does once in hundreds of calls.
type ledger struct {
	limit [measures]int
	ttl   tick

	mu        sync.Mutex
	granted   [measures]int
	largest   [measures]ranking // who is to lose replies when a measure runs out
	stalest   ranking           // whose replies expire next
	reviews   uint64
	evictions evictions
}

// An account is a client's standing with the ledger.
type account struct {
	grant    [measures]int // zero if it has no replies; written under both locks
	reviewAt tick          // when it is due in any case; guarded by the shard's lock

	// These are guarded by the ledger's lock.
	oldest   tick   // the last use of its oldest reply, as of the last grant
	reviewed uint64 // ledger.reviews at its last review
	places   [measures + 1]int32
}

func newLedger(config Config, clock clock) *ledger {
	l := &ledger{ttl: clock.ttl, evictions: evictions{clock: clock}}
	l.limit = [measures]int{inEntries: config.MaxEntries, inBytes: config.MaxBytes}
	for m := range measures {
		l.largest[m].by = m
	}
	l.stalest.by = byAge
	return l
}

// holds returns how much of a measure the client has. Its shard must be locked.
func (c *client) holds(m measure) int {
	if m == inEntries || c.log.live == 0 {
		return c.log.live
	}
	return clientCost + c.log.bytes()
}

// margin returns how much a client is granted beyond what it holds.
func (l *ledger) margin(m measure, held int) int {
	if l.limit[m] <= 1<<16 {
		return 0 // a small limit is obeyed exactly
	}
	return min(held/256, 16<<10)
}

func (l *ledger) grantFor(c *client, m measure) int {
	held := c.holds(m)
	return held + l.margin(m, held)
}

// isDue reports whether a client needs a review. Only its shard need be locked.
func (l *ledger) isDue(c *client, now tick) bool {
	return c.holds(inBytes) > c.grant[inBytes] ||
		c.log.live > c.grant[inEntries] && l.limit[inEntries] != mostEntries ||
		c.log.live == 0 ||
		now >= c.reviewAt
}

// review renews a client's grant, and evicts what no longer fits.
func (l *ledger) review(c *client, now tick) {
	l.mu.Lock()
	defer l.mu.Unlock()

	l.reviews++
	c.reviewed = l.reviews
	c.shard.mu.Lock()
	c.reviewAt = now + l.ttl/16
	l.regrant(c)
	c.shard.mu.Unlock()

	// Two for one, so that the cache shrinks when traffic does, with no timer.
	l.expireStalest(now)
	l.expireStalest(now)

	for m := range measures {
		for l.granted[m] > l.limit[m] {
			if !l.expireStalest(now) && !l.evictFromLargest(m, c, now) {
				break
			}
		}
	}
}

// expireStalest removes one client's expired replies. It reports false if no client has any.
func (l *ledger) expireStalest(now tick) bool {
	horizon := now - l.ttl
	if l.stalest.Len() == 0 || l.stalest.clients[0].oldest >= horizon {
		return false
	}
	c := l.stalest.clients[0]
	c.shard.mu.Lock()
	defer c.shard.mu.Unlock()
	c.log.expire(horizon)
	l.regrant(c)
	return true
}

// victim returns the client that is to lose some of a measure, or nil. That is done for
// the newest reply of the client under review, so that reply does not count against it.
func (l *ledger) victim(m measure, reviewed *client) *client {
	r := &l.largest[m]
	top, second := r.clients[0], r.second()
	switch {
	case top != reviewed:
		return top
	case top.grant[inEntries] == 1:
		return second
	case m == inEntries && second != nil && ranksBefore(second, top, second.grant[m]-(top.grant[m]-1)):
		return second
	}
	return top
}

// evictFromLargest takes some of a measure from the client that holds the most. It spares
// the newest reply of the client under review, and reports false if there is no other.
func (l *ledger) evictFromLargest(m measure, reviewed *client, now tick) bool {
	c := l.victim(m, reviewed)
	if c == nil {
		return false
	}
	spared := 0
	if c == reviewed {
		spared = 1
	}
	c.shard.mu.Lock()
	defer c.shard.mu.Unlock()

	// Take no more than a margin at a time: another client may then be the largest.
	excess := l.granted[m] - l.limit[m]
	target := c.grant[m] - max(1, min(excess, l.margin(m, c.grant[m])))
	before := c.log.live
	var used tick
	for c.log.live > spared && l.grantFor(c, m) > target {
		most := c.log.live - spared
		if m == inEntries {
			most = min(most, l.grantFor(c, m)-target)
		}
		used = c.log.evict(most)
	}
	if c.log.live < before {
		l.evictions.record(before-c.log.live, used, now)
	}
	l.regrant(c)
	return true
}

// regrant brings a client's account up to date. Its shard must be locked too.
func (l *ledger) regrant(c *client) {
	wasRanked := c.grant[inEntries] > 0
	for m := range measures {
		grant := l.grantFor(c, m)
		l.granted[m] += grant - c.grant[m]
		c.grant[m] = grant
	}
	c.oldest = c.log.oldest

	for _, r := range [...]*ranking{&l.largest[inEntries], &l.largest[inBytes], &l.stalest} {
		switch {
		case wasRanked && c.log.live > 0:
			heap.Fix(r, int(c.places[r.by]))
		case wasRanked:
			heap.Remove(r, int(c.places[r.by]))
		case c.log.live > 0:
			heap.Push(r, c)
		}
	}
	c.shard.forgetIfIdle(c)
}
