// Package capture records the messages that a server or proxy handles as a
// pcapng file, with what became of each call as its packet's comment.
//
// It sees messages, not packets, so it needs no privileges. The IP, UDP and
// TCP headers are made up around the real addresses, times and bytes.
// Calls under TLS appear in clear text.
package capture

import (
	"bytes"
	"io"
	"log/slog"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/hapax-rpc/hapax/oncrpc"
)

// DefaultLimit is the size at which a capture stops unless told otherwise.
const DefaultLimit = 1 << 30

const (
	// A server reports a call once it is answered, which may be after later
	// calls. Messages wait for holdTime so that they are written in order.
	holdTime = 200 * time.Millisecond
	tick     = holdTime / 4

	maxQueued     = 64 << 20 // bytes that may wait for the output
	eventOverhead = 256      // an event, its copy in a batch, and slack

	// closeTimeout is how long Close waits for output that makes no progress.
	closeTimeout = 2 * time.Second
)

// An event is a message or, with no message, the end of a connection.
type event struct {
	at      time.Time
	peer    oncrpc.Peer
	message []byte
	reply   bool
	comment string
}

func (e *event) cost() int { return eventOverhead + len(e.message) }

// A Writer is an [oncrpc.Observer] that writes a capture. Observing never
// waits for the output: what cannot be written is counted and left out.
type Writer struct {
	log           *slog.Logger
	closing, done chan struct{}
	closeOnce     sync.Once

	mu       sync.Mutex
	queue    []event
	queued   int // the cost of all events not yet written, in queue or held
	stopped  bool
	behind   bool // the queue has overflowed
	observed int
	written  int
}

// Create starts a capture in a new file that only its owner may read, since
// it will hold the clients' data. See [New].
func Create(path string, limit int64, log *slog.Logger) (*Writer, error) {
	out, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return nil, err
	}
	f := newFile(out, limit)
	f.own = out
	return start(f, log), nil
}

// New starts a capture of at most limit bytes on out; 0 means no limit.
// Trouble with the output is reported to log, which may be nil. Call
// [Writer.Close] when the server has stopped.
func New(out io.Writer, limit int64, log *slog.Logger) *Writer {
	return start(newFile(out, limit), log)
}

func start(f *file, log *slog.Logger) *Writer {
	if log == nil {
		log = slog.New(slog.DiscardHandler)
	}
	w := &Writer{log: log, closing: make(chan struct{}), done: make(chan struct{})}
	go func() {
		defer close(w.done)
		cause := w.run(f)
		if cause != nil {
			w.stop()
			log.Warn("the capture has stopped; calls are still served", "error", cause)
			<-w.closing // only then is it known how much was left out
		}
		if err := f.finish(w.LeftOut()); err != nil && err != cause {
			log.Warn("the capture could not be finished", "error", err)
		}
	}()
	return w
}

// Observe records the call and the reply of x. The outcome goes with the
// call, or with the reply if that is all there is.
func (w *Writer) Observe(x *oncrpc.Exchange) {
	events := make([]event, 0, 2)
	if x.Call != nil {
		events = append(events, event{at: x.Received, peer: x.Peer, message: x.Call})
	}
	if x.Reply != nil {
		events = append(events, event{at: x.Answered, peer: x.Peer, message: x.Reply, reply: true})
	}
	if len(events) > 0 {
		events[0].comment = string(x.Outcome)
		w.enqueue(len(events), events...)
	}
}

// Closed records the end of a connection.
func (w *Writer) Closed(peer oncrpc.Peer) {
	w.enqueue(0, event{at: time.Now(), peer: peer})
}

// enqueue takes all the events or none, so that no call loses its reply.
func (w *Writer) enqueue(messages int, events ...event) {
	cost := 0
	for i := range events {
		cost += events[i].cost()
	}
	w.mu.Lock()
	w.observed += messages
	overflow := w.queued+cost > maxQueued
	firstOverflow := overflow && !w.behind && !w.stopped
	w.behind = w.behind || overflow
	if !overflow && !w.stopped {
		w.queued += cost
		for _, e := range events {
			e.message = bytes.Clone(e.message)
			w.queue = append(w.queue, e)
		}
	}
	w.mu.Unlock()
	if firstOverflow {
		w.log.Warn("the capture cannot keep up and is leaving messages out")
	}
}

// run writes events in the order of their times until Close or a failure.
func (w *Writer) run(f *file) error {
	if err := f.flush(); err != nil {
		return err
	}
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	var held []event
	for last := false; !last; {
		select {
		case <-ticker.C:
		case <-w.closing:
			last = true
		}
		cutoff := time.Now().Add(-holdTime)
		w.mu.Lock()
		held = append(held, w.queue...)
		w.queue = slices.Delete(w.queue, 0, len(w.queue))
		crowded := w.queued > maxQueued/2
		w.mu.Unlock()

		slices.SortStableFunc(held, func(a, b event) int { return a.at.Compare(b.at) })
		due := len(held)
		if !last && !crowded {
			due, _ = slices.BinarySearchFunc(held, cutoff, func(e event, t time.Time) int { return e.at.Compare(t) })
		}
		if err := w.write(f, held[:due]); err != nil {
			return err
		}
		held = slices.Delete(held, 0, due)
	}
	return nil
}

func (w *Writer) write(f *file, events []event) error {
	for len(events) > 0 {
		n, err := f.write(events)
		w.mu.Lock()
		w.written = f.messages
		for i := range n {
			w.queued -= events[i].cost()
		}
		w.mu.Unlock()
		if err != nil {
			return err
		}
		events = events[n:]
	}
	return nil
}

func (w *Writer) stop() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stopped = true
	w.queue = nil
}

// LeftOut returns how many of the messages observed are not in the output.
// Before Close, that includes those that are waiting to be written.
func (w *Writer) LeftOut() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.observed - w.written
}

// Close writes what is waiting, ends the capture, and logs how much was left
// out. It gives up on output that has stalled, such as a pipe nobody reads.
func (w *Writer) Close() {
	w.closeOnce.Do(func() {
		close(w.closing)
		for waiting := true; waiting; {
			before := w.LeftOut()
			select {
			case <-w.done:
				waiting = false
			case <-time.After(closeTimeout):
				waiting = w.LeftOut() < before
			}
		}
		w.stop()
		if n := w.LeftOut(); n > 0 {
			w.log.Warn("the capture is incomplete", "messages_left_out", n)
		}
	})
}
