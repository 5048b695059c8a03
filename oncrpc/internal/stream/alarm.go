package stream

import (
	"sync"
	"time"
)

// An Alarm rings at a deadline that moves with every call. Moving it later costs no
// timer operation: the timer fires at the old time, and is then set again.
type Alarm struct {
	Ring func()

	mu       sync.Mutex
	timer    *time.Timer
	deadline time.Time
	firesAt  time.Time // zero if the timer is not running
	stopped  bool
}

// Set moves the deadline.
func (a *Alarm) Set(deadline time.Time) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.deadline = deadline
	if a.firesAt.IsZero() || deadline.Before(a.firesAt) {
		a.start()
	}
}

func (a *Alarm) start() {
	a.firesAt = a.deadline
	switch {
	case a.stopped:
	case a.timer == nil:
		a.timer = time.AfterFunc(time.Until(a.deadline), a.fire)
	default:
		a.timer.Reset(time.Until(a.deadline))
	}
}

func (a *Alarm) fire() {
	a.mu.Lock()
	due := !time.Now().Before(a.deadline)
	if due {
		a.firesAt = time.Time{}
	} else {
		a.start()
	}
	a.mu.Unlock()
	if due {
		a.Ring()
	}
}

// Stop ends the alarm for good.
func (a *Alarm) Stop() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.stopped = true
	if a.timer != nil {
		a.timer.Stop()
	}
}
