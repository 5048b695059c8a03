package once

import (
	"context"
	"errors"
	"time"

	"github.com/hapax-rpc/hapax/internal/callid"
	"github.com/hapax-rpc/hapax/internal/envelope"
	"github.com/hapax-rpc/hapax/oncrpc"
)

var errNoRoom = errors.New("the store is at MaxRecords or MaxBytes, so stock clients' calls must wait")

// serveStock answers a call that came without an envelope.
//
// A stock client takes any reply for the call's outcome. So it gets a stored answer or
// none: after an error that was not stored, a late copy could still run.
func (g *Guard) serveStock(ctx context.Context, call *oncrpc.Call, h oncrpc.Handler) error {
	u := &update{guard: g, call: call, id: ID{StockCall, callid.Stock(call)}}
	// Stock clients do not send a call again on a connection that stands.
	u.persistent = call.Peer.Transport != oncrpc.UDP

	var answer envelope.OnceAnswer
	err := u.do(ctx, func(ctx context.Context, last *Record) (Change, error) {
		if last != nil {
			stored, err := decodeEntry(StockCall, last)
			if err != nil {
				return Change{}, err
			}
			answer = stored.answer
			u.replayed = true
			return u.renew(last)
		}
		if !u.reserve(nil) {
			return Change{}, errNoRoom
		}
		var err error
		answer, err = u.run(ctx, h)
		if err != nil {
			return Change{}, err
		}
		next := entry{answer: answer}
		return Change{Record: next.record(StockCall, time.Now()), Undo: answer.Status != envelope.ONCE_OK}, nil
	})

	switch {
	case err != nil:
		return oncrpc.ErrDrop
	case answer.Status == envelope.ONCE_FAILED:
		return answer.Failure.Err()
	case answer.Status != envelope.ONCE_OK || len(answer.Results) > call.MaxReply:
		// A server with other settings stored it. SYSTEM_ERR would deny that the call ran.
		g.log.Warn("once: a stored answer cannot be sent", "peer", call.Peer.String(), "bytes", len(answer.Results))
		return oncrpc.ErrDrop
	}
	call.Reply.Reset(append(call.Reply.Bytes(), answer.Results...))
	return nil
}
