package oncrpc

import (
	"context"

	"github.com/hapax-rpc/hapax/internal/wire"
)

// Auth is a credential or a verifier as the wire has it. Body is at most 400 bytes.
type Auth struct {
	Flavor Flavor
	Body   []byte
}

func authOf(a wire.Auth) Auth  { return Auth{Flavor(a.Flavor), a.Body} }
func (a Auth) wire() wire.Auth { return wire.Auth{Flavor: uint32(a.Flavor), Body: a.Body} }

// An Authenticator is the server's side of a flavor of credential. It stands before the
// handlers of all programs, under the same rules as a [Handler].
//
// It refuses a call by returning an [*Error], and answers one by itself by writing
// call.Reply. Otherwise it sets call.Principal and passes the call to next, which returns
// nil, an *Error or [ErrDrop]. To wrap arguments and results it resets call.Args and
// lowers call.MaxReply beforehand, and resets call.Reply afterwards.
type Authenticator func(ctx context.Context, call *Call, auth *CallAuth, next Handler) error

// CallAuth is what an [Authenticator] sees of a call. Its bytes are valid as long as the [Call].
type CallAuth struct {
	Cred, Verifier Auth
	Header         []byte // the call from its XID through its credential

	// ReplyVerifier is sent in the reply, unless the call is denied. Its body counts
	// against the call's MaxReply.
	ReplyVerifier Auth
}

// A Signer is the client's side of a flavor of credential, for one call. Each copy of
// the call is signed afresh, and a reply may answer any of them. Its methods never run at
// the same time, and must not block. The bytes that they are given are valid until they
// return, and must not be changed.
type Signer interface {
	// Credential returns the credential for the next copy.
	Credential() (Auth, error)

	// Sign is given that copy's header, from the XID through the credential. It returns
	// the verifier, and the arguments as they are to be sent. Those are used until the
	// next Sign, so Verify must leave them alone.
	Sign(header, args []byte) (verifier Auth, wrapped []byte, err error)

	// Verify checks a reply that the server has accepted, and returns the plain results.
	// There are results only if success is true. After an error the reply is ignored,
	// and the call waits for another.
	Verify(verifier Auth, results []byte, success bool) (plain []byte, err error)
}
