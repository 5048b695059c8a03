package drc

import (
	"errors"

	"github.com/hapax-rpc/hapax/internal/bufpool"
	"github.com/hapax-rpc/hapax/oncrpc"
)

// largeCost is what an entry and its place in Cache.large count for in MaxBytes.
const largeCost = entryCost + 64

// A reply is what a handler answered: results or an error.
type reply struct {
	results []byte
	err     error
}

// answerOf returns what the server will send for a handler that began writing at
// start and returned err.
func answerOf(call *oncrpc.Call, start int, err error) ([]byte, error) {
	if err == nil {
		if call.Reply.Err() == nil {
			return call.Reply.Bytes()[start:], nil
		}
	} else if refusal, ok := errors.AsType[*oncrpc.Error](err); ok {
		return nil, refusal
	} else if errors.Is(err, oncrpc.ErrDrop) {
		return nil, oncrpc.ErrDrop
	}
	return nil, oncrpc.ErrSystem
}

// keep copies an answer that does not fit an entry. If it would cost more than
// limit, an error takes its place: that is better than running the call again.
func keep(results []byte, err error, limit int) reply {
	switch {
	case err != nil:
		return reply{err: err}
	case largeCost+bufpool.Size(len(results)) > limit:
		return reply{err: oncrpc.ErrSystem}
	}
	return reply{results: append(bufpool.Get(len(results)), results...)}
}

func (r reply) cost() int { return largeCost + cap(r.results) }

func (r reply) replay(call *oncrpc.Call) error {
	call.Reply.Reset(append(call.Reply.Bytes(), r.results...))
	return r.err
}

func (c *Cache) stored(r ref, e *entry) reply {
	if e.state == small {
		return reply{results: e.inline[:e.size]}
	}
	return c.large[r]
}

func (c *Cache) cost(r ref, e *entry) int {
	if e.state == small {
		return entryCost
	}
	return c.large[r].cost()
}

func (c *Cache) discard(r ref) {
	bufpool.Put(c.large[r].results)
	delete(c.large, r)
}
