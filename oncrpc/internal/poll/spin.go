// Package poll lets one goroutine serve many sockets, and look for work briefly
// before it sleeps. Only Linux has the first; elsewhere [NewStream] returns nil
// and each connection gets a goroutine.
package poll

import "time"

const (
	// maxRest is the most waits that go straight to sleep after polling has failed.
	maxRest = 63

	// Go looks at the network only when a thread has nothing to run, or every 10 ms.
	// Sleeping now and then keeps the process's other sockets from waiting so long.
	maxAwake = 2 * time.Millisecond
)

var epoch = time.Now()

// A Spinner polls before its goroutine sleeps. Waking a thread costs more than
// answering a call, and the sender pays for it too. When polling stops finding
// anything the Spinner tries it less and less, so slow traffic costs no CPU.
type Spinner struct {
	Window time.Duration // how long to poll; 0 for never

	rest, resting int
	slept         time.Duration // since epoch
}

// Spin calls try until it reports true or the window ends, and at least once.
// If it reports false the caller should sleep.
func (s *Spinner) Spin(try func() bool) bool {
	if try() {
		return true
	}
	if s.Window <= 0 {
		return false
	}
	began := time.Since(epoch)
	if s.resting > 0 || began-s.slept > maxAwake {
		s.resting = max(s.resting-1, 0)
		s.slept = began
		return false
	}
	// The count ends the loop under testing/synctest, whose clock stands still.
	for range s.Window / (50 * time.Nanosecond) {
		if try() {
			s.rest = 0
			return true
		}
		if time.Since(epoch)-began > s.Window {
			break
		}
	}
	s.rest = min(2*s.rest+1, maxRest)
	s.resting = s.rest
	s.slept = began
	return false
}
