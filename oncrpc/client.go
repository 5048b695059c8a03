package oncrpc

import (
	"context"
	"fmt"
	"sync"

	"github.com/hapax-rpc/hapax/internal/wire"
	"github.com/hapax-rpc/hapax/xdr"
)

// A Client calls one server, through one socket at a time. It is safe for
// concurrent use, and calls do not wait for each other.
type Client struct {
	*endpoint
	cred      wire.Auth
	resend    Resend
	timer     *retransmitTimer
	maxRecord int
	borrowed  bool     // the connection is a server's, and Close leaves it open
	invalid   error    // what is wrong with the options
	send      SendFunc // the interceptors, and then roundTrip
	farewell  func()   // ClientAuth.Close, or nil
}

// A Request is one call, with its options and its outcome.
type Request struct {
	Proc Proc
	Args []byte // the encoded arguments

	// Cred, unless it is nil, takes the place of the Dialer's.
	Cred *Cred

	// Signer, unless it is nil, makes the credential, and may wrap arguments and results.
	Signer Signer

	// Resend takes the place of the Dialer's, unless it is ResendDefault.
	Resend Resend

	// OneWay sends one copy and waits for no reply. The call ends when the kernel has
	// taken it, so nothing says whether it ran.
	OneWay bool

	// XID is set when the call is sent. An interceptor that passes a Request on a second
	// time sends a copy of the same call, unless it first sets XID to zero.
	XID uint32

	// Sends is set to the number of copies that were sent.
	Sends int

	// Results is set to the encoded results. It is valid until the Request is used again.
	Results []byte

	buf []byte // the memory of Results
}

// An Interceptor stands between a caller and the wire. It may change the request, pass
// it or others to next any number of times, or answer by itself. It must not keep the
// request after it returns.
type Interceptor func(ctx context.Context, r *Request, next SendFunc) error

// A SendFunc is the rest of a call's way to the server, as an [Interceptor] sees it.
type SendFunc = func(context.Context, *Request) error

// With returns a client whose calls pass through intercept, and then on to c. That
// gives the calls of a generated client a credential or a policy of their own. The two
// clients share their connection, their Stats and their Close.
func (c *Client) With(intercept Interceptor) *Client {
	if intercept == nil {
		return c
	}
	derived := *c
	derived.send = func(ctx context.Context, r *Request) error { return intercept(ctx, r, c.send) }
	return &derived
}

// scratch is the memory of one Call.
type scratch struct {
	request Request
	args    xdr.Encoder
	results xdr.Decoder
}

var scratches = sync.Pool{New: func() any { return new(scratch) }}

// Call makes a call and waits for its reply. args encodes the arguments, once, and
// results decodes the results; either is nil for void. Both run on the caller's
// goroutine, and what results borrows is valid only until it returns.
//
// While there is no reply, the same bytes are sent again as [Dialer.Resend] says, until
// ctx ends. The call ends sooner only if waiting would not help: the call or its reply is
// too large, TLS is refused, the client is closed, or the client has never reached its
// server and cannot reach it now.
//
// The error is an [*Error] if the server answered with one. If it did not answer,
// the error wraps [ErrNotSent] or [ErrUnanswered], and the cause. Any other error is an
// interceptor's, or means that the call ran and its results could not be decoded.
func (c *Client) Call(ctx context.Context, proc Proc, args func(*xdr.Encoder), results func(*xdr.Decoder)) error {
	s := scratches.Get().(*scratch)
	defer scratches.Put(s)
	s.args.Reset(s.args.Bytes()[:0])
	if args != nil {
		args(&s.args)
	}
	if err := s.args.Err(); err != nil {
		c.started.Add(1)
		return fmt.Errorf("%w: %w", ErrNotSent, err)
	}

	r := &s.request
	*r = Request{Proc: proc, Args: s.args.Bytes(), buf: r.buf}
	if err := c.Do(ctx, r); err != nil || results == nil || r.OneWay {
		return err
	}
	s.results.Reset(r.Results)
	results(&s.results)
	if err := s.results.Err(); err != nil {
		return fmt.Errorf("cannot decode the results: %w", err)
	}
	return nil
}

// Do is Call for encoded arguments and results, with options for this call alone. Each
// Do is a new call, even with a Request that has been used before.
func (c *Client) Do(ctx context.Context, r *Request) error {
	c.started.Add(1)
	r.XID = 0
	r.Sends = 0
	r.Results = nil
	return c.send(ctx, r)
}

// Close closes the socket and ends the calls in flight. It always returns nil.
func (c *Client) Close() error {
	if c.farewell != nil && !c.borrowed {
		c.farewell()
	}
	if !c.borrowed {
		c.close()
	}
	return nil
}

// ClientStats counts what a client has done.
type ClientStats struct {
	Calls           uint64
	Retransmissions uint64 // copies of calls, after the first
	Redials         uint64 // connections, after the first
}

// Stats returns the client's counts so far.
func (c *Client) Stats() ClientStats {
	return ClientStats{c.started.Load(), c.retransmissions.Load(), c.redials.Load()}
}

type sendsKey struct{}

// CountSends returns a context under which each call, as it returns, adds to *n
// the number of times that it was sent. Such calls must not be concurrent.
//
// Use it to interpret a refusal: if the call was sent more than once, another copy may
// have run.
func CountSends(ctx context.Context, n *int) context.Context {
	return context.WithValue(ctx, sendsKey{}, n)
}
