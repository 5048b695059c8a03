package oncrpc

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"
)

// The pause before a redial. The first is free, since a connection that has just
// broken can often be had again at once.
const (
	firstPause = 5 * time.Millisecond
	maxPause   = time.Second
)

// exchange sends p until it is answered, over as many links as that takes.
func (c *Client) exchange(ctx context.Context, p *pending) error {
	c.mu.Lock()
	c.calls[p.xid] = p
	c.mu.Unlock()

	var trouble error // why the last link failed, or could not be made
	for pause := time.Duration(0); ; pause = min(2*pause+firstPause, maxPause) {
		if pause > 0 && p.await(ctx, pause, c.reconnected()) {
			return nil
		}
		if err := c.whyStop(ctx); err != nil {
			if trouble != nil {
				err = fmt.Errorf("%w (%w)", err, trouble)
			}
			return c.withdraw(p, err)
		}
		l, err := c.connect(ctx, p.proc)
		if err == nil {
			if c.transmit(ctx, l, p) {
				return nil
			}
			err = l.trouble()
		}
		if c.whyStop(ctx) == nil && c.isHopeless(err, l, p) {
			return c.withdraw(p, err)
		}
		if err != nil && (l != nil || ctx.Err() == nil) {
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

// isHopeless reports whether to give up on p after err, the failure of l or, if l
// is nil, of a dial.
func (c *Client) isHopeless(err error, l *link, p *pending) bool {
	if l == nil {
		return errors.Is(err, errNoTLS) || c.link.Load() == nil && !isTimeout(err)
	}
	if l.wasTurnedAway() {
		p.sends = p.sendsBefore
		return p.sends == 0 && !c.heard.Load() || isRejection(err)
	}
	return errors.Is(err, ErrTooLarge)
}

func isTimeout(err error) bool {
	timeout, ok := errors.AsType[net.Error](err)
	return ok && timeout.Timeout()
}

// transmit sends p over l, again and again. It reports false when ctx ends or l fails.
func (c *Client) transmit(ctx context.Context, l *link, p *pending) (answered bool) {
	p.sendsBefore = p.sends
	l.catchUp()
	for wait := c.dialer.Retransmit; ; wait = min(2*wait, maxBackoff*c.dialer.Retransmit) {
		// A copy that queued behind the original would only add to the congestion.
		if p.sends == p.sendsBefore || !l.isBackedUp() {
			if !l.send(ctx, p.call.Bytes()) {
				return false
			}
			if p.sends++; p.sends > 1 {
				c.retransmissions.Add(1)
			}
		}
		l.listen(p)
		if p.await(ctx, wait, l.ctx.Done()) {
			return true
		}
		if ctx.Err() != nil || l.failure() != nil {
			return false
		}
	}
}

// await waits for the reply, for at most the given time.
func (p *pending) await(ctx context.Context, wait time.Duration, interrupt <-chan struct{}) (answered bool) {
	if len(p.answered) == 0 {
		if p.timer == nil {
			p.timer = time.NewTimer(wait)
		} else {
			p.timer.Reset(wait)
		}
		defer p.timer.Stop()
		select {
		case <-p.answered:
			return true
		case <-p.timer.C:
		case <-ctx.Done():
		case <-interrupt:
		}
	}
	select {
	case <-p.answered:
		return true
	default:
		return false
	}
}

// withdraw stops waiting for p's reply and returns err, or nil if it has just come.
func (c *Client) withdraw(p *pending, err error) error {
	if c.claim(p.xid) == nil {
		<-p.answered
		return nil
	}
	return err
}
