package cluster

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/kvprog/internal/machine"
	"github.com/hapax-rpc/hapax/kvprog/internal/store"
	"github.com/hapax-rpc/hapax/xdr"
)

// A batch takes no more commands once it has so many bytes of them, or once
// their results might have so many.
const (
	fullCommandBytes = 256 << 10
	fullResultBytes  = 64 << 20

	maxReceiptBytes = fullResultBytes + 2*kvprog.KV_MAX_VALUE
	resultOverhead  = 32
)

// A queue refuses to begin another batch once it has minQueued, and those would take
// maxQueueTime to send or hold maxQueuedBytes. The time is well under that after
// which a client tries another node.
const (
	minQueued      = 2
	maxQueueTime   = 300 * time.Millisecond
	maxQueuedBytes = 32 << 20
)

// maxLinger is the longest that a batch waits for more calls.
const maxLinger = 5 * time.Millisecond

var (
	errStopped    = fmt.Errorf("%w: the node has stopped", store.ErrUnavailable)
	errOverloaded = fmt.Errorf("%w: too many writes are waiting", store.ErrUnavailable)
)

// A batch is commands that share a log entry, or reads that share a confirmation.
type batch struct {
	commands    xdr.Encoder
	numbered    []writeID
	calls       int
	resultBytes int // at most
	deadline    time.Time

	done    chan struct{}
	results []machine.Result // of commands
	index   uint64           // that reads must have applied
	err     error
}

func newBatch(deadline time.Time) *batch {
	return &batch{done: make(chan struct{}), deadline: deadline}
}

// add takes a command, or a read if c is nil, and returns its place.
func (b *batch) add(c *machine.Command) int {
	if c != nil {
		(&machine.Envelope{Format: c.Format(), Command: *c}).EncodeXDR(&b.commands)
		b.resultBytes += resultOverhead
		if kvprog.KVOp(c.Write.Op) == kvprog.KV_OP_APPEND {
			b.resultBytes += int(min(c.Room, kvprog.KV_MAX_VALUE))
		}
	}
	b.calls++
	return b.calls - 1
}

func (b *batch) isFull() bool {
	return b.commands.Len() >= fullCommandBytes || b.resultBytes >= fullResultBytes
}

func (b *batch) wait(ctx context.Context) error {
	select {
	case <-b.done:
		return b.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// A queue sends one batch at a time. The calls that come meanwhile share the next,
// and so its log entry, its syncs and its messages.
type queue struct {
	life    context.Context
	timeout time.Duration // of a batch, from its first call
	wake    chan struct{}

	mu       sync.Mutex
	waiting  []*batch
	expected int           // calls for the next batch
	trip     time.Duration // what a batch has lately taken
	closed   bool
}

func newQueue(life context.Context, timeout time.Duration) *queue {
	return &queue{life: life, timeout: timeout, wake: make(chan struct{}, 1)}
}

// join shows add the batch that takes the next call. add must add one call to it.
func (q *queue) join(add func(*batch)) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.closed {
		return errStopped
	}
	if len(q.waiting) == 0 || q.waiting[len(q.waiting)-1].isFull() {
		if q.isOverloaded() {
			return errOverloaded
		}
		q.waiting = append(q.waiting, newBatch(time.Now().Add(q.timeout)))
		q.nudge()
	}
	b := q.waiting[len(q.waiting)-1]
	add(b)
	if b.calls == q.expected || b.isFull() {
		q.nudge()
	}
	return nil
}

func (q *queue) isOverloaded() bool {
	bytes := 0
	for _, b := range q.waiting {
		bytes += b.commands.Len()
	}
	return len(q.waiting) >= minQueued && (time.Duration(len(q.waiting))*q.trip >= maxQueueTime || bytes >= maxQueuedBytes)
}

func (q *queue) nudge() {
	select {
	case q.wake <- struct{}{}:
	default:
	}
}

// run has send settle each batch, until the node has stopped and none is left.
func (q *queue) run(send func(context.Context, *batch) error) {
	for b := q.next(); b != nil; b = q.next() {
		ctx, cancel := context.WithDeadline(q.life, b.deadline)
		left := time.Now()
		b.err = send(ctx, b)
		cancel()
		q.finish(b, time.Since(left))
	}
}

// next returns the oldest batch, which no call can join any more.
func (q *queue) next() *batch {
	for {
		b, closed := q.pop()
		if b != nil || closed {
			return b
		}
		select {
		case <-q.wake:
		case <-q.life.Done():
		}
	}
}

func (q *queue) pop() (b *batch, closed bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.closed = q.life.Err() != nil
	if len(q.waiting) > 0 {
		b = q.waiting[0]
		q.waiting[0] = nil
		q.waiting = q.waiting[1:]
	}
	return b, q.closed
}

// finish answers a batch's callers, and gives them a moment to come back. Busy
// callers would otherwise travel in two groups by turns, and a trip costs much the
// same whatever it carries. A lone caller is not held up: it is all that is expected.
func (q *queue) finish(b *batch, trip time.Duration) {
	q.mu.Lock()
	q.trip += (min(trip, maxQueueTime) - q.trip) / 8
	q.expected = b.calls
	if len(q.waiting) > 0 {
		q.expected += q.waiting[0].calls
	}
	alone := q.expected == 1
	q.mu.Unlock()
	close(b.done)
	if alone {
		return
	}

	linger := time.NewTimer(min(trip/2, maxLinger))
	defer linger.Stop()
	for !q.isReady() {
		select {
		case <-q.wake:
		case <-linger.C:
			return
		}
	}
}

func (q *queue) isReady() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.waiting) > 0 && (q.waiting[0].calls >= q.expected || q.waiting[0].isFull())
}
