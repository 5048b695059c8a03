package sockerr

import "golang.org/x/sys/windows"

// The errors, by their POSIX names.
const (
	EADDRINUSE    = windows.WSAEADDRINUSE
	EADDRNOTAVAIL = windows.WSAEADDRNOTAVAIL
	ECONNREFUSED  = windows.WSAECONNREFUSED
	ECONNRESET    = windows.WSAECONNRESET
)

// PortUnreachable is what a UDP socket reports when nothing listens at the other end.
const PortUnreachable = windows.WSAECONNRESET
