//go:build !portable

package poll

import (
	"io"
	"net"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A Stream reads and writes a connection without ever waiting. One read and one
// write may run at a time.
type Stream struct {
	raw         syscall.RawConn
	read, write transfer
}

// NewStream returns nil unless conn is a plain TCP or unix connection. A wrapper
// may change the bytes, so it cannot be bypassed.
func NewStream(conn net.Conn) *Stream {
	switch conn.(type) {
	case *net.TCPConn, *net.UnixConn:
	default:
		return nil
	}
	raw, err := conn.(syscall.Conn).SyscallConn()
	if err != nil {
		return nil
	}
	s := &Stream{raw: raw}
	s.read.init("read", unix.SYS_RECVFROM)
	s.write.init("write", unix.SYS_SENDTO)
	return s
}

// TryRead reads what has arrived, which may be nothing.
func (s *Stream) TryRead(b []byte) (int, error) {
	return s.read.do(s.raw, b, 0)
}

// TryWrite writes as much as the kernel takes, which may be nothing. With more set,
// the kernel expects the next write at once, and sends no short segment before it.
func (s *Stream) TryWrite(b []byte, more bool) (int, error) {
	if more {
		return s.write.do(s.raw, b, unix.MSG_MORE)
	}
	return s.write.do(s.raw, b, 0)
}

// LimitUnsent keeps the kernel from taking much more than n bytes that it cannot send yet.
// Otherwise it holds megabytes for each peer that does not read, where nobody counts them.
func (s *Stream) LimitUnsent(n int) {
	_ = s.raw.Control(func(fd uintptr) {
		_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, n) // unix sockets need none
	})
}

const neverWait = unix.MSG_DONTWAIT | unix.MSG_NOSIGNAL

// A transfer is a system call with its arguments and results. A closure made for
// each call would allocate.
type transfer struct {
	name  string
	call  func(fd uintptr)
	buf   []byte
	flags uintptr
	n     uintptr
	errno syscall.Errno
}

func (t *transfer) init(name string, trap uintptr) {
	t.name = name
	t.call = func(fd uintptr) {
		// The call cannot block, so the scheduler need not hear of it.
		t.n, _, t.errno = unix.RawSyscall6(trap, fd, uintptr(unsafe.Pointer(unsafe.SliceData(t.buf))),
			uintptr(len(t.buf)), neverWait|t.flags, 0, 0)
	}
}

func (t *transfer) do(raw syscall.RawConn, b []byte, flags uintptr) (int, error) {
	t.buf = b
	t.flags = flags
	err := raw.Control(t.call)
	t.buf = nil
	if err != nil {
		return 0, err
	}
	return outcome(t.name, int(t.n), t.errno)
}

// outcome gives a read's or a write's result as Go has it.
func outcome(name string, n int, errno syscall.Errno) (int, error) {
	switch {
	case errno == unix.EAGAIN || errno == unix.EINTR:
		return 0, nil
	case errno != 0:
		return 0, os.NewSyscallError(name, errno)
	case n == 0:
		return 0, io.EOF
	}
	return n, nil
}
