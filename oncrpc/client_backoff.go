package oncrpc

import (
	"math/rand/v2"
	"sync"
	"time"
)

// Backoff shapes the waits between the copies of a call under [ResendTimer]. The zero
// value doubles each wait, up to 16 times the first, and never gives up.
type Backoff struct {
	// Factor multiplies the wait after each copy. 1 gives a fixed timer. A value below 1
	// means the default, which is 2.
	Factor float64

	// Max bounds a wait, before Jitter moves it. Zero means 16 times [Dialer.Retransmit],
	// and with Adaptive at least 3.2 s.
	Max time.Duration

	// Jitter, from 0 to 1, moves each wait at random by up to that share of its length.
	Jitter float64

	// Tries bounds the copies of a call, under any policy. When the last has gone
	// unanswered, the call ends with [ErrUnanswered]. Zero means no bound.
	Tries int

	// Adaptive makes the first wait follow the measured round trip, as TCP's does (RFC
	// 6298), with a floor of 10 ms. Until there is a measurement, the first wait is
	// Retransmit.
	//
	// Only a call that was sent once is measured. So when a wait runs out, new calls wait
	// at least twice as long, whatever Factor is, until the next measurement (Karn's
	// rule).
	Adaptive bool
}

const (
	defaultMaxBackoff = 16 // times the first wait
	minAdaptiveWait   = 10 * time.Millisecond

	// A timer that cannot outgrow the round trip never gets to measure it. So a short
	// first guess must not lower the default bound of an adaptive one.
	leastAdaptiveMax = defaultMaxBackoff * datagramRetransmit
)

// A retransmitTimer says how long to wait for each copy of a client's calls.
type retransmitTimer struct {
	Backoff

	mu                  sync.Mutex // needed only if Adaptive
	wait                time.Duration
	smoothed, deviation time.Duration
}

func newRetransmitTimer(first time.Duration, b Backoff) *retransmitTimer {
	if !(b.Factor >= 1) {
		b.Factor = 2
	}
	usualMax := defaultMaxBackoff * first
	if b.Adaptive {
		usualMax = max(usualMax, leastAdaptiveMax)
	}
	b.Max = positiveOr(b.Max, usualMax)
	return &retransmitTimer{Backoff: b, wait: min(first, b.Max)}
}

func (t *retransmitTimer) first() time.Duration {
	if t.Adaptive {
		t.mu.Lock()
		defer t.mu.Unlock()
	}
	return t.wait
}

// after returns the wait that follows one that ran out. By Karn's rule, new calls keep
// a longer wait until one of them is answered at its first copy.
func (t *retransmitTimer) after(wait time.Duration) time.Duration {
	if t.Adaptive {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.wait = max(t.wait, t.stretched(wait, max(t.Factor, 2)))
	}
	return t.stretched(wait, t.Factor)
}

func (t *retransmitTimer) stretched(wait time.Duration, factor float64) time.Duration {
	if longer := float64(wait) * factor; longer < float64(t.Max) {
		return time.Duration(longer)
	}
	return t.Max
}

func (t *retransmitTimer) isLast(sends int) bool { return t.Tries > 0 && sends >= t.Tries }

func (t *retransmitTimer) jittered(wait time.Duration) time.Duration {
	if wait == 0 || !(t.Jitter > 0) {
		return wait
	}
	return max(wait+time.Duration(float64(wait)*min(t.Jitter, 1)*(2*rand.Float64()-1)), 1)
}

// measured takes the round trip of a call that was sent once, into Jacobson's estimate.
func (t *retransmitTimer) measured(trip time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.smoothed == 0 {
		t.smoothed = trip
		t.deviation = trip / 2
	} else {
		t.deviation += ((trip - t.smoothed).Abs() - t.deviation) / 4
		t.smoothed += (trip - t.smoothed) / 8
	}
	// On a steady path the deviation dies away, and the least delay would cause a copy.
	margin := max(4*t.deviation, t.smoothed/4)
	t.wait = min(max(t.smoothed+margin, minAdaptiveWait), t.Max)
}
