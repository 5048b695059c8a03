package once

import (
	"context"
	"errors"
	"fmt"

	"github.com/hapax-rpc/hapax/oncrpc"
)

// The errors of a call through [Sessions], besides those of [oncrpc.Client.Call].
var (
	// ErrUnknownOutcome is wrapped by the error of a call that may have run, or may yet.
	// That error also matches [oncrpc.ErrUnanswered]. After any other error a guarded call
	// has changed nothing, unless the error says that its results could not be decoded.
	ErrUnknownOutcome = errors.New("the outcome of the call is unknown")

	// ErrFull means that the server is at one of the limits in its [Config].
	ErrFull = errors.New("the server is at its limit of sessions or stored replies")

	// ErrUnsupported means that the server has no [Guard].
	ErrUnsupported = errors.New("the server does not offer sessions")
)

// A maskedError reads like one error, and matches only others.
type maskedError struct {
	reads   error
	matches []error
}

func (e *maskedError) Error() string   { return e.reads.Error() }
func (e *maskedError) Unwrap() []error { return e.matches }

// mask keeps the words of cause, but of what it wraps only the end of the caller's context.
func mask(ctx context.Context, cause error, matches ...error) error {
	if ctx.Err() != nil {
		matches = append(matches, ctx.Err())
	}
	return &maskedError{cause, matches}
}

// unknownOutcome masks cause, since a refusal of one copy says nothing of the others.
func unknownOutcome(ctx context.Context, cause error) error {
	return fmt.Errorf("%w: %w", ErrUnknownOutcome, mask(ctx, cause, oncrpc.ErrUnanswered))
}

// noSession is the error of a call that was never sent, because of what became of an
// ONCE_OPEN or an ONCE_RENEW.
func noSession(ctx context.Context, cause error) error {
	switch {
	case errors.Is(cause, oncrpc.ErrNotSent):
		return cause
	case errors.Is(cause, oncrpc.ErrProgUnavail), errors.Is(cause, oncrpc.ErrProgMismatch):
		cause = ErrUnsupported
	case errors.Is(cause, oncrpc.ErrUnanswered):
		cause = mask(ctx, fmt.Errorf("no reply to the request for a session (%v)", causeOf(cause)))
	}
	return fmt.Errorf("%w: %w", oncrpc.ErrNotSent, cause)
}

// causeOf returns what an error of [oncrpc.Client.Call] wraps after ErrUnanswered, whose
// words would say that the caller's own call may have run.
func causeOf(err error) error {
	if joined, ok := err.(interface{ Unwrap() []error }); ok && len(joined.Unwrap()) > 1 {
		return joined.Unwrap()[1]
	}
	return err
}
