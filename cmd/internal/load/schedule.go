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
		offset := time.Duration(float64(n) / float64(r.Rate) * float64(time.Second))
		if r.Duration > 0 && max(offset, time.Since(began)) > r.Duration {
			return
		}
		due := began.Add(offset)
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
