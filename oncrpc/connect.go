package oncrpc

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"syscall"
	"time"
)

// attemptTime bounds one attempt to connect, with its probe and handshake.
const attemptTime = 10 * time.Second

// The reserved ports that Linux's own RPC client draws from. Lower ones are likelier
// to be wanted by a service.
const firstReserved, lastReserved = 665, 1023

// An attempt makes a link for all the calls that wait for one. It belongs to none of
// them: a dial that one caller cut short would cost the others their port.
type attempt struct {
	done chan struct{}
	link *link
	err  error
}

// connect returns a link that has not failed, and dials one if it must.
func (c *Client) connect(ctx context.Context, p Proc) (*link, error) {
	if l := c.link.Load(); l != nil && l.failure() == nil {
		return l, nil
	}
	c.mu.Lock()
	a := c.attempt
	if a == nil {
		a = &attempt{done: make(chan struct{})}
		c.attempt = a
		go c.makeAttempt(a, p)
	}
	c.mu.Unlock()
	select {
	case <-a.done:
		return a.link, a.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (c *Client) makeAttempt(a *attempt, p Proc) {
	defer close(a.done)
	a.link, a.err = c.relink(p)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.attempt = nil; a.err == nil {
		c.endOutage()
		c.outage, c.endOutage = context.WithCancel(c.ctx)
	}
}

// reconnected returns a channel that is closed at the next new link, or at Close.
func (c *Client) reconnected() <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.outage.Done()
}

func (c *Client) relink(p Proc) (*link, error) {
	var port uint16
	old := c.link.Load()
	if old != nil {
		if port = old.local.Port(); old.failure() == nil {
			return old, nil
		}
	}
	ctx, cancel := context.WithTimeout(c.ctx, attemptTime)
	defer cancel()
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
		abort(socket)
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

// abort closes a socket with a reset. That leaves no TIME_WAIT behind, so the next
// link can have the same port.
func abort(socket net.Conn) {
	if tcp, ok := socket.(*net.TCPConn); ok {
		tcp.SetLinger(0)
	}
	socket.Close()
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
	socket, err := d.DialContext(ctx, c.network, c.address)
	if op, ok := errors.AsType[*net.OpError](err); ok {
		op.Source = nil // ":0" would only puzzle a reader
	}
	return socket, err
}

func isPortTaken(err error) bool {
	call, ok := errors.AsType[*os.SyscallError](err)
	return ok && (call.Syscall == "bind" || call.Err == syscall.EADDRNOTAVAIL || call.Err == syscall.EADDRINUSE)
}
