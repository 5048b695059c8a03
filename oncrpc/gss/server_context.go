package gss

import (
	"hash/maphash"
	"net/netip"
	"sync"
	"time"
	"unsafe"

	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/oncrpc/gss/internal/krb5"
)

const (
	// windowSize is how far a call's sequence number may lag behind its context's highest.
	windowSize = 4096

	// A context keeps so many replies, each of at most what a datagram holds.
	keptReplies = 64
	maxKeptSize = 64 << 10
)

// A handle names a context. It is random, so that the calls of one context are of no use
// in another, even if a replayed token gave both the same key.
type handle [16]byte

// A serverContext is what a server knows of one context.
type serverContext struct {
	handle    handle
	principal string
	expires   time.Time
	session   *krb5.Session
	creation  creation
	token     []byte // the server's, for a copy of the call that created the context

	mu         sync.Mutex
	window     window
	usedAt     time.Time
	replies    []keptReply // a ring
	nextReply  int
	replyBytes int
	removed    bool // from the table, so it must keep no more replies
}

// A creation is the call that created a context. It has no port, since a client that has
// lost the reply with its connection may come back from another.
type creation struct {
	host netip.Addr
	xid  uint32
}

// A window knows which of the latest sequence numbers have been seen (RFC 2203 §5.3.3.1).
type window struct {
	highest uint32
	bits    [windowSize / 64]uint64 // by the number modulo windowSize
}

type verdict int

const (
	fresh verdict = iota
	seen
	belowWindow
)

func (w *window) bit(number uint32) (word *uint64, mask uint64) {
	return &w.bits[number%windowSize/64], 1 << (number % 64)
}

func (w *window) judge(number uint32) verdict {
	word, mask := w.bit(number)
	switch {
	case number > w.highest:
		return fresh
	case w.highest-number >= windowSize:
		return belowWindow
	case *word&mask != 0:
		return seen
	}
	return fresh
}

// mark notes a fresh number.
func (w *window) mark(number uint32) {
	if number >= w.highest+windowSize {
		*w = window{highest: number}
	}
	for w.highest < number {
		w.highest++
		word, mask := w.bit(w.highest)
		*word &^= mask
	}
	word, mask := w.bit(number)
	*word |= mask
}

func (c *serverContext) isFresh(number uint32) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.window.judge(number) == fresh
}

// claim judges a number. Only one caller is ever told that it is fresh.
func (c *serverContext) claim(number uint32, now time.Time) verdict {
	c.mu.Lock()
	defer c.mu.Unlock()
	v := c.window.judge(number)
	if v == fresh {
		c.window.mark(number)
		c.usedAt = now
	}
	return v
}

// A callID is what a copy with a repeated number must match to get a kept reply.
type callID struct {
	number uint32
	digest uint64
}

var seed = maphash.MakeSeed()

// digestOf includes the address, so that a recorded call cannot aim replies at others.
func digestOf(peer *oncrpc.Peer, header, args []byte) uint64 {
	type parts struct {
		host                    [16]byte
		transport, header, args uint64
	}
	return maphash.Comparable(seed, parts{
		peer.Addr.Addr().As16(), uint64(peer.Transport)<<16 | uint64(peer.Addr.Port()),
		maphash.Bytes(seed, header), maphash.Bytes(seed, args),
	})
}

// A keptReply is what a handler answered: plain results, or an error.
type keptReply struct {
	id      callID
	results []byte
	err     error
}

// keep stores a reply in place of the oldest, and returns by how many bytes the context has grown.
func (c *serverContext) keep(id callID, results []byte, err error) (growth int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.removed {
		return 0
	}
	if c.nextReply == len(c.replies) {
		c.replies = append(c.replies, keptReply{})
		growth = int(unsafe.Sizeof(keptReply{}))
	}
	r := &c.replies[c.nextReply]
	c.nextReply = (c.nextReply + 1) % keptReplies
	growth -= cap(r.results)
	*r = keptReply{id, append(r.results[:0], results...), err}
	growth += cap(r.results)
	c.replyBytes += growth
	return growth
}

// replay answers a copy whose number has been seen. If the first copy is still running,
// or its reply is not kept, nothing is sent.
func (c *serverContext) replay(id callID, call *oncrpc.Call) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, r := range c.replies {
		if r.id == id {
			call.Outcome = oncrpc.Replayed
			call.Reply.Reset(append(call.Reply.Bytes(), r.results...))
			return r.err
		}
	}
	call.Outcome = repeated
	return oncrpc.ErrDrop
}

// shed forgets the replies, and returns their bytes.
func (c *serverContext) shed(forGood bool) (freed int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	freed = c.replyBytes
	c.replies = nil
	c.nextReply = 0
	c.replyBytes = 0
	c.removed = c.removed || forGood
	return freed
}

func (c *serverContext) lastUse() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.usedAt
}
