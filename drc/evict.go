package drc

// link makes a finished entry the most recently used.
func (c *Cache) link(r ref, e *entry) {
	owner, cost := c.clients.byRef[e.client], c.cost(r, e)
	e.used = c.clock
	c.entries.push(&c.recent, everyone, r, e)
	c.entries.push(&owner.recent, own, r, e)
	c.clients.charge(owner, 1, cost)
	c.stats.Entries++
	c.stats.Bytes += cost
}

func (c *Cache) unlink(r ref, e *entry) {
	owner, cost := c.clients.byRef[e.client], c.cost(r, e)
	c.entries.cut(&c.recent, everyone, e)
	c.entries.cut(&owner.recent, own, e)
	c.clients.charge(owner, -1, -cost)
	c.stats.Entries--
	c.stats.Bytes -= cost
}

func (c *Cache) remove(r ref, e *entry) {
	if e.state != running {
		c.unlink(r, e)
	}
	if e.state == large {
		c.discard(r)
	}
	c.clients.release(e.client)
	c.entries.remove(r, e)
}

// makeRoom removes entries until one more of the given cost fits.
func (c *Cache) makeRoom(cost int) {
	// Two for one, so that the cache shrinks when traffic does, with no timer.
	live := !c.expireOldest()
	live = live || !c.expireOldest()
	for {
		lacking := inBytes
		if c.stats.Entries >= c.config.MaxEntries {
			lacking = inEntries
		} else if c.stats.Bytes+cost <= c.config.MaxBytes {
			return
		}
		if live = live || !c.expireOldest(); live {
			c.evict(c.clients.rankings[lacking].victim(&c.entries))
		}
	}
}

// expireOldest removes the least recently used entry if its time is up.
func (c *Cache) expireOldest() bool {
	r := c.recent.oldest
	if r == none || c.clock-c.entries.at(r).used < c.config.TTL {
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
