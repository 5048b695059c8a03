package oncrpc

import (
	"errors"
	"fmt"

	"github.com/hapax-rpc/hapax/internal/wire"
)

// If [Client.Call] gets no reply, its error wraps one of these, and also the cause.
var (
	// ErrNotSent means that no copy of the call reached the server.
	ErrNotSent = errors.New("call was not sent")
	// ErrUnanswered means that the call was sent, and may or may not have run.
	ErrUnanswered = errors.New("call was not answered, and may have run")
)

// ErrTooLarge is the cause when a call does not fit a datagram, or a call or reply passes
// [Dialer.MaxRecord]. It is also the cause when a server keeps closing the connection at a
// large call, as servers do at their own limit.
var ErrTooLarge = errors.New("message is too large")

// ErrDrop is returned by a handler that has done nothing and wants no reply sent,
// so that the client will send the call again. On a stream most clients never do, and
// wait until their time-out. A handler also returns it for a call that expects no reply.
var ErrDrop = errors.New("oncrpc: call dropped")

// ErrServerClosed is returned by Serve and ServePacket after Shutdown or Close.
var ErrServerClosed = errors.New("oncrpc: server closed")

// An Error is a reply other than success (RFC 5531 §9).
type Error struct {
	Status    Status
	Low, High uint32     // the versions on offer, with ProgMismatch and RPCMismatch
	Auth      AuthStatus // the reason, with AuthError
}

// The usual errors, for handlers to return and for use with [errors.Is].
var (
	ErrProgUnavail  error = &Error{Status: ProgUnavail}
	ErrProgMismatch error = &Error{Status: ProgMismatch}
	ErrProcUnavail  error = &Error{Status: ProcUnavail}
	ErrGarbageArgs  error = &Error{Status: GarbageArgs}
	ErrSystem       error = &Error{Status: SystemErr}
	ErrAuthTooWeak  error = &Error{Status: AuthError, Auth: AuthTooWeak}
)

// A Status says why a call did not succeed.
type Status uint32

// deniedBit sets a reject_stat apart from an accept_stat.
const deniedBit = 1 << 31

// The statuses. RPCMismatch and AuthError come in a reply of the kind MSG_DENIED, and the
// others in one of the kind MSG_ACCEPTED.
const (
	ProgUnavail  Status = wire.ProgUnavail
	ProgMismatch Status = wire.ProgMismatch
	ProcUnavail  Status = wire.ProcUnavail
	GarbageArgs  Status = wire.GarbageArgs
	SystemErr    Status = wire.SystemErr
	RPCMismatch  Status = wire.RPCMismatch | deniedBit
	AuthError    Status = wire.AuthError | deniedBit
)

var statuses = map[Status]struct{ name, meaning string }{
	ProgUnavail:  {"PROG_UNAVAIL", "the server does not have this program"},
	ProgMismatch: {"PROG_MISMATCH", "the server does not have this version of the program"},
	ProcUnavail:  {"PROC_UNAVAIL", "the program does not have this procedure"},
	GarbageArgs:  {"GARBAGE_ARGS", "the server could not decode the arguments"},
	SystemErr:    {"SYSTEM_ERR", "the server failed"},
	RPCMismatch:  {"RPC_MISMATCH", "the server does not speak this version of RPC"},
	AuthError:    {"AUTH_ERROR", "the server refused the caller"},
}

// String returns the RFC's name for s.
func (s Status) String() string {
	if known, ok := statuses[s]; ok {
		return known.name
	}
	return fmt.Sprintf("Status(%d)", uint32(s))
}

// An AuthStatus says why a caller was refused.
type AuthStatus uint32

// The reasons that do not belong to one flavor. A server may send others.
const (
	AuthBadCred AuthStatus = iota + 1
	AuthRejectedCred
	AuthBadVerf
	AuthRejectedVerf
	AuthTooWeak
	AuthInvalidResp
	AuthFailed
)

var authStatuses = [...]string{
	"AUTH_OK", "AUTH_BADCRED", "AUTH_REJECTEDCRED", "AUTH_BADVERF", "AUTH_REJECTEDVERF",
	"AUTH_TOOWEAK", "AUTH_INVALIDRESP", "AUTH_FAILED", "AUTH_KERB_GENERIC", "AUTH_TIMEEXPIRE",
	"AUTH_TKT_FILE", "AUTH_DECODE", "AUTH_NET_ADDR", "RPCSEC_GSS_CREDPROBLEM", "RPCSEC_GSS_CTXPROBLEM",
}

// String returns the RFC's name for s.
func (s AuthStatus) String() string {
	if s < AuthStatus(len(authStatuses)) {
		return authStatuses[s]
	}
	return fmt.Sprintf("AuthStatus(%d)", uint32(s))
}

// Error returns the status with its meaning.
func (e *Error) Error() string {
	known, ok := statuses[e.Status]
	switch {
	case !ok:
		return fmt.Sprintf("the server answered with the unknown status %d", uint32(e.Status))
	case e.Status == AuthError:
		return fmt.Sprintf("%s: %s (%v)", known.name, known.meaning, e.Auth)
	case e.Status == ProgMismatch || e.Status == RPCMismatch:
		return fmt.Sprintf("%s: %s (it has %d to %d)", known.name, known.meaning, e.Low, e.High)
	}
	return known.name + ": " + known.meaning
}

// Is reports whether target is an *Error with the same Status and, if it has one,
// the same Auth.
func (e *Error) Is(target error) bool {
	t, ok := target.(*Error)
	return ok && t.Status == e.Status && (t.Auth == 0 || t.Auth == e.Auth)
}

func (e *Error) reply(xid uint32) wire.Reply {
	return wire.Reply{
		XID: xid, Denied: e.Status&deniedBit != 0, Status: uint32(e.Status &^ deniedBit),
		Low: e.Low, High: e.High, Auth: uint32(e.Auth),
	}
}

func errorOf(r *wire.Reply) *Error {
	e := &Error{Status: Status(r.Status), Low: r.Low, High: r.High, Auth: AuthStatus(r.Auth)}
	if r.Denied {
		e.Status |= deniedBit
	}
	return e
}
