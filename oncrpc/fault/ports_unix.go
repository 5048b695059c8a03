//go:build unix

package fault

import "syscall"

// reuseAddress lets a connection have a port whose last one is in TIME_WAIT.
func reuseAddress(_, _ string, socket syscall.RawConn) error {
	return socket.Control(func(fd uintptr) {
		syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1)
	})
}
