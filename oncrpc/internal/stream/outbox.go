package stream

import (
	"slices"
	"sync"
	"time"

	"github.com/hapax-rpc/hapax/internal/bufpool"
	"github.com/hapax-rpc/hapax/internal/wire"
)

// pieceSize bounds a chunk of short records, and one write that waits. A slow peer's
// progress is seen in such steps.
const pieceSize = 64 << 10

// An Outbox gathers records from any goroutine and writes them together. Nobody who
// uses it waits for the peer: what the kernel will not take at once is left to a
// goroutine of the outbox's own. It holds no buffer while it is empty.
type Outbox struct {
	Try   func(b []byte, more bool) (int, error) // writes without waiting; nil if the socket cannot
	Write func([]byte) error                     // waits

	// Changed is told of an error, of each step of a write that waits, and of the next
	// write after State has shown a backlog. No lock is held meanwhile.
	Changed func(error)

	mu      sync.Mutex
	queue   []chunk
	offset  int  // how much of queue[0] is written
	writing bool // some goroutine has the turn to write
	watched bool
	state   State
}

type chunk struct {
	data []byte
	free func() // nil if data is from bufpool
}

// A State describes an Outbox.
type State struct {
	Backlog int       // the bytes that are not yet written
	Memory  int       // what they hold
	Written int64     // the bytes that are
	Waited  int64     // those of them that had to wait for the peer
	Blocked time.Time // since when a write has waited; zero if none does
	Failed  bool      // a write has failed, so nothing more is queued
}

// State returns the outbox's state.
func (o *Outbox) State() State {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.watched = o.state.Backlog > 0
	return o.state
}

// Add queues a copy of the record head+tail, and returns the backlog.
func (o *Outbox) Add(head, tail []byte) int {
	size := len(head) + len(tail)
	o.mu.Lock()
	if !o.state.Failed {
		b := wire.AppendMark(o.extend(wire.MarkSize+size), size)
		copy(b[len(b):cap(b)], head)
		copy(b[len(b)+len(head):cap(b)], tail)
	}
	backlog := o.state.Backlog
	o.mu.Unlock()
	return backlog
}

// Lend queues the record head+body+tail, and returns the backlog. It does not copy
// body, and calls free once it is done with it.
func (o *Outbox) Lend(head, body, tail []byte, free func()) int {
	o.mu.Lock()
	if o.state.Failed {
		o.mu.Unlock()
		free()
		return 0
	}
	defer o.mu.Unlock()
	b := wire.AppendMark(o.extend(wire.MarkSize+len(head)), len(head)+len(body)+len(tail))
	copy(b[len(b):cap(b)], head)
	o.push(chunk{slices.Clip(body), free})
	o.state.Backlog += len(body)
	if len(tail) > 0 {
		b = o.extend(len(tail))
		copy(b[:cap(b)], tail)
	}
	return o.state.Backlog
}

// extend adds n bytes to the queue, and returns them as an empty slice to fill.
func (o *Outbox) extend(n int) []byte {
	last := len(o.queue) - 1
	switch {
	case last >= 0 && cap(o.queue[last].data)-len(o.queue[last].data) >= n:
	case last >= 0 && o.queue[last].free == nil && len(o.queue[last].data)+n <= pieceSize && (last > 0 || !o.writing):
		data := &o.queue[last].data
		o.state.Memory -= cap(*data)
		*data = bufpool.Grow(*data, max(n, min(3*len(*data), pieceSize-len(*data))))
		o.state.Memory += cap(*data)
	default:
		o.push(chunk{data: bufpool.Get(max(n, 256))})
		last++
	}
	data := &o.queue[last].data
	at := len(*data)
	*data = (*data)[:at+n]
	o.state.Backlog += n
	return (*data)[at : at : at+n]
}

func (o *Outbox) push(c chunk) {
	o.queue = append(o.queue, c)
	o.state.Memory += cap(c.data)
}

// Flush starts writing the queue, unless that is under way.
func (o *Outbox) Flush() { o.writeFrom(o.takeTurn()) }

// Begin is the first half of Flush, for a caller that writes many outboxes at once. Unless
// it returns nil, the caller writes what it can of b without waiting, and tells Continue.
func (o *Outbox) Begin() []byte {
	b, _ := o.takeTurn()
	return b
}

// Continue is the second half.
func (o *Outbox) Continue(n int, err error) { o.writeFrom(o.advance(n, err, false)) }

// takeTurn returns the first bytes and whether more follow. It returns nil if there are
// none, or another goroutine has the turn to write.
func (o *Outbox) takeTurn() (b []byte, more bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.writing {
		return nil, false
	}
	return o.front()
}

func (o *Outbox) front() (b []byte, more bool) {
	o.writing = len(o.queue) > 0
	if !o.writing {
		return nil, false
	}
	return o.queue[0].data[o.offset:], len(o.queue) > 1
}

func (o *Outbox) writeFrom(b []byte, more bool) {
	for b != nil && o.Try != nil {
		n, err := o.Try(b, more)
		if n == 0 && err == nil {
			break
		}
		b, more = o.advance(n, err, false)
	}
	if b != nil {
		b, _ = o.advance(0, nil, true)
		go o.writeSlowly(b)
	}
}

func (o *Outbox) writeSlowly(b []byte) {
	for b != nil {
		n := min(len(b), pieceSize)
		b, _ = o.advance(n, o.Write(b[:n]), true)
	}
}

// advance drops n written bytes, or all after an error, and returns the next. If there
// are none, it gives up the turn.
func (o *Outbox) advance(n int, err error, waited bool) (b []byte, more bool) {
	var done []chunk
	o.mu.Lock()
	o.offset += n
	o.state.Backlog -= n
	o.state.Written += int64(n)
	if err != nil {
		done = o.queue
		o.queue = nil
		o.state.Failed = true
		o.state.Backlog = 0
		o.state.Memory = 0
	} else if o.offset == len(o.queue[0].data) {
		done = []chunk{o.queue[0]}
		o.queue = slices.Delete(o.queue, 0, 1)
		o.offset = 0
		o.state.Memory -= cap(done[0].data)
	}
	b, more = o.front()
	if waited {
		o.state.Waited += int64(n)
		o.state.Blocked = time.Now()
	}
	if b == nil {
		o.state.Blocked = time.Time{}
	}
	tell := waited || o.watched || err != nil
	o.watched = false
	o.mu.Unlock()

	for _, c := range done {
		if c.free != nil {
			c.free()
		} else {
			bufpool.Put(c.data)
		}
	}
	if tell {
		o.Changed(err)
	}
	return b, more
}
