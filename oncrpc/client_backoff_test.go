package oncrpc

import (
	"math"
	"testing"
	"time"
)

// copiesOver plays one call on a path that loses nothing, and returns how often it is sent.
func copiesOver(timer *retransmitTimer, trip time.Duration) int {
	copies := 1
	wait := timer.first()
	for waited := wait; waited < trip; waited += wait {
		copies++
		wait = timer.after(wait)
	}
	if copies == 1 {
		timer.measured(trip)
	}
	return copies
}

func TestAnAdaptiveTimerOutgrowsASlowPath(t *testing.T) {
	for name, backoff := range map[string]Backoff{
		"doubling": {Adaptive: true},
		"fixed":    {Adaptive: true, Factor: 1},
	} {
		timer := newRetransmitTimer(10*time.Millisecond, backoff)
		for range 10 {
			copiesOver(timer, time.Second)
		}
		if copies := copiesOver(timer, time.Second); copies != 1 {
			t.Errorf("%s: the eleventh call was sent %d times", name, copies)
		}
	}
}

func TestTheEstimateIsJacobsons(t *testing.T) {
	const ms = time.Millisecond
	timer := newRetransmitTimer(time.Second, Backoff{Adaptive: true})
	// The mean and the deviation are 80 and 40, then 90 and 50, then 80 and 57.5.
	for _, step := range []struct{ trip, wait time.Duration }{{80 * ms, 240 * ms}, {160 * ms, 290 * ms}, {10 * ms, 310 * ms}} {
		timer.measured(step.trip)
		if got := timer.first(); got != step.wait {
			t.Errorf("after a trip of %v the wait is %v, want %v", step.trip, got, step.wait)
		}
	}
}

func TestAWaitDoesNotOverflow(t *testing.T) {
	timer := newRetransmitTimer(time.Second, Backoff{Factor: 1e12, Max: math.MaxInt64})
	if got := timer.after(time.Second); got != math.MaxInt64 {
		t.Errorf("got %v", got)
	}
}
