package once

import (
	"context"
	"errors"
	"time"

	"github.com/hapax-rpc/hapax/internal/callid"
	"github.com/hapax-rpc/hapax/internal/envelope"
	"github.com/hapax-rpc/hapax/oncrpc"
)

var errAtLimit = errors.New("the store is at MaxRecords or MaxBytes, so stock clients' calls must wait")

// serveStock answers a call that came without an envelope.
//
// A stock client takes any reply for the call's outcome. So it gets a stored reply or
// none: after an error that was not stored, a late copy could still run.
func (g *Guard) serveStock(ctx context.Context, call *oncrpc.Call, h oncrpc.Handler) error {
	u := &update{guard: g, call: call, id: ID{KindStockCall, callid.Stock(call)}}
	// Stock clients do not send a call again on a connection that stands.
	u.persistent = call.Peer.Transport != oncrpc.UDP

	var outcome envelope.OnceOutcome
	looked := time.Now() // a record that was written since then lasts a TTL
	err := u.do(ctx, func(ctx context.Context, last *Record) (Change, error) {
		if last != nil {
			stored, err := decodeEntry(KindStockCall, last)
			if err != nil {
				return Change{}, err
			}
			outcome = stored.outcome
			u.replayed = true
			return u.renew(last)
		}
		if elapsed(looked) >= g.config.TTL {
			return Change{}, g.giveUp(call)
		}
		looked = time.Now() // not after the handler, which may lose its transaction long before it returns
		if !u.reserve(nil) {
			return Change{}, errAtLimit
		}
		var err error
		outcome, err = u.run(ctx, h)
		if err != nil {
			return Change{}, err
		}
		next := entry{outcome: outcome}
		return Change{Record: next.record(KindStockCall, time.Now()), Undo: outcome.Status != envelope.ONCE_OK}, nil
	})

	switch {
	case err != nil:
		return oncrpc.ErrDrop
	case outcome.Status == envelope.ONCE_FAILED:
		return outcome.Failure.Err()
	case outcome.Status != envelope.ONCE_OK || len(outcome.Results) > call.MaxReply:
		// A server with other settings stored it. SYSTEM_ERR would deny that the call ran.
		g.log.Warn("once: a stored reply cannot be sent", "peer", call.Peer.String(), "bytes", len(outcome.Results))
		return oncrpc.ErrDrop
	}
	call.Reply.Reset(append(call.Reply.Bytes(), outcome.Results...))
	return nil
}

// giveUp ends a call that has no record after a whole TTL without the store. The call may
// have been committed, and its record swept by a server that could reach the store.
// Closing the connection is the one way to tell a stock client that nobody knows.
func (g *Guard) giveUp(call *oncrpc.Call) error {
	g.log.Warn("once: a call has waited a whole TTL for the store, and may have run", "proc", call.Proc.String(), "peer", call.Peer.String())
	if conn := call.Conn(); conn != nil {
		conn.Close()
	}
	return oncrpc.ErrDrop
}
