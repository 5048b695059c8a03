package drc

import (
	"errors"

	"github.com/hapax-rpc/hapax/internal/bufpool"
	"github.com/hapax-rpc/hapax/oncrpc"
)

// largeCost is what a place in Cache.large counts for in MaxBytes.
const largeCost = 64

// A reply is what a handler answered: results or an error.
type reply struct {
	results []byte
	err     error
}

// replyOf returns what the server will send for a handler that began writing at start.
func replyOf(call *oncrpc.Call, start int, err error) reply {
	if err == nil {
		if call.Reply.Err() == nil {
			return reply{results: call.Reply.Bytes()[start:]}
		}
	} else if refusal, ok := errors.AsType[*oncrpc.Error](err); ok {
		return reply{err: refusal}
	} else if errors.Is(err, oncrpc.ErrDrop) {
		return reply{err: oncrpc.ErrDrop}
	}
	return reply{err: oncrpc.ErrSystem}
}

func (r reply) replay(call *oncrpc.Call) error {
	call.Reply.Reset(append(call.Reply.Bytes(), r.results...))
	return r.err
}

func (r reply) isSmall() bool { return r.err == nil && len(r.results) <= len(entry{}.inline) }

func (r reply) cost() int {
	if r.isSmall() {
		return entryCost
	}
	return entryCost + largeCost + cap(r.results)
}

// clone returns a copy to keep, or an error in its place if it would cost more than
// room. Either is better than running the call again.
func (r reply) clone(room int) reply {
	switch {
	case r.err != nil:
		return r
	case largeCost+bufpool.Size(len(r.results)) > room:
		return reply{err: oncrpc.ErrSystem}
	}
	return reply{results: append(bufpool.Get(len(r.results)), r.results...)}
}

// store keeps a reply that is small or a clone.
func (c *Cache) store(r ref, e *entry, kept reply) {
	if kept.isSmall() {
		e.state, e.size = small, uint8(copy(e.inline[:], kept.results))
	} else {
		e.state, c.large[r] = large, kept
	}
}

func (c *Cache) stored(r ref, e *entry) reply {
	if e.state == small {
		return reply{results: e.inline[:e.size]}
	}
	return c.large[r]
}

func (c *Cache) discard(r ref, e *entry) {
	if e.state == large {
		bufpool.Put(c.large[r].results)
		delete(c.large, r)
	}
}
