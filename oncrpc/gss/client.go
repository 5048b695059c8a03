package gss

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/oncrpc/gss/internal/krb5"
)

const (
	// maxContextsPerCall is how many contexts one call tries, if the server denies each.
	maxContextsPerCall = 4

	// farewellTime bounds the wait for the server to destroy a context.
	farewellTime = 250 * time.Millisecond
)

// An Error says why a client could not prove itself, and what to do about it. Waiting
// alone seldom mends one.
type Error struct{ cause error }

// Error returns the reason and the advice, in one line.
func (e *Error) Error() string { return e.cause.Error() }

// ClientConfig holds the options of a [Client].
type ClientConfig struct {
	// Service is the server's name in Kerberos: NAME@HOST, or a principal such as
	// NAME/HOST@REALM. With a bare NAME, HOST is the host in the address that is dialled.
	Service string

	// Security is what every call gets. Zero means Krb5p.
	Security Security

	// Cache is the ticket cache that kinit made, in the form of KRB5CCNAME. Empty means
	// the user's own. It must be of the kind FILE or DIR.
	Cache string

	// Keytab, unless it is empty, is the path of a file of keys with which the client gets
	// its tickets by itself, and needs no cache.
	Keytab string

	// Principal chooses among those in the keytab, if there are several. The realm may be left out.
	Principal string
}

// A Client is the client's side of RPCSEC_GSS, for one principal and any number of
// servers. It is safe for concurrent use.
type Client struct {
	service     string
	security    Security
	credentials *krb5.Credentials
}

// NewClient reads the ticket cache or the keytab, and the files that KRB5_CONFIG lists or
// else /etc/krb5.conf. It sends nothing. The cache or the keytab is read again whenever a
// ticket is needed, so a program outlives its tickets if they are renewed.
func NewClient(config ClientConfig) (*Client, error) {
	c := &Client{service: config.Service, security: cmp.Or(config.Security, Krb5p)}
	var err error
	switch {
	case !c.security.isValid():
		return nil, fmt.Errorf("gss: there is no %v", c.security)
	case config.Service == "":
		return nil, errors.New("gss: ClientConfig names no Service")
	case config.Keytab != "":
		c.credentials, err = krb5.FromKeytab(config.Keytab, config.Principal)
	case config.Principal != "":
		return nil, errors.New("gss: ClientConfig has a Principal, but no Keytab")
	default:
		c.credentials, err = krb5.FromCache(config.Cache)
	}
	if err != nil {
		return nil, &Error{err}
	}
	return c, nil
}

// NewAuth is for [oncrpc.Dialer].NewAuth. Each RPC client gets a context of its own.
// Such a dialer refuses to broadcast.
//
// A call that fails for want of a context returns an error that wraps [oncrpc.ErrNotSent],
// or [oncrpc.ErrUnanswered] if a copy was sent before. If Kerberos is the cause, it also
// wraps an [*Error].
func (c *Client) NewAuth(address string) oncrpc.ClientAuth {
	p := &peer{Client: c, service: c.service, creating: make(chan struct{}, 1)}
	if !strings.ContainsAny(p.service, "@/") {
		host, _, _ := net.SplitHostPort(address)
		p.service += "@" + host
	}
	return oncrpc.ClientAuth{Intercept: p.intercept, Close: p.close}
}

// A peer is a Client's dealings with one server, through one RPC client.
type peer struct {
	*Client
	service  string
	creating chan struct{} // holds a token while a context is being created
	current  atomic.Pointer[clientContext]
	calls    atomic.Int64 // in flight
}

// intercept sends a call in the current context. If the server has lost that, it sends a
// copy in a new one. The XID stays, since an earlier copy may have run, and since anyone
// can forge a denial.
func (p *peer) intercept(ctx context.Context, r *oncrpc.Request, next oncrpc.SendFunc) error {
	p.calls.Add(1)
	defer p.calls.Add(-1)
	s := newSigner(p.security)
	defer s.release()
	r.Signer = s
	defer func() { r.Signer = nil }()

	var denied *clientContext
	for tries := 1; ; tries++ {
		c, err := p.context(ctx, r.Proc, next, denied)
		if err == nil {
			err = s.enter(ctx, c)
		}
		if err != nil {
			return failure(r, err)
		}
		err = next(ctx, r)
		s.leave()
		if err == nil || !isContextLost(err) {
			return err
		}
		if tries == maxContextsPerCall {
			return failure(r, &Error{fmt.Errorf("the server denies each new context (%v); see its log", err)})
		}
		denied = c
	}
}

// isContextLost includes AUTH_REJECTEDCRED, with which a server asks for a new session.
func isContextLost(err error) bool {
	return errors.Is(err, errCredProblem) || errors.Is(err, errCtxProblem) || errors.Is(err, errRejectedCred) || errors.Is(err, errUsedUp)
}

// failure is the error of a call that has no context.
func failure(r *oncrpc.Request, cause error) error {
	_, isAnswer := cause.(*oncrpc.Error)
	switch {
	case r.Sends > 0:
		return fmt.Errorf("%w: %w", oncrpc.ErrUnanswered, creationError{cause})
	case isAnswer, errors.Is(cause, oncrpc.ErrNotSent):
		return cause
	}
	return fmt.Errorf("%w: %w", oncrpc.ErrNotSent, creationError{cause})
}

// A creationError is its cause, but does not pass for the fate of the caller's own call.
type creationError struct{ cause error }

func (e creationError) Error() string {
	text := strings.TrimPrefix(e.cause.Error(), oncrpc.ErrUnanswered.Error()+": ")
	return "no Kerberos context: " + strings.TrimPrefix(text, oncrpc.ErrNotSent.Error()+": ")
}

func (e creationError) Is(target error) bool {
	_, isAnswer := target.(*oncrpc.Error)
	return !isAnswer && target != oncrpc.ErrNotSent && target != oncrpc.ErrUnanswered && errors.Is(e.cause, target)
}

func (e creationError) As(target any) bool {
	_, isAnswer := target.(**oncrpc.Error)
	return !isAnswer && errors.As(e.cause, target)
}

// context returns a context that is neither spent nor the one that was denied.
func (p *peer) context(ctx context.Context, proc oncrpc.Proc, next oncrpc.SendFunc, denied *clientContext) (*clientContext, error) {
	if c := p.current.Load(); c != denied && c.isUsable() {
		return c, nil
	}
	select {
	case p.creating <- struct{}{}:
		defer func() { <-p.creating }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if c := p.current.Load(); c != denied && c.isUsable() {
		return c, nil
	}
	ctx = oncrpc.CountSends(ctx, new(int)) // the caller counts only its own call's copies
	old := p.current.Swap(nil)
	if old != nil { // libtirpc's server takes no new context while the old one stands
		p.destroy(ctx, old, next)
	}
	proc.Procedure = 0
	c, err := p.create(ctx, proc, next)
	p.current.Store(c)
	return c, err
}

// close destroys the context, unless calls still use it.
func (p *peer) close(next oncrpc.SendFunc) {
	if c := p.current.Load(); c != nil && p.calls.Load() == 0 {
		p.destroy(context.Background(), c, next)
	}
}

// destroy asks the server to forget a context (RFC 2203 §5.4). If that fails, the context
// lasts until it expires or is pushed out.
func (p *peer) destroy(ctx context.Context, c *clientContext, next oncrpc.SendFunc) {
	ctx, cancel := context.WithTimeout(ctx, farewellTime)
	defer cancel()
	s := newSigner(p.security)
	defer s.release()
	s.step = stepDestroy
	s.latest = signed{c, 0}
	s.used = true // so that it takes a number without waiting for other calls
	next(ctx, &oncrpc.Request{Proc: c.null, Signer: s, Resend: oncrpc.ResendNever})
}
