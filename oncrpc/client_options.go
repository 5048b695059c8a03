package oncrpc

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"strings"
	"time"
)

// The defaults of a [Dialer].
const (
	datagramRetransmit = 200 * time.Millisecond
	streamRetransmit   = 2 * time.Second
	defaultDeadAfter   = 15 * time.Second
)

// A Resend is a policy for sending a call again while it has no reply. A server without
// a reply cache runs every copy that reaches it.
type Resend uint8

// The policies.
const (
	// ResendDefault leaves the choice to the Dialer. There it means ResendTimer on UDP or
	// if Retransmit is set, and otherwise ResendReconnect.
	ResendDefault Resend = iota
	// ResendNever sends one copy. If its connection breaks, the call ends with [ErrUnanswered].
	ResendNever
	// ResendReconnect sends one copy on each connection. On UDP that is one copy in all.
	ResendReconnect
	// ResendTimer also sends a copy whenever the wait for a reply runs out.
	ResendTimer
)

// String returns "default", "never", "reconnect" or "timer".
func (r Resend) String() string {
	if r > ResendTimer {
		return fmt.Sprintf("Resend(%d)", uint8(r))
	}
	return [...]string{"default", "never", "reconnect", "timer"}[r]
}

// A Dialer holds the options of a [Client]. The zero value is ready to use.
type Dialer struct {
	// Cred is sent with every call that names no credential of its own.
	Cred Cred

	// Resend says when a call is sent again, unless the call has a policy of its own.
	Resend Resend

	// Retransmit is the first wait for a reply under ResendTimer, and setting it makes
	// that policy the default. Zero means 200 ms on UDP and 2 s on a stream.
	Retransmit time.Duration

	// Backoff shapes the later waits.
	Backoff Backoff

	// Intercept, unless it is nil, sees every call.
	Intercept Interceptor

	// NewAuth, unless it is nil, gives each client a flavor of credential that takes
	// the place of Cred. It is called once, with the address that the client was given.
	NewAuth func(address string) ClientAuth

	// TLS makes the client use RPC over TLS (RFC 9289), and never go on without it.
	// It needs a stream.
	TLS *tls.Config

	// AllowNoALPN accepts a TLS server that names no protocol in its handshake. RFC 9289
	// asks for the name "sunrpc", but Linux's NFS server sets none.
	AllowNoALPN bool

	// DialContext, unless it is nil, makes the client's connections. The network may then
	// have any name, and all but "udp", "udp4" and "udp6" are streams. The function
	// chooses the source port. If a redial has another port, a server's cache takes the
	// resent calls for new ones.
	DialContext func(ctx context.Context, network, address string) (net.Conn, error)

	// NoRedial makes the first connection the only one. Once it breaks, every call fails.
	NoRedial bool

	// OnRedial, unless it is nil, is called for each connection after the first, with the
	// error that ended the previous one. It runs on a goroutine of its own, and may make
	// calls.
	OnRedial func(cause error)

	// Callbacks, unless it is nil, answers the calls that the server makes on this
	// client's connection, as an NFSv4.1 server does. It needs a stream, and no socket of
	// its own. That Server's limits apply to the connection, MaxRecord included. Closing
	// that Server closes the connection. A broken connection is dialled again only for the
	// client's next call.
	Callbacks *Server

	// DeadAfter is how long the server's host may leave a TCP connection unacknowledged
	// before it counts as broken. A slow procedure does not matter, since the server's
	// kernel acknowledges for it. Zero means 15 s, and negative leaves it to the system.
	DeadAfter time.Duration

	// ReservedPort makes calls come from a port below 1024, which some servers take
	// as proof of root. It needs that privilege.
	ReservedPort bool

	// AnySource takes a UDP reply from any address, as a server with several may send it.
	// The client then no longer hears that a port is closed, and waits instead.
	AnySource bool

	// Poll is how long the client looks for a reply before it sleeps, on Linux and
	// while replies keep coming that soon. Zero means DefaultPoll, and negative never.
	Poll time.Duration

	// DisableGSO is as for a [Server].
	DisableGSO bool

	// MaxRecord bounds a call or a reply on a stream. Zero means DefaultMaxRecord.
	MaxRecord int
}

// Dial is [Dialer.Dial] with the default options.
func Dial(ctx context.Context, network, address string) (*Client, error) {
	return new(Dialer).Dial(ctx, network, address)
}

// Dial is NewClient, but makes the first connection at once. With TLS it only checks the
// options, and the first call connects. That is because the request for TLS must name a
// program.
func (d *Dialer) Dial(ctx context.Context, network, address string) (*Client, error) {
	c := d.NewClient(network, address)
	err := c.invalid
	if err == nil && d.TLS == nil {
		_, err = c.connect(ctx, Proc{})
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// NewClient returns a client that connects when it is first used. The network is
// "udp", "tcp" or "unix", or a form such as "tcp6", and the address is as for
// [net.Dial].
func (d *Dialer) NewClient(network, address string) *Client {
	transport, known := transportOf(network)
	c := d.clientOf(newEndpoint(d, transport, network, address))
	switch {
	case !known && d.DialContext == nil:
		c.invalid = net.UnknownNetworkError(network)
	case transport == UDP && d.TLS != nil:
		c.invalid = fmt.Errorf("%w: it needs TCP, not UDP", errNoTLS)
	}
	return d.withHooks(c, address)
}

func transportOf(network string) (t Transport, known bool) {
	switch name := strings.TrimRight(network, "46"); name {
	case "udp":
		return UDP, true
	case "unix":
		return Unix, true
	default:
		return TCP, name == "tcp"
	}
}

// clientOf returns a client that makes its calls through e, with no interceptors yet.
func (d *Dialer) clientOf(e *endpoint) *Client {
	c := &Client{endpoint: e, resend: d.Resend, maxRecord: positiveOr(d.MaxRecord, DefaultMaxRecord)}
	c.cred, c.invalid = d.Cred.encode()
	if c.resend == ResendDefault {
		c.resend = ResendReconnect
		if e.transport == UDP || d.Retransmit > 0 {
			c.resend = ResendTimer
		}
	}
	first := streamRetransmit
	if e.transport == UDP {
		first = datagramRetransmit
	}
	c.timer = newRetransmitTimer(positiveOr(d.Retransmit, first), d.Backoff)
	c.send = c.roundTrip
	return c
}
