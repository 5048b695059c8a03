//go:build !windows

package sockerr

import "syscall"

// The errors, by their POSIX names.
const (
	EADDRINUSE    = syscall.EADDRINUSE
	EADDRNOTAVAIL = syscall.EADDRNOTAVAIL
	ECONNREFUSED  = syscall.ECONNREFUSED
	ECONNRESET    = syscall.ECONNRESET
)

// PortUnreachable is what a UDP socket reports when nothing listens at the other end.
const PortUnreachable = syscall.ECONNREFUSED
