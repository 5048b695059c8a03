//go:build !portable

package poll

import (
	"cmp"
	"os"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A Set tells which of many streams have input. It is a level-triggered epoll
// instance that sleeps in Go's own poller, so waiting holds no thread.
type Set struct {
	file   *os.File
	raw    syscall.RawConn
	events [MaxBatch]unix.EpollEvent
	ready  []int32

	// Bound once, since a method value allocates.
	check   func(fd uintptr) bool
	control func(fd uintptr)
}

// NewSet returns an empty Set.
func NewSet() (*Set, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("epoll_create1", err)
	}
	err = unix.SetNonblock(fd, true) // which makes NewFile give it to Go's poller
	s := &Set{file: os.NewFile(uintptr(fd), "epoll")}
	if err == nil {
		s.raw, err = s.file.SyscallConn()
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	s.check = s.collect
	s.control = func(fd uintptr) { s.collect(fd) }
	return s, nil
}

// Add watches a stream, and names it id.
func (s *Set) Add(stream *Stream, id int32) error {
	return s.change(unix.EPOLL_CTL_ADD, stream, id, unix.EPOLLIN)
}

// Pause ignores a stream's input. The stream is then reported only once, if its peer hangs up.
func (s *Set) Pause(stream *Stream, id int32) {
	_ = s.change(unix.EPOLL_CTL_MOD, stream, id, unix.EPOLLRDHUP|unix.EPOLLONESHOT) // it fails only if closed
}

// Resume undoes Pause.
func (s *Set) Resume(stream *Stream, id int32) {
	_ = s.change(unix.EPOLL_CTL_MOD, stream, id, unix.EPOLLIN)
}

// Remove stops watching a stream.
func (s *Set) Remove(stream *Stream) { _ = s.change(unix.EPOLL_CTL_DEL, stream, 0, 0) } // closing removes it too

func (s *Set) change(op int, stream *Stream, id int32, events uint32) error {
	var closed, failed error
	err := s.raw.Control(func(set uintptr) {
		closed = stream.raw.Control(func(fd uintptr) {
			failed = unix.EpollCtl(int(set), op, int(fd), &unix.EpollEvent{Events: events, Fd: id})
		})
	})
	return cmp.Or(err, closed, os.NewSyscallError("epoll_ctl", failed))
}

// Try reports whether any stream has input.
func (s *Set) Try() bool { return s.raw.Control(s.control) == nil && len(s.ready) > 0 }

// Wait waits until a stream has input.
func (s *Set) Wait() error { return s.raw.Read(s.check) }

// Ready returns the streams that the last Try or Wait found.
func (s *Set) Ready() []int32 { return s.ready }

func (s *Set) collect(fd uintptr) bool {
	n, _, errno := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, fd,
		uintptr(unsafe.Pointer(&s.events)), uintptr(len(s.events)), 0, 0, 0)
	s.ready = s.ready[:0]
	if errno != 0 {
		return true // interrupted: the caller finds nothing, and asks again
	}
	for i := range n {
		s.ready = append(s.ready, s.events[i].Fd)
	}
	return n > 0
}

// Interrupt makes Wait fail, now and from now on.
func (s *Set) Interrupt() { _ = s.file.SetReadDeadline(time.Unix(1, 0)) }

// Close frees the Set.
func (s *Set) Close() { _ = s.file.Close() }
