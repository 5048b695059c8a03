package machine

// The rules of the stored cache: version 1's duplicate-request cache, as part of the
// state. A reply is stored by the command that runs its write, and each command brings
// the limits and the time that it is judged by. So every replica keeps the same replies.
//
// cache_index.go finds the replies in memory, and cache_journal.go makes records of them.

import (
	"bytes"
	"encoding/binary"
	"math"

	"github.com/hapax-rpc/hapax/internal/bufpool"
	"github.com/hapax-rpc/hapax/kvprog"
)

// These decide which replies a command removes, so they are part of format 2.
const (
	// replyCost is what a reply counts for beyond its value, and callerCost what a
	// caller does. Each is about the memory that it takes.
	replyCost, callerCost = 160, 160
	// maxSweep is the most replies that one AGE_CACHE removes, so that no write waits
	// long behind it.
	maxSweep = 4096
)

// CacheUsage is what a machine's cache holds, and what it has done since the machine
// was made.
type CacheUsage struct {
	CacheMarks
	Entries, Bytes          uint64
	Hits, Misses, Evictions uint64
}

// anonymousWrite runs a write that does not say which call it is, unless it could be
// the copy of a cached one.
func (m *Machine) anonymousWrite(c *Command, r *Result) (kvprog.KVStatus, error) {
	if m.usage.Cache.Entries > 0 {
		return NeedsCall, nil
	}
	return m.write(c, r, kvprog.KV_MAX_VALUE)
}

// cachedWrite answers a copy with its stored reply. It runs any other write, and stores
// the reply if the command says for how long.
func (m *Machine) cachedWrite(c *Command, r *Result) (kvprog.KVStatus, error) {
	for _, port := range [...]uint32{c.Call.Port, anyPort} {
		if stored := m.cache.find(c.Call.caller(port), c.Call.key(port)); stored != nil {
			return m.replayCached(c, stored, r), nil
		}
	}
	limits := &c.CacheLimits
	if limits.TTLMs == 0 {
		return m.write(c, r, kvprog.KV_MAX_VALUE)
	}

	status, err := m.write(c, r, headroom(limits.Bytes, replyCost+callerCost))
	switch {
	case err != nil:
		return 0, err
	case status == NoRoom && r.Number <= uint64(c.Call.MaxReply):
		return status, nil // the server comes again, with more room
	case status == NoRoom:
		// The client is told to use TCP. A late copy must not run, however short its reply would be.
		r.Number = math.MaxUint64
	}

	port := c.Call.Port
	if limits.AnyPort {
		port = anyPort
	}
	reply := CachedReply{
		Key:      c.Call.key(port),
		Caller:   c.Call.caller(port),
		TTLMs:    limits.TTLMs,
		Status:   int32(status),
		Revision: r.Number,
	}
	if len(r.Value) > 0 {
		reply.Value = bytes.Clone(r.Value)
	}
	stored := m.evictFor(replyCost+uint64(len(reply.Value)), limits)
	if stored == nil {
		stored = new(cached)
	}
	*stored = cached{CachedReply: reply}
	m.keep(stored)
	m.usage.Cache.Misses++
	return status, nil
}

// anyPort stands for the port of a call whose copies may come from any.
const anyPort = 0

// caller names the client at a port of the call's host.
func (c *Call) caller(port uint32) uint64 { return c.Host ^ uint64(port) }

// key names the reply to a call from a port.
func (c *Call) key(port uint32) [16]byte {
	key := c.Digest
	binary.BigEndian.PutUint32(key[:], binary.BigEndian.Uint32(key[:])^port)
	return key
}

// replayCached answers a copy, and starts its reply's TTL afresh.
func (m *Machine) replayCached(c *Command, stored *cached, r *Result) kvprog.KVStatus {
	status := kvprog.KVStatus(stored.Status)
	size := ReplySize(len(stored.Value))
	carried := size <= int(c.Call.MaxReply)
	if carried && size > int(c.Room) {
		return r.needsRoom(len(stored.Value))
	}
	m.forget(stored)
	m.keep(stored)
	if status == kvprog.KV_OK && !carried {
		// This server sends shorter datagrams than the first did. After KV_USE_TCP
		// the client would make the write again, as a new call.
		return kvprog.KV_UNKNOWN
	}
	m.usage.Cache.Hits++
	r.Origin = REPLAYED
	r.Number = stored.Revision
	r.Value = append(bufpool.Grow(r.Value, len(stored.Value)), stored.Value...)
	return status
}

// evictFor removes replies until one more fits. The caller that holds the most of what
// has run out loses its least recently used, so a busy one cannot push out a quiet one's.
// It returns the last that it removed, if any, whose memory may be used again.
func (m *Machine) evictFor(cost uint64, limits *CacheLimits) (victim *cached) {
	u := &m.usage.Cache
	for u.Entries > 0 {
		switch {
		case u.Entries >= limits.Entries:
			victim = m.cache.first(byEntries)
		case u.Bytes+cost+callerCost > limits.Bytes:
			victim = m.cache.first(byBytes)
		default:
			return victim
		}
		m.forget(victim)
		u.Evicted = max(u.Evicted, victim.Expires)
		u.Evictions++
	}
	return victim
}

// ageCache moves the cache's clock to its horizon, and removes the replies whose time
// has come. The result's Number is 1 if more of them remain.
//
// The command's sender has waited for as long as lies between the clock and the horizon.
// A command for an earlier horizon moves nothing, so two senders cannot count one wait
// twice. Time in which nobody sends the command does not count at all.
func (m *Machine) ageCache(c *Command, r *Result) {
	u := &m.usage.Cache
	if c.Horizon == u.Horizon {
		u.Now = u.Horizon
		u.Horizon += uint64(c.Count)
	}
	for swept := 0; u.Entries > 0; swept++ {
		stalest := m.cache.first(byExpiry)
		if stalest.Expires > u.Now {
			return
		}
		if swept == maxSweep {
			r.Number = 1
			return
		}
		m.forget(stalest)
	}
}

// keep stores a reply as the most recently used. Its TTL counts from the horizon,
// since any part of the wait for that may have passed already.
func (m *Machine) keep(reply *cached) {
	u := &m.usage.Cache
	u.Last++
	reply.Number = u.Last
	reply.Expires = u.Horizon + uint64(reply.TTLMs)
	m.journalStored(reply)
	u.Entries++
	u.Bytes += m.cache.add(reply)
}

func (m *Machine) forget(reply *cached) {
	m.journalRemoved(reply)
	m.usage.Cache.Entries--
	m.usage.Cache.Bytes -= m.cache.remove(reply)
}
