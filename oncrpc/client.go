package oncrpc

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hapax-rpc/hapax/internal/wire"
	"github.com/hapax-rpc/hapax/oncrpc/internal/datagram"
	"github.com/hapax-rpc/hapax/xdr"
)

// A Client calls one server, through one socket at a time. It is safe for
// concurrent use, and calls do not wait for each other.
type Client struct {
	dialer           Dialer
	network, address string
	transport        Transport
	cred             wire.Auth
	invalid          error // what is wrong with the options

	ctx    context.Context // it ends at Close
	cancel context.CancelFunc
	xid    atomic.Uint32
	link   atomic.Pointer[link]
	heard  atomic.Bool // the server has answered at least once

	callers atomic.Int32 // goroutines in Call, answered or not
	spare   sync.Pool    // of *pending

	started, retransmissions, redials atomic.Uint64

	mu        sync.Mutex
	calls     map[uint32]*pending // by XID, until they are answered
	attempt   *attempt            // nil unless one is under way
	outage    context.Context     // it ends at the next new link
	endOutage context.CancelFunc
}

// Call makes a call and waits for its reply. args encodes the arguments, once, and
// results decodes the results; either is nil for void. Both run on the caller's
// goroutine, and what results borrows is valid only until it returns.
//
// The same bytes are sent again, with backoff and over a new connection if need be,
// until a reply comes or ctx ends. Only what waiting cannot mend ends a call sooner:
// a call or reply that is too large, a refusal of TLS, Close, or a server that has
// never been reached and is not there.
//
// The error is an [*Error] if the server answered with one. If it did not answer,
// the error wraps [ErrNotSent] or [ErrUnanswered], and the cause. Any other error
// means that the call ran and its results could not be decoded.
func (c *Client) Call(ctx context.Context, proc Proc, args func(*xdr.Encoder), results func(*xdr.Decoder)) error {
	c.started.Add(1)
	c.callers.Add(1)
	defer c.callers.Add(-1)
	p := c.newPending(proc)
	defer c.spare.Put(p)
	if err := c.encode(p, args); err != nil {
		return fmt.Errorf("%w: %w", ErrNotSent, err)
	}

	err := c.exchange(ctx, p)
	if err == nil {
		err = p.unreadable
	}
	if counter, ok := ctx.Value(sendsKey{}).(*int); ok {
		*counter += p.sends
	}
	switch {
	case err != nil && p.sends == 0:
		return fmt.Errorf("%w: %w", ErrNotSent, err)
	case err != nil:
		return fmt.Errorf("%w: %w", ErrUnanswered, err)
	case !p.reply.OK():
		return errorOf(&p.reply)
	case results == nil:
		return nil
	}
	p.results.Reset(p.reply.Results)
	if results(&p.results); p.results.Err() != nil {
		return fmt.Errorf("cannot decode the results: %w", p.results.Err())
	}
	return nil
}

func (c *Client) encode(p *pending, args func(*xdr.Encoder)) error {
	p.xid = c.xid.Add(1)
	header := wire.Call{XID: p.xid, Program: p.proc.Program, Version: p.proc.Version, Procedure: p.proc.Procedure, Cred: c.cred}
	p.call.Reset(p.call.Bytes()[:0])
	if header.EncodeXDR(&p.call); args != nil {
		args(&p.call)
	}
	limit := c.dialer.MaxRecord
	if c.transport == UDP {
		limit = datagram.MaxSize
	}
	if p.call.Len() > limit {
		p.call.Fail(fmt.Errorf("%w: %d bytes, and the limit on %v is %d", ErrTooLarge, p.call.Len(), c.transport, limit))
	}
	return errors.Join(c.invalid, p.call.Err())
}

// deliver gives a message to the call that it answers. Anything else is late, or
// was never meant for this client.
func (c *Client) deliver(message []byte) {
	reply, err := wire.ParseReply(message)
	if err != nil {
		return
	}
	if p := c.claim(reply.XID); p != nil {
		c.heard.Store(true)
		p.buf = append(p.buf[:0], reply.Results...)
		p.reply, p.reply.Results, p.reply.Verf = reply, p.buf, wire.Auth{}
		p.answered <- struct{}{}
	}
}

// claim takes a call from those that wait. Whoever gets it must tell p.answered.
func (c *Client) claim(xid uint32) *pending {
	c.mu.Lock()
	defer c.mu.Unlock()
	p := c.calls[xid]
	delete(c.calls, xid)
	return p
}

func (c *Client) isShared() bool { return c.callers.Load() > 1 }

func (c *Client) waiting() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.calls)
}

// Close closes the socket and ends the calls in flight. It always returns nil.
func (c *Client) Close() error {
	c.cancel()
	if l := c.link.Load(); l != nil {
		l.fail(net.ErrClosed)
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
// A protocol needs this when a refusal speaks only for the copy that it answers.
func CountSends(ctx context.Context, n *int) context.Context {
	return context.WithValue(ctx, sendsKey{}, n)
}

// A pending is a call in flight.
type pending struct {
	proc        Proc
	xid         uint32
	call        xdr.Encoder
	sends       int
	sendsBefore int // over earlier links
	timer       *time.Timer
	answered    chan struct{}

	unreadable error // the reply came, and is too large
	reply      wire.Reply
	buf        []byte
	results    xdr.Decoder
}

func (c *Client) newPending(proc Proc) *pending {
	p, ok := c.spare.Get().(*pending)
	if !ok {
		p = &pending{answered: make(chan struct{}, 1)}
	}
	p.proc, p.sends, p.unreadable = proc, 0, nil
	return p
}
