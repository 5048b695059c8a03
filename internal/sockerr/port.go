package sockerr

import (
	"errors"
	"os"
)

// IsPortTaken reports whether a dial failed because its source port cannot be had.
func IsPortTaken(err error) bool {
	call, ok := errors.AsType[*os.SyscallError](err)
	return ok && (call.Syscall == "bind" || call.Err == EADDRNOTAVAIL || call.Err == EADDRINUSE)
}
