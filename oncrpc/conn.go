package oncrpc

// What a user can do with a connection: keep state on it, close it, and call back on it.

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"

	"github.com/hapax-rpc/hapax/internal/bufpool"
)

// maxReadAhead is how many bytes of calls may be held so that a reply behind them can be read.
const maxReadAhead = 4 << 20

var errReadAhead = errors.New("the peer has sent too many calls ahead of the reply")

// Peer returns the other end of the connection.
func (c *Conn) Peer() Peer {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.peer
}

// Context returns a context that ends when nothing more will come from the peer: it has
// closed or reset the connection, or the server is closing it. It has the values that
// [Server.ConnContext] gave, and [context.Cause] says why it ended.
//
// TCP cannot tell a peer that has gone from one that has only closed its sending side. So
// the context ends for both, while handlers run on and their replies are still sent.
func (c *Conn) Context() context.Context {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.ctx
}

// Close closes the connection at once. Handlers that are running go on, and replies that
// have not been sent are lost. It always returns nil.
func (c *Conn) Close() error {
	c.close(net.ErrClosed)
	return nil
}

func (c *Conn) makeContext() (err error) {
	c.handlerCtx = c.server.ctx
	if c.server.ConnContext == nil {
		return nil
	}
	c.handlerCtx, err = c.server.ConnContext(c.server.ctx, c)
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ctx = withValues{c.ctx, c.handlerCtx}
	return nil
}

// withValues is one context's end with another's values.
type withValues struct {
	context.Context
	values context.Context
}

func (c withValues) Value(key any) any {
	if v := c.Context.Value(key); v != nil { // package context finds the cause in this way
		return v
	}
	return c.values.Value(key)
}

// peerIsGone ends the connection's context, and the calls to its peer.
func (c *Conn) peerIsGone(cause error) {
	c.gone(cause)
	c.mu.Lock()
	l := c.link
	c.mu.Unlock()
	if l != nil && l.isDialled() {
		l.report(cause)
	} else if l != nil {
		l.cancel(fmt.Errorf("%w: %w", errConnectionLost, cause))
	}
}

// Client returns a client that calls the peer on this connection, as an NFSv4.1 server
// calls back. It never redials, and its Close does nothing. d may be nil. Only its options
// for calls apply, such as Cred and Intercept, and not those for connecting.
//
// A handler must detach before it waits for a callback. While a callback awaits its reply,
// the server keeps reading the connection, and holds the calls that cannot start yet. If
// those take 4 MiB, or the server's MaxBuffered runs out, the callback fails with
// [ErrUnanswered].
func (c *Conn) Client(d *Dialer) *Client {
	d = cmp.Or(d, new(Dialer))
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.link == nil {
		e := newEndpoint(&Dialer{NoRedial: true}, c.peer.Transport, "", "")
		c.attach(newLink(e, c.socket, nil))
		e.link.Store(c.link)
		if cause := context.Cause(c.ctx); cause != nil {
			c.link.cancel(fmt.Errorf("%w: %w", errConnectionLost, cause))
		}
	}
	client := d.clientOf(c.link.endpoint)
	client.borrowed = true
	return d.withHooks(client, c.peer.Addr.String())
}

// attach has the link's calls leave by the connection's outbox, and its replies come
// through the connection's reader.
func (c *Conn) attach(l *link) {
	c.link = l
	l.conn = c
	l.out = &c.out
	l.reading = true
}

// serveCallbacks makes a link that was just dialled one of s's connections.
func (l *link) serveCallbacks(s *Server) error {
	s.init()
	c := s.newConn(l.socket, l.stream)
	if secure, ok := l.stream.(*tls.Conn); ok {
		state := secure.ConnectionState()
		c.peer.TLS = &state
	}
	c.attach(l)
	if err := c.open(); err != nil {
		return finalError{fmt.Errorf("cannot serve callbacks: %w", err)}
	}
	context.AfterFunc(l.ctx, func() { c.close(l.failure()) })
	return nil
}

// isDialled reports whether the connection is a client's, on which it serves callbacks.
func (c *Conn) isDialled() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.link != nil && c.link.isDialled()
}

func (l *link) isDialled() bool { return l.endpoint.dialer.Callbacks != nil }

// keepsConnOpen reports whether the link's connection is in use, however quiet it is.
func (l *link) keepsConnOpen() bool { return l.isDialled() || l.endpoint.unanswered.Load() > 0 }

// expectReply is told that a call has been sent to the peer.
func (c *Conn) expectReply() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.paused {
		c.wakeReader()
	}
}

// mustReadAhead reports whether a reply is awaited. Back-pressure would then be a deadlock
// if the handler that waits is what holds the later calls up. The caller holds c.mu.
func (c *Conn) mustReadAhead() bool {
	if c.link == nil || c.link.endpoint.unanswered.Load() == 0 {
		return false
	}
	if c.held.bytes < maxHeld || c.held.bytes < maxReadAhead && c.server.budget.HasRoom(0) {
		return true
	}
	e := c.link.endpoint
	e.mu.Lock()
	xids := slices.Collect(maps.Keys(e.calls))
	e.mu.Unlock()
	for _, xid := range xids {
		e.fail(xid, errReadAhead)
	}
	return false
}

// deliver gives a reply to the call that was made to the peer, if there is one.
func (c *Conn) deliver(record []byte, owned bool) {
	c.mu.Lock()
	l := c.link
	c.mu.Unlock()
	if l != nil {
		l.heard.Store(true)
		l.endpoint.deliver(record)
	}
	if owned {
		bufpool.Put(record)
	}
}
