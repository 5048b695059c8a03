package drc

import (
	"math/bits"
	"time"
)

// A tick is a time since the cache was made, or a length of time, in its clock's unit.
type tick int64

// tickBits is how many low bits of a last use fit in an entry.
const tickBits = 29

// A clock counts in the finest unit in which a TTL fits tickBits: 256 ns by default.
type clock struct {
	epoch time.Time
	shift uint8 // the unit is 1<<shift nanoseconds
	ttl   tick  // rounded up, so that nothing is forgotten early
}

func newClock(ttl time.Duration) clock {
	shift := uint8(bits.Len64(uint64(ttl / (1<<tickBits - 1))))
	return clock{epoch: time.Now(), shift: shift, ttl: tick((ttl-1)>>shift) + 1}
}

func (c *clock) at(t time.Time) tick { return tick(max(0, t.Sub(c.epoch)) >> c.shift) }

func (c *clock) duration(t tick) time.Duration { return time.Duration(t) << c.shift }
