package drc

import (
	"sync"
	"time"
)

// Stats describes a cache. The counts are since it was made.
type Stats struct {
	Hits       uint64 // copies answered with a stored reply
	Misses     uint64 // calls that ran
	Waits      uint64 // copies that arrived while their call was running
	Mismatches uint64 // misses whose XID was known, but with another user or other arguments
	Evictions  uint64 // replies pushed out before their TTL

	Entries int // stored replies
	Bytes   int // the memory that they take

	// Window is how late a retry may safely come: every reply that was stored or
	// replayed more recently is still here. It is the TTL, or less after evictions.
	Window time.Duration

	// MinWindow is the smallest that Window has been in the last five to six minutes.
	// Window recovers as soon as an overload ends, so this is the one to alert on.
	MinWindow time.Duration
}

// Stats returns the cache's figures. A nil Cache has only zeros.
func (c *Cache) Stats() Stats {
	if c == nil {
		return Stats{}
	}
	l := c.ledger
	l.mu.Lock()
	defer l.mu.Unlock()

	now := c.clock.at(time.Now())
	for l.expireStalest(now) {
	}
	stats := Stats{Bytes: l.granted[inBytes]}
	for i := range c.clients {
		c.clients[i].addTo(&stats)
	}
	l.evictions.addTo(&stats, now, c.config.TTL)
	return stats
}

func (s *shard) addTo(stats *Stats) {
	s.mu.Lock()
	defer s.mu.Unlock()
	stats.Hits += s.hits
	stats.Misses += s.misses
	stats.Waits += s.waits
	stats.Mismatches += s.mismatches
	for _, c := range s.clients {
		stats.Entries += c.log.live
	}
}

// evictions is the record of the replies that were pushed out.
type evictions struct {
	clock clock

	mu      sync.Mutex
	count   uint64
	newest  tick         // the latest use of any of them
	minutes [6]lowWindow // by the minute's number, round and round
}

// A lowWindow is the smallest window of one minute in which replies were evicted.
type lowWindow struct {
	until  time.Duration // since the cache was made: when it is no longer reported
	window time.Duration
}

// record notes the eviction of some replies, and when the newest of them was last used.
func (e *evictions) record(count int, used, now tick) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.count += uint64(count)
	e.newest = max(e.newest, used)

	const kept = time.Duration(len(e.minutes))
	minute := e.clock.duration(now) / time.Minute
	latest := lowWindow{until: (minute + kept) * time.Minute, window: e.window(now)}
	low := &e.minutes[minute%kept]
	if latest.until > low.until || latest.window < low.window {
		*low = latest
	}
}

// window returns the time since the end of the tick in which an evicted reply was last used.
func (e *evictions) window(now tick) time.Duration {
	return e.clock.duration(max(0, now-e.newest-1))
}

func (e *evictions) addTo(stats *Stats, now tick, ttl time.Duration) {
	e.mu.Lock()
	defer e.mu.Unlock()
	stats.Evictions = e.count
	stats.Window = ttl
	if e.count > 0 && now-e.newest < e.clock.ttl {
		stats.Window = e.window(now)
	}
	stats.MinWindow = stats.Window
	for _, low := range e.minutes {
		if e.clock.duration(now) < low.until {
			stats.MinWindow = min(stats.MinWindow, low.window)
		}
	}
}
