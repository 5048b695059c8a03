package oncrpc

import (
	"errors"
	"time"
)

// An Observer watches a server's traffic, for a capture, metrics or a log. Its methods are
// called concurrently, and the reply waits for them, so they must not block.
type Observer interface {
	// Observe is told of each call just before its reply is sent. The Exchange and
	// its slices are valid until it returns.
	Observe(*Exchange)
	// Closed is told of each connection that has ended.
	Closed(Peer)
}

// An Exchange is a call and its reply.
type Exchange struct {
	Peer               Peer
	XID                uint32
	Proc               Proc
	Principal          string // as in the Call
	Received, Answered time.Time

	// Call and Reply are whole messages, without record marks. A server leaves Reply nil
	// if it sent none. A proxy reports the call and the reply in an Exchange each, with
	// the other field nil.
	Call, Reply []byte

	Results []byte // after a success: the end of Reply, or what an Authenticator wrapped there
	Err     error  // an *Error, ErrDrop, or nil after a success
	Outcome Outcome
}

// An Outcome says in a few words what became of a call. It is open text: a handler
// or a proxy may use words of its own.
type Outcome string

// The outcomes, besides those of [Refused].
const (
	Executed Outcome = "executed" // it ran
	Replayed Outcome = "replayed" // it got the stored reply of an earlier copy
	Waited   Outcome = "waited"   // it got the reply of a copy that was still running
	Dropped  Outcome = "dropped"  // it got no reply
)

// Refused returns the outcome of a call that was turned away with the named status:
// "refused", a space and that name.
func Refused(status string) Outcome { return Outcome("refused " + status) }

// outcomeOf is the outcome of a call whose handler has not named one.
func outcomeOf(err error) Outcome {
	refusal, ok := errors.AsType[*Error](err)
	switch {
	case err == nil:
		return Executed
	case !ok:
		return Dropped
	case refusal.Status == AuthError:
		return Refused(refusal.Auth.String())
	}
	return Refused(refusal.Status.String())
}
