package drc

import (
	"errors"

	"github.com/hapax-rpc/hapax/internal/bufpool"
	"github.com/hapax-rpc/hapax/oncrpc"
)

// A reply is what a handler answered: results or an error.
type reply struct {
	results []byte
	err     error
}

// outcomeOf returns what the server will send for a handler that began writing at
// start and returned err. The results are borrowed from the call.
func outcomeOf(call *oncrpc.Call, start int, err error) ([]byte, error) {
	if err == nil && call.Reply.Err() == nil {
		return call.Reply.Bytes()[start:], nil
	}
	if refusal, ok := errors.AsType[*oncrpc.Error](err); ok {
		return nil, refusal
	}
	if errors.Is(err, oncrpc.ErrDrop) {
		return nil, oncrpc.ErrDrop
	}
	return nil, oncrpc.ErrSystem
}

// isShort reports whether the reply fits in an entry.
func (r *reply) isShort() bool {
	return r.err == nil && len(r.results) <= 4*shortWords && len(r.results)%4 == 0
}

// needsRoom reports whether a copy must call [oncrpc.Call.Reserve] before the reply is
// replayed. A client may send a thousand copies, and read nothing.
func (r *reply) needsRoom() bool { return len(r.results) > 16<<10 }

// clone copies a reply into a pooled buffer. If that would be larger than limit, an
// error takes its place, which is better than running the call again.
func (r *reply) clone(limit int) reply {
	switch {
	case r.err != nil:
		return *r
	case bufpool.Size(len(r.results)) > limit:
		return reply{err: oncrpc.ErrSystem}
	}
	return reply{results: append(bufpool.Get(len(r.results)), r.results...)}
}

func (r *reply) replay(call *oncrpc.Call) error {
	call.Reply.Reset(append(call.Reply.Bytes(), r.results...))
	return r.err
}
