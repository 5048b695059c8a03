// Package drc is a duplicate-request cache: middleware that makes a retransmitted
// RPC call run once, by answering its copies with the reply to the first.
//
// Two calls are copies if they agree in transport, client address and port,
// program, version, procedure and XID; in their user, which is the credential's
// flavor, uid and gid and any TLS certificate; and in a seeded 64-bit hash of all
// their argument bytes. A copy of a call that is still running waits for it.
//
// The cache is in memory and bounded, so it forgets: at a restart, after its TTL,
// and when it is full. A copy that comes later than [Stats].Window, or from another
// port, runs again. A protocol that cannot bear that needs sequence numbers.
package drc

import (
	"context"
	"hash/maphash"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/hapax-rpc/hapax/oncrpc"
)

// maxWaiters is how many copies may wait for one running call. Further ones are
// dropped, and their clients will send them again.
const maxWaiters = 8

// A Cache remembers the replies to recent calls. It is safe for concurrent use,
// and may serve several programs. The address that was called is no part of a
// match, so servers that hold different data must not share one.
type Cache struct {
	config Config
	seed   maphash.Seed
	salt   [3]uint64 // secret, so that no client can choose XIDs that collide
	epoch  time.Time

	mu      sync.Mutex
	entries table
	clients clients
	recent  list                 // the finished entries
	large   map[ref]reply        // the replies that do not fit their entries
	waiting map[ref]*waitingRoom // by running entry
	stats   Stats
	clock   time.Duration // since epoch; see tick
	evicted time.Duration // the latest use of any evicted entry
}

// New returns an empty cache. Its memory grows as it fills.
func New(config Config) *Cache {
	config.setDefaults()
	c := &Cache{
		config: config, seed: maphash.MakeSeed(), epoch: time.Now(), evicted: -config.TTL,
		large: map[ref]reply{}, waiting: map[ref]*waitingRoom{},
	}
	c.salt = [...]uint64{rand.Uint64(), rand.Uint64(), rand.Uint64()}
	c.entries.index.init()
	c.clients.init()
	return c
}

// Wrap returns a handler that passes each call to h once. It caches the listed
// procedures or, if none is listed, all but procedure 0. List those that are not
// safe to repeat: the rest would only take up room.
//
// Whatever h answers is stored before it is sent, errors and panics included, so a
// client that wants a new try must use a new XID. Only [oncrpc.ErrDrop] leaves no
// trace. A nil Cache returns h.
func (c *Cache) Wrap(h oncrpc.Handler, procedures ...uint32) oncrpc.Handler {
	if c == nil {
		return h
	}
	return &handler{c, h, slices.Clone(procedures)}
}

type handler struct {
	cache      *Cache
	next       oncrpc.Handler
	procedures []uint32
}

func (h *handler) ServeRPC(ctx context.Context, call *oncrpc.Call) (err error) {
	if n := call.Proc.Procedure; !slices.Contains(h.procedures, n) && (len(h.procedures) > 0 || n == 0) {
		return h.next.ServeRPC(ctx, call)
	}
	first, room, err := h.cache.begin(call)
	if room != nil {
		return h.cache.wait(ctx, call, room)
	}
	if first == none {
		return err
	}

	start := call.Reply.Len()
	err = oncrpc.ErrSystem // stands if the handler panics, perhaps with its work half done
	defer func() { h.cache.finish(first, call, start, err) }()
	return h.next.ServeRPC(ctx, call)
}

// begin looks a call up. A new one gets an entry, and must run. A copy of a running
// one gets a place to wait. Any other has been answered, with err or in call.Reply.
func (c *Cache) begin(call *oncrpc.Call) (first ref, room *waitingRoom, err error) {
	k := key{digest: c.digestOf(call)}
	c.mu.Lock()
	defer c.mu.Unlock()

	k.client = c.clients.find(c.addressOf(&call.Peer))
	k.hash = c.hashOf(k.client, call)
	r, e, twins := c.entries.find(k, call)
	switch {
	case e == nil:
	case e.state == running:
		if room = c.join(r); room == nil {
			err = oncrpc.ErrDrop
		}
		return none, room, err
	case c.tick(call.Now())-e.used < c.config.TTL:
		c.stats.Hits++
		c.unlink(r, e)
		c.link(r, e)
		call.Outcome = oncrpc.Replayed
		return none, nil, c.stored(r, e).replay(call)
	}

	c.stats.Misses++
	first = c.entries.add(k, call)
	c.clients.retain(k.client) // before anything is removed, which could forget the client
	if e != nil {
		c.remove(r, e)
	} else if twins.count > 0 {
		c.stats.Mismatches++
		if twins.count >= maxTwins {
			c.evict(twins.oldest)
		}
	}
	return first, nil, nil
}

// finish stores the reply to a running call, which begins at start, and gives it to
// the copies that wait.
func (c *Cache) finish(r ref, call *oncrpc.Call, start int, err error) {
	results, err := answerOf(call, start, err)
	isSmall := err == nil && len(results) <= len(entry{}.inline)
	var kept reply
	if !isSmall {
		kept = keep(results, err, c.config.MaxBytes)
	}
	now := call.Now()
	c.mu.Lock()
	defer c.mu.Unlock()

	c.tick(now)
	if len(c.waiting) > 0 {
		c.release(r, results, err)
	}
	switch e := c.entries.at(r); {
	case isSmall:
		c.makeRoom(entryCost)
		e.state, e.size = small, uint8(copy(e.inline[:], results))
		c.link(r, e)
	case err == oncrpc.ErrDrop:
		c.remove(r, e)
	default:
		c.makeRoom(kept.cost())
		e.state, c.large[r] = large, kept
		c.link(r, e)
	}
}

// tick sets the clock, and returns it. Calls bring the time from their several
// readers; the clock never repeats or goes back, so it orders the entries.
func (c *Cache) tick(now time.Time) time.Duration {
	c.clock = max(c.clock+1, now.Sub(c.epoch))
	return c.clock
}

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
}

// Stats returns the cache's figures. A nil Cache has only zeros.
func (c *Cache) Stats() Stats {
	if c == nil {
		return Stats{}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	now := c.tick(time.Now())
	for c.expireOldest() {
	}
	stats := c.stats
	stats.Window = min(c.config.TTL, now-c.evicted)
	return stats
}
