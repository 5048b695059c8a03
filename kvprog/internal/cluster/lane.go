package cluster

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/hapax-rpc/hapax/kvprog/internal/machine"
	"github.com/hapax-rpc/hapax/kvprog/internal/store"
)

// maxLinger is the longest that a batch waits for more calls.
const maxLinger = 5 * time.Millisecond

// A lane takes one batch at a time to the leader. The calls that come meanwhile
// share the next, and so its log entry, its syncs and its messages.
type lane struct {
	node *Node
	wake chan struct{}

	mu       sync.Mutex
	waiting  []*batch
	expected int // calls for the next batch
	closed   bool
}

func newLane(n *Node) *lane { return &lane{node: n, wake: make(chan struct{}, 1)} }

// Commit implements [store.Backend].
func (n *Node) Commit(ctx context.Context, c *machine.Command, r *machine.Result) error {
	b, place, err := n.writes.ride(ctx, c)
	if err == nil {
		*r = b.results[place]
		r.Value = append([]byte(nil), r.Value...) // r outlives the call, and must not hold the whole batch
	}
	return err
}

// Read implements [store.Backend].
func (n *Node) Read(ctx context.Context) (store.View, error) {
	if err := n.catchUp(ctx); err != nil {
		return nil, err
	}
	view, err := n.disk.Snapshot()
	if err != nil {
		return nil, err
	}
	return view, nil
}

// catchUp waits until this node has applied all that was committed before the call.
func (n *Node) catchUp(ctx context.Context) error {
	b, _, err := n.reads.ride(ctx, nil)
	if err != nil || n.fsm.applied() >= b.index {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, n.config.leaderPatience())
	defer cancel()
	return n.fsm.reach(ctx, b.index)
}

// ride puts a command, or a read if c is nil, in a batch that has not left, and
// waits for it to come back.
func (l *lane) ride(ctx context.Context, c *machine.Command) (b *batch, place int, err error) {
	if b, place = l.board(c); b == nil {
		return nil, 0, fmt.Errorf("%w: the node has stopped", store.ErrUnavailable)
	}
	select {
	case <-b.done:
		return b, place, b.err
	case <-ctx.Done():
		return nil, 0, ctx.Err()
	}
}

func (l *lane) board(c *machine.Command) (b *batch, place int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return nil, 0
	}
	if len(l.waiting) == 0 || l.waiting[len(l.waiting)-1].isFull() {
		l.waiting = append(l.waiting, &batch{done: make(chan struct{}), deadline: time.Now().Add(l.node.config.callTimeout())})
		l.nudge()
	}
	b = l.waiting[len(l.waiting)-1]
	if b.add(c); b.calls == l.expected || b.isFull() {
		l.nudge()
	}
	return b, b.calls - 1
}

func (l *lane) nudge() {
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

// finish answers a batch's callers, and gives them a moment to come back. Busy
// callers would otherwise travel in two groups by turns, and a trip costs much the
// same whatever it carries. A lone caller is not held up: it is all that is expected.
func (l *lane) finish(b *batch, trip time.Duration) {
	l.mu.Lock()
	if l.expected = b.calls; len(l.waiting) > 0 {
		l.expected += l.waiting[0].calls
	}
	l.mu.Unlock()
	close(b.done)

	linger := time.NewTimer(min(trip/2, maxLinger))
	defer linger.Stop()
	for !l.isReady() {
		select {
		case <-l.wake:
		case <-linger.C:
			return
		}
	}
}

func (l *lane) isReady() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.waiting) > 0 && (l.waiting[0].calls >= l.expected || l.waiting[0].isFull())
}

// next returns the oldest batch, which nobody can board any more. It returns nil
// once the node has stopped and no batch is left.
func (l *lane) next() (b *batch) {
	for {
		l.mu.Lock()
		if l.closed = l.node.life.Err() != nil; len(l.waiting) > 0 {
			b, l.waiting[0], l.waiting = l.waiting[0], nil, l.waiting[1:]
		}
		closed := l.closed
		l.mu.Unlock()
		if b != nil || closed {
			return b
		}
		select {
		case <-l.wake:
		case <-l.node.life.Done():
		}
	}
}

func (l *lane) run() {
	courier := courier{node: l.node}
	defer courier.hangUp()
	for b := l.next(); b != nil; b = l.next() {
		ctx, cancel := context.WithDeadline(l.node.life, b.deadline)
		left := time.Now()
		var receipt Receipt
		if b.err = b.commands.Err(); b.err == nil {
			receipt, b.err = courier.deliver(ctx, b.commands.Bytes())
		}
		if b.err == nil {
			b.err = b.unpack(receipt)
		}
		cancel()
		l.finish(b, time.Since(left))
	}
}
