package poll

import (
	"testing"
	"time"
)

// spins counts how many of n fruitless waits poll more than once.
func spins(s *Spinner, n int) (spun int) {
	for range n {
		tries := 0
		s.slept = time.Since(epoch) + time.Hour // never due for a sleep
		s.Spin(func() bool { tries++; return false })
		if tries > 1 {
			spun++
		}
	}
	return spun
}

func TestPollingStopsWhenItFindsNothing(t *testing.T) {
	if n := spins(&Spinner{Window: 10 * time.Microsecond}, 640); n == 0 || n > 20 {
		t.Errorf("polled in %d of 640 waits", n)
	}
	if n := spins(&Spinner{}, 100); n != 0 {
		t.Errorf("polled %d times with no window", n)
	}
}
