package kvprog

import (
	"errors"
	"fmt"
)

// ErrUnknownOutcome is wrapped by the error of a write that may or may not have
// run, or may yet. After any other error a write has changed nothing.
var ErrUnknownOutcome = errors.New("the outcome of the write is unknown")

// Error makes a status an error, as a [Client] returns it:
//
//	errors.Is(err, kvprog.KV_NOENT)
func (s KVStatus) Error() string { return s.String() }

// settles reports whether s is KV_OK or a verdict, known to us or not.
func (s KVStatus) settles() bool { return KV_OK <= s && s < KV_USE_TCP }

// doubtful reports whether s says that the server cannot tell.
func (s KVStatus) doubtful() bool { return s >= KV_UNKNOWN }

func (s KVStatus) err() error {
	if s == KV_OK {
		return nil
	}
	return s
}

// unknownOutcome names cause without wrapping it, but for the end of the
// caller's context: a refusal of one copy says nothing of the others, so no
// caller must match it.
func unknownOutcome(cause, ended error) error {
	if ended == nil {
		return fmt.Errorf("%w: %v", ErrUnknownOutcome, cause)
	}
	return fmt.Errorf("%w: %w", ErrUnknownOutcome, maskedError{cause, ended})
}

// A maskedError reads like one error and matches another.
type maskedError struct{ reads, matches error }

func (e maskedError) Error() string { return e.reads.Error() }
func (e maskedError) Unwrap() error { return e.matches }
