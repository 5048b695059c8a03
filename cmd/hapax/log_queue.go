package main

import (
	"io"
	"sync"
	"time"
)

const (
	// logPatience is how long a line waits for the log's reader. After that, no line
	// waits until the reader has caught up.
	logPatience = 50 * time.Millisecond
	// maxLogBacklog is how many bytes of lines are kept for a reader that is behind.
	maxLogBacklog = 1 << 20
	// lastLogPatience is how long the backlog may hold up the exit.
	lastLogPatience = time.Second
)

// A logQueue writes lines to a reader that may stall or go away, and holds up no one.
// While the reader keeps up, a line is out when Write returns, so a crash loses none.
type logQueue struct {
	out    io.Writer
	onLoss func(lines int) // may be nil

	mu       sync.Mutex
	backlog  []byte
	lost     int           // lines that did not fit the backlog
	caughtUp chan struct{} // closed when the backlog is written; nil while there is none
	behind   bool
}

// Write takes one line, and never fails.
func (q *logQueue) Write(line []byte) (int, error) {
	q.mu.Lock()
	if len(q.backlog) < maxLogBacklog {
		q.backlog = append(q.backlog, line...)
	} else {
		q.lost++
	}
	if q.caughtUp == nil {
		q.caughtUp = make(chan struct{})
		go q.drain()
	}
	behind := q.behind
	q.mu.Unlock()

	if !behind {
		q.wait(logPatience)
	}
	return len(line), nil
}

// wait returns when the backlog is written, or after patience.
func (q *logQueue) wait(patience time.Duration) {
	q.mu.Lock()
	caughtUp := q.caughtUp
	q.mu.Unlock()
	if caughtUp == nil {
		return
	}
	select {
	case <-caughtUp:
	case <-time.After(patience):
		q.mu.Lock()
		q.behind = q.caughtUp != nil
		q.mu.Unlock()
	}
}

func (q *logQueue) drain() {
	q.mu.Lock()
	for len(q.backlog) > 0 {
		lines := q.backlog
		q.backlog = nil
		q.mu.Unlock()
		q.out.Write(lines) // if it fails, there is no one left to tell
		q.mu.Lock()
	}
	lost := q.lost
	q.lost = 0
	q.behind = false
	close(q.caughtUp)
	q.caughtUp = nil
	q.mu.Unlock()

	if lost > 0 && q.onLoss != nil {
		q.onLoss(lost)
	}
}
