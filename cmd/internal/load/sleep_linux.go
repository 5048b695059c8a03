package load

import (
	"time"

	"golang.org/x/sys/unix"
)

// sleep may return early. On Linux time.Sleep overshoots by up to a
// millisecond, the grain of epoll's timeout, which would count as latency.
func sleep(d time.Duration) {
	span := unix.NsecToTimespec(int64(d))
	unix.Nanosleep(&span, nil)
}
