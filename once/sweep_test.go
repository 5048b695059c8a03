package once

import (
	"testing"
	"time"
)

func TestClockThatJumpsExpiresNothingEarly(t *testing.T) {
	start := time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)
	h := history{length: 3}
	for i, round := range []struct{ clock, want int }{
		{1, -1}, {2, -1}, {3, 1},
		{5000, 2}, {5001, 3}, {5002, 5000}, // forward
		{10, 10}, {11, 10}, {12, 10}, {13, 11}, // and back
	} {
		h.add(start.Add(time.Duration(round.clock) * time.Second))
		got := -1
		if before, ok := h.oldest(); ok {
			got = int(before.Sub(start).Seconds())
		}
		if got != round.want {
			t.Errorf("round %d sweeps up to second %d, want %d", i, got, round.want)
		}
	}

	h.add(time.Now().Add(time.Hour))
	if _, ok := h.oldest(); ok {
		t.Error("it sweeps although the clock was set back after the last round")
	}
}
