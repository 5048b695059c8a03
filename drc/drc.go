// Package drc is a duplicate-request cache: middleware that makes a retransmitted
// RPC call run once, by answering its copies with the reply to the first.
//
// Two calls are copies if they agree in transport, client address and port, XID, program,
// version, procedure, user and all their argument bytes. The user is the call's principal
// or, if it has none, the credential's flavor, uid and gid. A TLS certificate is part of
// the user too. The address and the XID are compared as they are, and the rest by a hash
// with a secret seed. A copy of a call that is still running waits for it.
//
// The cache is in memory and bounded, so it forgets: at a restart, after its TTL,
// and when it is full. A copy that comes later than [Stats].Window, or from another
// port, runs again. A protocol that cannot bear that needs sequence numbers.
package drc

// The route of a call:
//
//  1. ServeRPC reduces it to a client's address and a key (key.go).
//  2. begin finds the client in its shard (clients.go), and looks for the key among the
//     client's running calls and in its log (search.go). A copy is answered from the
//     log, or waits (wait.go).
//  3. The handler runs, with no lock held.
//  4. finish appends the reply to the client's log (log.go).
//  5. If the log has outgrown its grant, the ledger evicts replies (ledger.go).
//
// Steps 2 and 4 lock only the shard. The locks are taken in this order: the ledger,
// one shard, the record of evictions.

import (
	"context"
	"hash/maphash"
	"slices"

	"github.com/hapax-rpc/hapax/oncrpc"
)

// A Cache remembers the replies to recent calls. It is safe for concurrent use, and may
// serve several programs. It does not compare the addresses that were called, so servers
// that hold different data must not share a Cache.
type Cache struct {
	config  Config
	seed    maphash.Seed
	clock   clock
	clients *directory
	ledger  *ledger
}

// New returns an empty cache. Its memory grows as it fills.
func New(config Config) *Cache {
	config.setDefaults()
	clock := newClock(config.TTL)
	return &Cache{
		config:  config,
		seed:    maphash.MakeSeed(),
		clock:   clock,
		clients: new(directory),
		ledger:  newLedger(config, clock),
	}
}

// Wrap returns a handler that passes each call to h once. It caches the listed
// procedures or, if none is listed, all but procedure 0. List those that are not
// safe to repeat: the rest would only take up memory.
//
// Whatever h answers is stored before it is sent, refusals and other errors included,
// so a client that wants a new try must use a new XID. A panic or a [runtime.Goexit]
// is stored as SYSTEM_ERR. Only [oncrpc.ErrDrop] leaves no trace: the next copy runs,
// even if it was already waiting. A nil Cache returns h.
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

func (h *handler) caches(procedure uint32) bool {
	if len(h.procedures) == 0 {
		return procedure != 0
	}
	return slices.Contains(h.procedures, procedure)
}

func (h *handler) ServeRPC(ctx context.Context, call *oncrpc.Call) (err error) {
	if !h.caches(call.Proc.Procedure) {
		return h.next.ServeRPC(ctx, call)
	}
	k := keyOf(call, h.cache.seed)
	owner, err := h.cache.begin(ctx, call, k)
	if owner == nil {
		return err
	}

	start := call.Reply.Len()
	err = oncrpc.ErrSystem // stands if the handler never returns, perhaps with its work half done
	defer func() {
		var r reply
		r.results, r.err = outcomeOf(call, start, err)
		h.cache.finish(owner, call, k, &r)
	}()
	return h.next.ServeRPC(ctx, call)
}

// begin returns the client of a new call, which must run and then finish. For a copy
// it returns no client, and has put the reply in call.Reply or in the error.
func (c *Cache) begin(ctx context.Context, call *oncrpc.Call, k key) (*client, error) {
	who := addressOf(&call.Peer, c.config.Scope)
	s := c.clients.shardOf(who)
	waited, reserved := false, false
	for {
		s.mu.Lock()
		owner := s.client(who)

		if owner.isRunning(k) {
			if !waited {
				s.waits++
			}
			waited = true
			w := owner.waitersFor(k)
			s.mu.Unlock()
			again, err := w.wait(ctx, call)
			if again {
				continue
			}
			return nil, err
		}

		if owner.log.mayHold(k.xid) {
			now := c.clock.at(call.Now())
			stored, found := c.lookUp(owner, k, now)
			if found && stored.needsRoom() && !reserved {
				s.mu.Unlock()
				c.ledger.review(owner, now)
				reserved = call.Reserve(len(stored.results))
				if !reserved {
					return nil, oncrpc.ErrDrop
				}
				continue
			}
			if found {
				s.hits++
				call.Outcome = oncrpc.Replayed
				err := stored.replay(call)
				s.mu.Unlock()
				c.ledger.review(owner, now)
				return nil, err
			}
		}

		s.misses++
		owner.start(k)
		s.mu.Unlock()
		return owner, nil
	}
}

// maxTwins bounds the stored replies to one procedure under one XID, so that a client
// that always uses the same XID cannot make searches long.
const maxTwins = 8

// lookUp returns the stored reply to a call, and makes it the most recently used. The
// reply is valid while the shard stays locked.
func (c *Cache) lookUp(owner *client, k key, now tick) (stored reply, found bool) {
	log := &owner.log
	log.expire(now - c.clock.ttl)
	m := log.search(k)
	if m.found {
		return log.renew(m.position, now), true
	}
	if m.twins > 0 {
		owner.shard.mismatches++
	}
	for m.twins >= maxTwins {
		c.ledger.evictions.record(1, log.usedAt(m.position), now)
		log.remove(m.position)
		log.tidy()
		owner.reviewAt = now
		m = log.search(k)
	}
	return reply{}, false
}

// finish stores the reply to a running call, and gives it to the copies that wait.
func (c *Cache) finish(owner *client, call *oncrpc.Call, k key, r *reply) {
	kept := r
	if !r.isShort() {
		kept = new(r.clone(c.config.MaxBytes - leastBytes))
	}
	now := c.clock.at(call.Now())

	owner.shard.mu.Lock()
	w := owner.stop(k)
	if w != nil {
		w.release(r)
	}
	owner.log.expire(now - c.clock.ttl)
	if r.err != oncrpc.ErrDrop {
		owner.log.add(k, kept, now)
	}
	due := c.ledger.isDue(owner, now)
	owner.shard.mu.Unlock()

	if due {
		c.ledger.review(owner, now)
	}
}
