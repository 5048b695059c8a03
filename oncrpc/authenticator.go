package oncrpc

import (
	"context"
	"sync"

	"github.com/hapax-rpc/hapax/internal/wire"
)

// An OpaqueAuth is a credential or a verifier as the wire has it. Body is at most 400 bytes.
type OpaqueAuth struct {
	Flavor Flavor
	Body   []byte
}

func authOf(a wire.Auth) OpaqueAuth  { return OpaqueAuth{Flavor(a.Flavor), a.Body} }
func (a OpaqueAuth) wire() wire.Auth { return wire.Auth{Flavor: uint32(a.Flavor), Body: a.Body} }

// An Authenticator is the server's side of a flavor of credential. It stands before the
// handlers of all programs, under the same rules as a [Handler].
//
// It refuses a call by returning an [*Error], and answers one by itself by writing
// call.Reply. Otherwise it sets call.Principal and passes the call to next, which returns
// nil, an *Error or [ErrDrop]. A flavor may also sign or encrypt arguments and results.
// Before next, its Authenticator then resets call.Args to the plain arguments, and lowers
// call.MaxReply by its overhead. After next, it replaces call.Reply with the wrapped
// results.
type Authenticator func(ctx context.Context, call *Call, auth *CallAuth, next Handler) error

// CallAuth is what an [Authenticator] sees of a call. Its bytes are valid as long as the [Call].
type CallAuth struct {
	Cred, Verifier OpaqueAuth
	Header         []byte // the call from its XID through its credential

	// ReplyVerifier is sent in the reply, unless the call is denied. Its body counts
	// against the call's MaxReply.
	ReplyVerifier OpaqueAuth

	// PlainResults, unless it is nil, is what observers see as [Exchange].Results.
	PlainResults []byte

	job *job // nil in a CallAuth that no server made
}

// scratchSize is the memory that a job keeps for its authenticator. A small call needs no more.
const scratchSize = 1 << 10

// Buffer returns an empty slice with a capacity of n bytes or more, for a verifier or for
// arguments or results. The server takes it back when the reply has been sent.
func (a *CallAuth) Buffer(n int) []byte {
	j := a.job
	switch {
	case j == nil:
		return make([]byte, 0, n)
	case len(j.scratch)+n > scratchSize:
		return j.borrow(n)
	case j.scratch == nil:
		j.scratch = make([]byte, 0, scratchSize)
	}
	start := len(j.scratch)
	j.scratch = j.scratch[:start+n]
	return j.scratch[start : start : start+n]
}

// ClientAuth is the client's side of a flavor of credential, for one [Client].
type ClientAuth struct {
	// Intercept sees every call after all other interceptors have, and sets [Request.Signer].
	Intercept Interceptor

	// Close, unless it is nil, runs when the client is first closed. It may make some last
	// calls, and must not wait long for them.
	Close func(next SendFunc)
}

// withHooks returns c behind the dialer's interceptors.
func (d *Dialer) withHooks(c *Client, address string) *Client {
	if d.NewAuth == nil {
		return c.With(d.Intercept)
	}
	auth := d.NewAuth(address)
	if auth.Close != nil {
		c.farewell = sync.OnceFunc(func() { auth.Close(c.send) })
	}
	return c.With(auth.Intercept).With(d.Intercept)
}

// A Signer is the client's side of a flavor of credential, for one call. Each copy of
// the call is signed afresh, and a reply may answer any of them. Its methods never run at
// the same time, and must not block. The bytes that they are given are valid until they
// return, and must not be changed.
type Signer interface {
	// Credential returns the credential for the next copy.
	Credential() (OpaqueAuth, error)

	// Sign is given that copy's header, from the XID through the credential. It returns
	// the verifier, and the arguments as they are to be sent. Those are used until the
	// next Sign, so Verify must leave them alone.
	Sign(header, args []byte) (verifier OpaqueAuth, wrapped []byte, err error)

	// Verify checks a reply that the server has accepted, and returns the plain results.
	// There are results only if success is true. After an error the reply is ignored,
	// and the call waits for another.
	Verify(verifier OpaqueAuth, results []byte, success bool) (plain []byte, err error)
}
