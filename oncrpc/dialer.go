package oncrpc

import (
	"context"
	"crypto/tls"
	"fmt"
	"math/rand/v2"
	"net"
	"strings"
	"time"
)

// The first wait for a reply. A stream loses nothing by itself, but a server or a
// proxy may still drop a call.
const (
	datagramRetransmit = 200 * time.Millisecond
	streamRetransmit   = 2 * time.Second
	maxBackoff         = 16 // times the first wait
)

// A Dialer holds the options of a [Client]. The zero value is ready to use.
type Dialer struct {
	// Cred is sent with every call.
	Cred Cred

	// TLS makes the client use RPC over TLS (RFC 9289), and never go on without it.
	// It needs a stream.
	TLS *tls.Config

	// ReservedPort makes calls come from a port below 1024, which some servers take
	// as proof of root. It needs that privilege.
	ReservedPort bool

	// Retransmit is the first wait before a call is sent again. Each wait is twice
	// the last, up to 16 times the first. Zero means 200 ms on UDP and 2 s on a stream.
	Retransmit time.Duration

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

// Dial is NewClient, but makes the first connection at once. With TLS it only checks
// the options: the probe names a program, so the first call connects.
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
	c := &Client{dialer: *d, network: network, address: address, calls: map[uint32]*pending{}}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	c.outage, c.endOutage = context.WithCancel(c.ctx)
	c.xid.Store(rand.Uint32()) // so that a restarted client does not meet its old replies
	c.cred, c.invalid = d.Cred.encode()

	retransmit := streamRetransmit
	switch strings.TrimRight(network, "46") {
	case "tcp":
		c.transport = TCP
	case "unix":
		c.transport = Unix
	case "udp":
		if c.transport, retransmit = UDP, datagramRetransmit; d.TLS != nil {
			c.invalid = fmt.Errorf("%w: it needs TCP, not UDP", errNoTLS)
		}
	default:
		c.invalid = net.UnknownNetworkError(network)
	}
	c.dialer.Retransmit = positiveOr(d.Retransmit, retransmit)
	c.dialer.MaxRecord = positiveOr(d.MaxRecord, DefaultMaxRecord)
	if d.Poll == 0 {
		c.dialer.Poll = DefaultPoll
	}
	return c
}
