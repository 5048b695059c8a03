package drc

import "time"

// link makes a finished entry the most recently used.
func (c *Cache) link(r ref, e *entry, now time.Duration) {
	owner, cost := c.clients.byRef[e.key.client], c.stored(r, e).cost()
	e.used = now
	c.entries.push(&c.recent, everyone, r, e)
	c.entries.push(&owner.recent, own, r, e)
	c.clients.charge(owner, 1, cost)
	c.stats.Entries++
	c.stats.Bytes += cost
}

func (c *Cache) unlink(r ref, e *entry) {
	owner, cost := c.clients.byRef[e.key.client], c.stored(r, e).cost()
	c.entries.cut(&c.recent, everyone, e)
	c.entries.cut(&owner.recent, own, e)
	c.clients.charge(owner, -1, -cost)
	c.stats.Entries--
	c.stats.Bytes -= cost
}

func (c *Cache) remove(r ref, e *entry) {
	if e.state != running {
		c.unlink(r, e)
		c.discard(r, e)
	}
	c.clients.release(e.key.client)
	c.entries.remove(r, e)
}

// makeRoom removes entries until one more of the given cost fits.
func (c *Cache) makeRoom(now time.Duration, cost int) {
	// Two for one, so that the cache shrinks when traffic does, with no timer.
	_ = c.expireOldest(now) && c.expireOldest(now)
	for c.stats.Entries >= c.config.MaxEntries || c.stats.Bytes+cost > c.config.MaxBytes {
		if !c.expireOldest(now) {
			c.evict(c.clients.victim())
		}
	}
}

// expireOldest removes the least recently used entry if its time is up.
func (c *Cache) expireOldest(now time.Duration) bool {
	r := c.recent.oldest
	if r == none || now-c.entries.at(r).used < c.config.TTL {
		return false
	}
	c.remove(r, c.entries.at(r))
	return true
}

func (c *Cache) evict(r ref) {
	e := c.entries.at(r)
	c.stats.Evictions++
	c.evicted = max(c.evicted, e.used)
	c.remove(r, e)
}
