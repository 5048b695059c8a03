package kvprog

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"time"

	"github.com/hapax-rpc/hapax/oncrpc"
)

// The pause before a request goes out again after a refusal. The longest is
// short beside an election, so a new leader is soon found.
const (
	firstPause   = 10 * time.Millisecond
	longestPause = 250 * time.Millisecond

	// A large write's pauses are so many times as long. An overloaded node has to
	// read each copy whole, only to refuse it.
	largePauses = 8
)

// A request is sent, to one node after another, until it has a final outcome.
type request[R any] struct {
	call       func(context.Context, *oncrpc.Client) (R, KVStatus, error)
	large      bool // too large for a datagram
	unnumbered bool // a write that the server would take for a new one under a new XID
}

// read sends a request that may run any number of times.
func read[R any](ctx context.Context, r *route, call func(context.Context, *oncrpc.Client) (R, KVStatus, error)) (R, error) {
	outcome := request[R]{call: call}.send(ctx, r)
	return outcome.result, outcome.cause()
}

func (q request[R]) send(ctx context.Context, r *route) outcome[R] {
	f := flight[R]{request: q, route: r, node: int(r.current.Load())}
	if len(r.nodes) == 1 {
		return f.run(ctx)
	}
	ctx, cancel := context.WithCancel(ctx)
	f.busy = make([]bool, len(r.nodes))
	f.outcomes = make(chan outcome[R], len(r.nodes))
	final := f.run(ctx)
	cancel()
	for slices.Contains(f.busy, true) { // the attempts borrow the caller's value
		late := <-f.outcomes
		f.busy[late.node] = false
		final.sends += late.sends
	}
	return final
}

// A flight is a request on its way.
type flight[R any] struct {
	request[R]
	route    *route
	node     int // where the next attempt goes
	busy     []bool
	outcomes chan outcome[R]
}

func (f *flight[R]) run(ctx context.Context) outcome[R] {
	var sends int
	var silences int // attempts that ran out of tries
	var wait time.Duration
	var refusals []error // the latest of each node
	for {
		a := f.next(ctx)
		sends += a.sends
		a.sends = sends
		if a.heard() && !f.route.reached.Load() {
			f.route.reached.Store(true)
		}
		switch {
		case a.status == KV_USE_TCP && !f.large && f.route.nodes[a.node].stream != nil:
			f.large = true
			f.node = a.node
		case a.err != nil && ctx.Err() != nil:
			a.err = withRefusals(a.err, refusals)
			return a
		case f.ranOutOfTries(a) && silences < len(f.route.nodes)-1:
			silences++ // Another node may answer.
		case !f.worthRepeating(a):
			if a.heard() {
				f.route.prefer(a.node)
			}
			return a
		default:
			if refusals == nil {
				refusals = make([]error, len(f.route.nodes))
			}
			refusals[a.node] = a.cause()
			if sends == 0 && !f.route.reached.Load() && !slices.Contains(refusals, nil) {
				a.err = joinRefusals(refusals)
				return a
			}
			if err := f.route.pause(ctx, f.stretch(wait)); err != nil {
				a.err = withRefusals(err, refusals)
				return a
			}
			wait = longerPause(wait)
		}
		f.route.retries.Add(1)
	}
}

func (f *flight[R]) stretch(wait time.Duration) time.Duration {
	if f.large {
		return largePauses * wait
	}
	return wait
}

// ranOutOfTries reports whether a node stayed silent for all of [oncrpc.Backoff.Tries].
func (f *flight[R]) ranOutOfTries(a outcome[R]) bool {
	return errors.Is(a.err, oncrpc.ErrUnanswered) && !errors.Is(a.err, oncrpc.ErrTooLarge) && f.route.life.Err() == nil
}

func (f *flight[R]) worthRepeating(a outcome[R]) bool {
	if a.doubtful() {
		return !f.unnumbered
	}
	return a.status == KV_UNAVAILABLE || errors.Is(a.err, oncrpc.ErrNotSent) && f.route.life.Err() == nil
}

// next makes an attempt and returns the first outcome of any. An attempt that
// meets silence stays out while the next node is tried: so a slow node can
// still answer, and a dead one is waited for only once.
func (f *flight[R]) next(ctx context.Context) outcome[R] {
	if f.busy == nil {
		return f.attempt(ctx, f.route, 0)
	}
	for {
		for range f.busy {
			node := f.node
			f.node = (node + 1) % len(f.busy)
			if !f.busy[node] {
				f.busy[node] = true
				q, r, outcomes := f.request, f.route, f.outcomes
				go func() {
					began := time.Now()
					a := q.attempt(ctx, r, node)
					if a.err == nil && a.status < KV_USE_TCP {
						r.noteLatency(time.Since(began))
					}
					outcomes <- a
				}()
				break
			}
		}
		select {
		case a := <-f.outcomes:
			f.busy[a.node] = false
			return a
		case <-time.After(f.route.patience()):
		}
	}
}

func (q request[R]) attempt(ctx context.Context, r *route, node int) outcome[R] {
	var sends int
	result, status, err := q.call(oncrpc.CountSends(ctx, &sends), r.nodes[node].client(q.large))
	if err != nil {
		status = KV_OK // a reply that failed to decode may have left one
	}
	return outcome[R]{result: result, status: status, err: err, node: node, sends: sends}
}

func longerPause(wait time.Duration) time.Duration {
	return min(max(2*wait, firstPause), longestPause)
}

// pause waits for up to wait, at random so that clients drift apart.
func (r *route) pause(ctx context.Context, wait time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-r.life.Done():
		return net.ErrClosed
	case <-time.After(wait - rand.N(wait/2+1)):
		return nil
	}
}

// withRefusals adds to err, which ended a request, what the nodes said before.
func withRefusals(err error, refusals []error) error {
	if earlier := joinRefusals(refusals); earlier != nil {
		return fmt.Errorf("%w, after %w", err, earlier)
	}
	return err
}

// joinRefusals is errors.Join on one line, without repeats.
func joinRefusals(refusals []error) (joined error) {
	for i, err := range refusals {
		switch {
		case err == nil || slices.Contains(refusals[:i], err):
		case joined == nil:
			joined = err
		default:
			joined = fmt.Errorf("%w; %w", joined, err)
		}
	}
	return joined
}
