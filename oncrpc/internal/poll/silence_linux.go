//go:build !portable

package poll

import (
	"net"
	"time"

	"golang.org/x/sys/unix"
)

// Silence returns how long the peer's kernel has left our retransmissions or probes
// unacknowledged, and whether any data has yet to be acknowledged at all.
//
// TCP_USER_TIMEOUT would be simpler, but it also ends a connection whose peer is alive
// and merely not reading.
func Silence(conn *net.TCPConn) (silence time.Duration, pending bool) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, false
	}
	_ = raw.Control(func(fd uintptr) { // a closed socket has nothing pending
		info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO)
		if err != nil {
			return
		}
		pending = info.Unacked > 0 || info.Notsent_bytes > 0
		if info.Retransmits > 1 || info.Probes > 1 {
			silence = time.Duration(info.Last_ack_recv) * time.Millisecond
		}
	})
	return silence, pending
}
