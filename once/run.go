package once

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"runtime/debug"

	"github.com/hapax-rpc/hapax/internal/envelope"
	"github.com/hapax-rpc/hapax/oncrpc"
)

// maxRuns is how often one copy starts its handler. Work that will not commit so many
// times, as when it breaks a deferred constraint, is taken never to commit.
const maxRuns = 3

var systemError = envelope.Failed(&oncrpc.Error{Status: oncrpc.SystemErr})

// run returns the reply to store for a call that has none. Its only error is ErrDrop.
func (u *update) run(ctx context.Context, h oncrpc.Handler) (envelope.OnceOutcome, error) {
	if u.runs == maxRuns {
		// The record has no reply, so it is now known that those commits failed.
		u.guard.log.Error("once: a handler's work cannot be committed", "proc", u.call.Proc.String(), "peer", u.call.Peer.String())
		return systemError, nil
	}
	u.runs++
	outcome := u.guard.invoke(ctx, u.call, h)
	if outcome.Status == envelope.ONCE_RETRY {
		return outcome, oncrpc.ErrDrop
	}
	return outcome, nil
}

// invoke calls a handler, and returns its results or its error as a reply: ONCE_RETRY
// for ErrDrop. It leaves call's arguments and reply as they were, ready for another run.
func (g *Guard) invoke(ctx context.Context, call *oncrpc.Call, h oncrpc.Handler) envelope.OnceOutcome {
	if !call.Detach() {
		return envelope.OnceOutcome{Status: envelope.ONCE_RETRY}
	}
	args := call.Args
	start := call.Reply.Len()
	defer func() {
		call.Args = args
		call.Reply.Reset(call.Reply.Bytes()[:start])
	}()

	err := contain(ctx, call, h)
	if err == nil {
		err = call.Reply.Err()
	}
	if err == nil {
		results := call.Reply.Bytes()[start:]
		if len(results) <= call.MaxReply {
			return envelope.OnceOutcome{Status: envelope.ONCE_OK, Results: bytes.Clone(results)}
		}
		err = fmt.Errorf("its results take %d bytes, and the transport carries %d", len(results), call.MaxReply)
	}
	if refusal, ok := errors.AsType[*oncrpc.Error](err); ok && refusal.Status != 0 {
		return envelope.Failed(refusal)
	}
	if errors.Is(err, oncrpc.ErrDrop) {
		return envelope.OnceOutcome{Status: envelope.ONCE_RETRY}
	}
	g.log.Error("once: handler failed", "proc", call.Proc.String(), "peer", call.Peer.String(), "error", err)
	return systemError
}

// contain calls a handler on a goroutine of its own, so that a panic and a runtime.Goexit
// both become errors that can be stored.
func contain(ctx context.Context, call *oncrpc.Call, h oncrpc.Handler) error {
	result := make(chan error, 1)
	go func() {
		err := errExited
		defer func() {
			if p := recover(); p != nil {
				err = fmt.Errorf("panic: %v\n%s", p, debug.Stack())
			}
			result <- err
		}()
		err = h.ServeRPC(ctx, call)
	}()
	return <-result
}

var errExited = errors.New("it ended its goroutine")
