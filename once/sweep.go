package once

import (
	"context"
	"errors"
	"time"
)

// sweep removes old records and reads the store's usage, round after round, until ctx ends.
//
// A record's age is counted in the rounds that reached the store, not read from the clock.
// So time in which the server was down, stood still or had no database does not count:
// its clients could not have had their replies then.
func (g *Guard) sweep(ctx context.Context) {
	shortest := min(g.config.TTL, g.config.Lease)
	interval := max(min(slack(shortest), time.Second), time.Millisecond)
	histories := map[Kind]*history{}
	for _, kind := range kinds {
		lifetime := g.config.lifetime(kind)
		histories[kind] = &history{length: int64(lifetime/interval) + int64(slack(lifetime)/interval) + 2}
	}

	for sleep(ctx, interval) {
		var failure error
		for kind, rounds := range histories {
			if before, ok := rounds.oldest(); ok {
				failure = errors.Join(failure, g.store.Sweep(ctx, kind, before))
			}
		}
		failure = errors.Join(failure, g.ledger.read(ctx, g.store))
		if failure == nil {
			for _, rounds := range histories {
				rounds.add(time.Now().Round(0))
			}
		} else if ctx.Err() == nil {
			g.log.Warn("once: cannot sweep the store", "error", failure)
		}
	}
}

// A history holds the times of the latest rounds, by the wall clock.
type history struct {
	length int64 // the rounds that take a lifetime and its slack
	times  []time.Time
}

func (h *history) add(now time.Time) {
	// If the clock was set back, new records would look older than the earlier rounds.
	for i := len(h.times) - 1; i >= 0 && h.times[i].After(now); i-- {
		h.times[i] = now
	}
	h.times = append(h.times, now)
	if int64(len(h.times)) > h.length {
		h.times = h.times[1:]
	}
}

// oldest returns the time before which records have expired, once enough rounds have passed.
func (h *history) oldest() (time.Time, bool) {
	if int64(len(h.times)) < h.length {
		return time.Time{}, false
	}
	// The clock may have been set back since the last round, too.
	if now := time.Now().Round(0); now.Before(h.times[len(h.times)-1]) {
		return time.Time{}, false
	}
	return h.times[0], true
}
