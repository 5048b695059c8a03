package sockerr

import (
	"net"
	"os"
	"testing"
)

func TestIsPortTaken(t *testing.T) {
	for cause, want := range map[error]bool{
		os.NewSyscallError("bind", os.ErrPermission): true,
		os.NewSyscallError("connect", EADDRNOTAVAIL): true,
		os.NewSyscallError("connect", EADDRINUSE):    true,
		os.NewSyscallError("connect", ECONNREFUSED):  false,
		os.ErrDeadlineExceeded:                       false,
	} {
		if IsPortTaken(&net.OpError{Op: "dial", Err: cause}) != want {
			t.Errorf("%v: want %v", cause, want)
		}
	}
}
