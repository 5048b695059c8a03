package load

import (
	"context"
	"sync/atomic"
	"time"
)

// A schedule returns the time at which the next call is due, once it has come,
// or false at the end of the run.
type schedule func() (time.Time, bool)

func (r *run) schedule(ctx context.Context, began time.Time) schedule {
	if r.Rate == 0 {
		var started atomic.Int64
		return func() (time.Time, bool) {
			return time.Now(), ctx.Err() == nil && (r.Calls == 0 || started.Add(1) <= r.Calls)
		}
	}
	arrivals := make(chan time.Time)
	go r.pace(ctx, began, arrivals)
	return func() (time.Time, bool) {
		due, ok := <-arrivals
		return due, ok
	}
}

// pace hands out arrivals. A call that finds no caller free keeps the time at
// which it was due, so a stall counts against every call that it delays.
func (r *run) pace(ctx context.Context, began time.Time, arrivals chan<- time.Time) {
	defer close(arrivals)
	for n := int64(1); r.Calls == 0 || n <= r.Calls; n++ {
		if r.Duration > 0 && max(r.offset(n), time.Since(began)) > r.Duration {
			r.missFrom(n)
			return
		}
		due := began.Add(r.offset(n))
		for time.Until(due) > 0 && ctx.Err() == nil {
			sleep(time.Until(due))
		}
		select {
		case arrivals <- due:
		case <-ctx.Done():
			return
		}
	}
}

// offset is when the nth call is due.
func (r *run) offset(n int64) time.Duration {
	return time.Duration(float64(n) / float64(r.Rate) * float64(time.Second))
}

// missFrom counts the calls from the nth on that were due when the run ended, as late
// as they were then. Otherwise a stall that lasts to the end would not show.
func (r *run) missFrom(n int64) {
	last := int64(r.Duration.Seconds() * float64(r.Rate))
	if r.Calls > 0 {
		last = min(last, r.Calls)
	}
	for step := (last-n)/10_000 + 1; n <= last; n += step {
		r.tally.miss(r.Duration-r.offset(n), min(step, last-n+1))
	}
}
