package oncrpc

// One call at the client, in order: roundTrip registers it, exchange finds it a link,
// transmit sends its copies, and deliver brings the reply.

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/hapax-rpc/hapax/internal/wire"
	"github.com/hapax-rpc/hapax/oncrpc/internal/datagram"
	"github.com/hapax-rpc/hapax/xdr"
)

const (
	// The pause before a redial. The first is free, since a connection that has just
	// broken can often be had again at once.
	firstPause = 5 * time.Millisecond
	maxPause   = time.Second

	// pingTime bounds the wait for a NULL call that the client makes for itself.
	pingTime = 500 * time.Millisecond
)

// A pending is a call in flight.
type pending struct {
	*Request
	cred     wire.Auth
	resend   Resend
	header   xdr.Encoder
	sends    int
	refusals int // links that turned it away
	breaks   int // links that broke under it
	strikes  int // those of them that had just answered a ping
	timer    *time.Timer
	ended    chan struct{} // gets a token when the call has its outcome

	mu       sync.Mutex // also keeps the Signer to one goroutine at a time
	awaited  uint32     // the XID, or 0 once no reply is wanted
	outcome  error
	rejected error // why the Signer ignored a reply
}

// A finalError ends a call, whatever its policy.
type finalError struct{ error }

func (e finalError) Unwrap() error { return e.error }

// roundTrip takes a request from the last interceptor to its reply.
func (c *Client) roundTrip(ctx context.Context, r *Request) error {
	c.callers.Add(1)
	defer c.callers.Add(-1)
	p, ok := c.spare.Get().(*pending)
	if !ok {
		p = &pending{ended: make(chan struct{}, 1)}
	}
	defer c.spare.Put(p)

	err := c.register(p, r)
	if err == nil {
		err = c.exchange(ctx, p)
		if ended := c.withdraw(p); ended {
			err = nil
		}
	}
	p.Request = nil
	r.Sends += p.sends
	if counter, ok := ctx.Value(sendsKey{}).(*int); ok {
		*counter += p.sends
	}
	switch {
	case err == nil:
		return p.outcome
	case r.Sends == 0:
		return fmt.Errorf("%w: %w", ErrNotSent, err)
	case p.rejected != nil:
		return fmt.Errorf("%w: %w (a reply was ignored: %w)", ErrUnanswered, err, p.rejected)
	}
	return fmt.Errorf("%w: %w", ErrUnanswered, err)
}

// register gives a request its XID, and a place among the calls that wait for replies.
func (c *Client) register(p *pending, r *Request) (err error) {
	p.Request = r
	p.sends = 0
	p.refusals = 0
	p.breaks = 0
	p.strikes = 0
	p.outcome = nil
	p.rejected = nil
	p.cred = c.cred
	if r.Cred != nil {
		p.cred, err = r.Cred.encode()
	}
	if err := errors.Join(c.invalid, err); err != nil {
		return err
	}
	switch {
	case r.OneWay:
		p.resend = ResendNever
	case r.Resend == ResendDefault:
		p.resend = c.resend
	default:
		p.resend = r.Resend
	}
	if r.XID == 0 {
		r.XID = c.nextXID()
		r.Sends = 0
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if c.calls[r.XID] != nil {
		return fmt.Errorf("a call with XID %#x is in flight", r.XID)
	}
	c.calls[r.XID] = p
	c.unanswered.Add(1)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.awaited = r.XID
	return nil
}

// exchange sends p over as many links as its policy allows, until it is answered.
func (c *Client) exchange(ctx context.Context, p *pending) error {
	var trouble error // why the last link failed, or could not be made
	for pause := time.Duration(0); ; pause = min(2*pause+firstPause, maxPause) {
		if pause > 0 && p.await(ctx, pause, c.reconnected()) {
			return nil
		}
		if err := c.whyStop(ctx); err != nil && trouble != nil {
			return fmt.Errorf("%w (%w)", err, trouble)
		} else if err != nil {
			return err
		}
		l, err := c.connect(ctx, p.Proc)
		if err == nil {
			err = c.tryLink(ctx, l, p)
		} else if errors.Is(err, errNoTLS) || c.link.Load() == nil && !isTimeout(err) {
			err = finalError{err}
		}
		if err == nil {
			return nil
		}
		if final, ok := err.(finalError); ok && c.whyStop(ctx) == nil {
			return final.error
		}
		if err != ctx.Err() {
			trouble = err
		}
	}
}

func (c *Client) whyStop(ctx context.Context) error {
	if c.ctx.Err() != nil {
		return net.ErrClosed
	}
	return ctx.Err()
}

func isTimeout(err error) bool {
	timeout, ok := errors.AsType[net.Error](err)
	return ok && timeout.Timeout()
}

// A server meets a call over its record limit by closing the connection, and says
// nothing. So a call that is the largest yet, and keeps losing connections, is sent
// behind a ping. If the server keeps answering the ping and then closing, the call is
// to blame.
const (
	minSuspectArgs   = 256
	breaksBeforePing = 2
	maxStrikes       = 3
)

// tryLink sends p over l. If l fails, it decides whether p may go on over another.
func (c *Client) tryLink(ctx context.Context, l *link, p *pending) error {
	suspect := p.breaks >= breaksBeforePing && int64(len(p.Args)) > c.largest.Load()
	alive := suspect && c.ping(ctx, p.Proc, ResendNever) && c.link.Load() == l
	sendsBefore := p.sends
	err := c.transmit(ctx, l, p)
	if _, final := err.(finalError); err == nil || final || l.failure() == nil {
		return err
	}

	if l.wasTurnedAway() {
		p.sends = sendsBefore
		p.refusals++
		if isRejection(err) || p.sends == 0 && !c.heard.Load() && p.refusals >= len(l.addresses) {
			return finalError{err}
		}
	}
	if p.sends > sendsBefore && c.transport != UDP {
		p.breaks++
		if alive {
			p.strikes++
		}
	}
	switch {
	case p.strikes == maxStrikes:
		return finalError{fmt.Errorf("%w, it seems: the server answers NULL, but closes each connection that brings these %d bytes of arguments", ErrTooLarge, len(p.Args))}
	case p.sends > 0 && p.resend == ResendNever, c.timer.isLast(p.sends), errors.Is(err, ErrTooLarge):
		return finalError{err}
	}
	return err
}

// ping reports whether the server answers a NULL call soon, in whatever way.
func (c *Client) ping(ctx context.Context, proc Proc, resend Resend) bool {
	ctx, cancel := context.WithTimeout(context.WithValue(ctx, sendsKey{}, nil), pingTime)
	defer cancel()
	proc.Procedure = 0
	err := c.roundTrip(ctx, &Request{Proc: proc, Resend: resend})
	_, refused := err.(*Error)
	return err == nil || refused
}

// transmit sends p over l: once, or under ResendTimer again and again. It returns nil
// when p is answered, and an error when ctx ends or l fails.
func (c *Client) transmit(ctx context.Context, l *link, p *pending) error {
	l.catchUp()
	var wait, waited time.Duration // no wait means for ever
	var sentAt time.Time
	if p.resend == ResendTimer {
		wait = c.timer.first()
	}
	if c.timer.Adaptive {
		sentAt = time.Now()
	}
	for {
		// A copy that queued behind the original would only add to the congestion.
		if waited == 0 || !l.isBackedUp() {
			if err := c.sendCopy(ctx, l, p); err != nil {
				return err
			}
		}
		if p.OneWay {
			return l.drain(ctx)
		}
		l.listen(p)
		if p.await(ctx, c.timer.jittered(wait), l.ctx.Done()) {
			c.noteReply(p, sentAt)
			return nil
		}
		if ctx.Err() != nil || l.failure() != nil {
			return l.trouble(ctx)
		}
		if c.timer.isLast(p.sends) {
			return finalError{fmt.Errorf("no reply to %d copies", p.sends)}
		}
		waited += wait
		wait = c.timer.after(wait)
		if waited >= silentAddress && len(l.addresses) > 1 && !c.heard.Load() {
			c.seekAddress(ctx, l, p.Proc)
		}
	}
}

func (c *Client) sendCopy(ctx context.Context, l *link, p *pending) error {
	args, err := p.encode()
	if err != nil {
		return finalError{err}
	}
	limit := c.maxRecord
	if c.transport == UDP {
		limit = datagram.MaxSize
	}
	if size := p.header.Len() + len(args); size > limit {
		return finalError{fmt.Errorf("%w: %d bytes, and the limit on %v is %d", ErrTooLarge, size, c.transport, limit)}
	}
	if !l.send(ctx, p.header.Bytes(), args) {
		return l.trouble(ctx)
	}
	p.sends++
	if p.sends > 1 {
		c.retransmissions.Add(1)
	}
	return nil
}

// encode writes the header of the next copy, and returns the arguments to follow it.
func (p *pending) encode() (args []byte, err error) {
	h := wire.Call{XID: p.XID, Program: p.Proc.Program, Version: p.Proc.Version, Procedure: p.Proc.Procedure, Cred: p.cred}
	p.header.Reset(p.header.Bytes()[:0])
	if p.Signer == nil {
		h.EncodeXDR(&p.header)
		return p.Args, p.header.Err()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	cred, err := p.Signer.Credential()
	if err != nil {
		return nil, err
	}
	h.Cred = cred.wire()
	h.EncodeSigned(&p.header)
	verifier, args, err := p.Signer.Sign(p.header.Bytes(), p.Args)
	h.Verf = verifier.wire()
	h.EncodeRest(&p.header)
	return args, errors.Join(err, p.header.Err())
}

// await waits for the reply, for at most the given time unless that is zero.
func (p *pending) await(ctx context.Context, wait time.Duration, interrupt <-chan struct{}) (ended bool) {
	if len(p.ended) == 0 {
		var timeout <-chan time.Time
		if wait > 0 {
			if p.timer == nil {
				p.timer = time.NewTimer(wait)
			}
			p.timer.Reset(wait)
			defer p.timer.Stop()
			timeout = p.timer.C
		}
		select {
		case <-p.ended:
			return true
		case <-timeout:
		case <-ctx.Done():
		case <-interrupt:
		}
	}
	return len(p.ended) > 0
}

func (c *Client) noteReply(p *pending, sentAt time.Time) {
	if size := int64(len(p.Args)); size > c.largest.Load() {
		c.largest.Store(size)
	}
	if c.timer.Adaptive && p.Sends+p.sends == 1 {
		c.timer.measured(time.Since(sentAt))
	}
}

// deliver gives a message to the call that it answers. Anything else is late, or
// was never meant for this client.
func (e *endpoint) deliver(message []byte) {
	reply, err := wire.ParseReply(message)
	if err != nil {
		return
	}
	p := e.lockPending(reply.XID)
	if p == nil {
		return
	}
	defer p.mu.Unlock()
	if !e.heard.Load() {
		e.heard.Store(true)
	}
	if p.Signer != nil && !reply.Denied {
		reply.Results, p.rejected = p.Signer.Verify(authOf(reply.Verf), reply.Results, reply.OK())
		if p.rejected != nil {
			return
		}
	}
	if !reply.OK() {
		e.end(p, errorOf(&reply))
		return
	}
	p.buf = append(p.buf[:0], reply.Results...)
	p.Results = p.buf
	e.end(p, nil)
}

// fail ends a call that can get no usable reply, and reports whether it was waiting.
func (e *endpoint) fail(xid uint32, cause error) bool {
	p := e.lockPending(xid)
	if p == nil {
		return false
	}
	defer p.mu.Unlock()
	e.end(p, fmt.Errorf("%w: %w", ErrUnanswered, cause))
	return true
}

// lockPending returns the call that waits for a reply to xid, locked, or nil.
func (e *endpoint) lockPending(xid uint32) *pending {
	e.mu.Lock()
	p := e.calls[xid]
	e.mu.Unlock()
	if p == nil {
		return nil
	}
	p.mu.Lock()
	if p.awaited != xid { // it has ended meanwhile
		p.mu.Unlock()
		return nil
	}
	return p
}

func (e *endpoint) end(p *pending, outcome error) {
	e.unanswered.Add(-1)
	p.awaited = 0
	p.outcome = outcome
	p.ended <- struct{}{}
}

// withdraw stops waiting for p's reply, and reports whether p already has its outcome.
func (e *endpoint) withdraw(p *pending) (ended bool) {
	e.mu.Lock()
	delete(e.calls, p.XID)
	e.mu.Unlock()

	p.mu.Lock()
	defer p.mu.Unlock()
	ended = p.awaited == 0
	if !ended {
		e.unanswered.Add(-1)
		p.awaited = 0
	}
	if len(p.ended) > 0 {
		<-p.ended
	}
	return ended
}
