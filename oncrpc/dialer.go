package oncrpc

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"strings"
	"syscall"
	"time"
)

// The first wait for a reply. A stream loses nothing by itself, but a server or a
// proxy may still drop a call.
const (
	datagramRetransmit = 200 * time.Millisecond
	streamRetransmit   = 2 * time.Second
	maxBackoff         = 16 // times the first wait
)

// The reserved ports that Linux's own RPC client draws from. Lower ones are likelier
// to be wanted by a service.
const firstReserved, lastReserved = 665, 1023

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

	// Poll is how long a lone call looks for its reply before it sleeps, on Linux and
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
	c := &Client{dialer: *d, network: network, address: address, dialing: make(chan struct{}, 1), calls: map[uint32]*pending{}}
	c.ctx, c.cancel = context.WithCancel(context.Background())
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

// connect returns a link that has not failed, and dials one if it must.
func (c *Client) connect(ctx context.Context, p Proc) (*link, error) {
	if l := c.link.Load(); l != nil && l.failure() == nil {
		return l, nil
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(c.ctx, cancel)()
	select {
	case c.dialing <- struct{}{}:
		defer func() { <-c.dialing }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	old := c.link.Load()
	if old != nil && old.failure() == nil {
		return old, nil
	}

	var port uint16
	if old != nil {
		port = old.local.Port()
	}
	socket, err := c.dial(ctx, port)
	if err != nil {
		return nil, err
	}
	stream := socket
	if c.dialer.TLS != nil {
		stream, err = c.secure(ctx, socket, p)
	}
	var l *link
	if err == nil {
		l, err = newLink(c, socket, stream)
	}
	if err != nil {
		socket.Close()
		return nil, err
	}
	if c.link.Store(l); old != nil {
		c.redials.Add(1)
	}
	if c.ctx.Err() != nil { // Close came too early to see this link
		l.fail(net.ErrClosed)
	}
	return l, nil
}

// dial opens a socket, from the given port if it can: a server's cache knows a
// client by its port.
func (c *Client) dial(ctx context.Context, port uint16) (net.Conn, error) {
	// Port 0 is bound too. One that connect picks is shared with other sockets, and
	// then cannot be bound for a redial.
	if c.transport == TCP && (port != 0 || !c.dialer.ReservedPort) {
		if socket, err := c.dialFrom(ctx, port); !isPortTaken(err) {
			return socket, err
		}
	}
	if !c.dialer.ReservedPort || c.transport == Unix {
		return new(net.Dialer).DialContext(ctx, c.network, c.address)
	}
	for _, i := range rand.Perm(lastReserved - firstReserved + 1) {
		socket, err := c.dialFrom(ctx, uint16(firstReserved+i))
		if errors.Is(err, os.ErrPermission) {
			return nil, fmt.Errorf("a reserved port needs root: %w", err)
		}
		if !isPortTaken(err) {
			return socket, err
		}
	}
	return nil, errors.New("every reserved port is in use")
}

func (c *Client) dialFrom(ctx context.Context, port uint16) (net.Conn, error) {
	d := net.Dialer{LocalAddr: &net.TCPAddr{Port: int(port)}}
	if c.transport == UDP {
		d.LocalAddr = &net.UDPAddr{Port: int(port)}
	}
	return d.DialContext(ctx, c.network, c.address)
}

func isPortTaken(err error) bool {
	call, ok := errors.AsType[*os.SyscallError](err)
	return ok && (call.Syscall == "bind" || call.Err == syscall.EADDRNOTAVAIL || call.Err == syscall.EADDRINUSE)
}
