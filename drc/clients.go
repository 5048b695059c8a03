package drc

import (
	"sync"
	"unsafe"
)

// A directory holds the clients. It is in shards, so that they seldom share a lock.
type directory [256]shard

func (d *directory) shardOf(who address) *shard { return &d[who.hash()%uint64(len(d))] }

// A shard's lock guards the shard and its clients.
type shard struct {
	mu      sync.Mutex
	latest  *client // calls come in runs from one client
	clients map[address]*client
	running map[clientKey]struct{} // all but each client's first
	waiting map[clientKey]*waiters

	hits, misses, waits, mismatches uint64

	_ [56]byte // keeps neighbours off each other's lines of the CPU's cache
}

type clientKey struct {
	*client
	key
}

// A client is an address that has running calls or stored replies.
type client struct {
	address address
	shard   *shard

	// Most clients run one call at a time, which then needs no map.
	first     key
	firstRuns bool
	others    int // in shard.running

	log log
	account
}

// clientCost is what a client counts for in MaxBytes, with its places in a shard and
// in the rankings. A shard's map grows to be mostly empty when clients come and go.
const clientCost = int(unsafe.Sizeof(client{})) + 192

// client returns the client at an address, which it makes if there is none.
func (s *shard) client(who address) *client {
	if s.latest == nil || s.latest.address != who {
		s.latest = s.clients[who]
	}
	if s.latest == nil {
		s.latest = &client{address: who, shard: s}
		put(&s.clients, who, s.latest)
	}
	return s.latest
}

// forgetIfIdle removes a client that has nothing running and nothing stored.
func (s *shard) forgetIfIdle(c *client) {
	idle := !c.firstRuns && c.others == 0 && c.log.live == 0
	if idle && s.clients[c.address] == c {
		delete(s.clients, c.address)
		s.latest = nil
	}
}

func (c *client) isRunning(k key) bool {
	if c.firstRuns && c.first == k {
		return true
	}
	if c.others == 0 {
		return false
	}
	_, ok := c.shard.running[clientKey{c, k}]
	return ok
}

// start notes that a call is running.
func (c *client) start(k key) {
	if c.firstRuns {
		put(&c.shard.running, clientKey{c, k}, struct{}{})
		c.others++
		return
	}
	c.first = k
	c.firstRuns = true
}

// waitersFor returns the waiters for a running call, of whom there may be none yet.
func (c *client) waitersFor(k key) *waiters {
	w := c.shard.waiting[clientKey{c, k}]
	if w == nil {
		w = &waiters{done: make(chan struct{})}
		put(&c.shard.waiting, clientKey{c, k}, w)
	}
	return w
}

// stop notes that a call has ended, and returns its waiters if it has any.
func (c *client) stop(k key) *waiters {
	s := c.shard
	if c.firstRuns && c.first == k {
		c.firstRuns = false
	} else {
		delete(s.running, clientKey{c, k})
		c.others--
	}
	if len(s.waiting) == 0 {
		return nil
	}
	w := s.waiting[clientKey{c, k}]
	delete(s.waiting, clientKey{c, k})
	return w
}

// put adds to a map that is made on first use, since most shards never need theirs.
func put[K comparable, V any](m *map[K]V, k K, v V) {
	if *m == nil {
		*m = map[K]V{}
	}
	(*m)[k] = v
}
