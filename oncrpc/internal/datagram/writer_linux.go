//go:build !portable

package datagram

import (
	"net/netip"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// maxSegment fits IPv6's smallest MTU. The kernel will not fragment a segment.
	maxSegment = 1232
	// maxBatchBytes bounds a writer's buffer.
	maxBatchBytes = 256 << 10
)

// A run is datagrams of one size between one pair of addresses.
type run struct {
	peer, local netip.AddrPort
	start, end  int // in the writer's buffer
	size        int
}

type writer struct {
	*socket
	buf       []byte
	runs      []run
	headers   [batchSize]mmsghdr
	envelopes [batchSize]envelope
	sent      int // runs
	err       error

	// Bound once, since a method value allocates.
	check   func(fd uintptr) bool
	control func(fd uintptr)
}

func (s *socket) NewWriter() Writer {
	w := &writer{socket: s}
	w.check = w.transmit
	w.control = func(fd uintptr) { w.transmit(fd) }
	return w
}

func (w *writer) Add(m Message) {
	if len(w.runs) == batchSize || len(w.buf) > maxBatchBytes {
		w.send()
	}
	start := len(w.buf)
	w.buf = append(w.buf, m.Data...)
	if n := len(w.runs); n > 0 && w.extends(&w.runs[n-1], &m) {
		w.runs[n-1].end = len(w.buf)
		return
	}
	w.runs = append(w.runs, run{m.Peer, m.Local, start, len(w.buf), len(m.Data)})
}

func (w *writer) extends(r *run, m *Message) bool {
	return r.peer == m.Peer && r.size == len(m.Data) && r.local == m.Local && r.size <= maxSegment &&
		r.end-r.start+r.size <= min(batchSize*r.size, MaxSize) && r.size > 0 && w.segment.Load()
}

func (w *writer) Flush() (err error) {
	if len(w.runs) > 0 {
		w.send()
	}
	err = w.err
	w.err = nil
	return err
}

func (w *writer) send() {
	for i := range w.runs {
		w.address(i, &w.runs[i])
	}
	w.sent = 0
	// Control lets writers work side by side. Write takes turns, but can wait for the kernel.
	err := w.raw.Control(w.control)
	if err == nil && w.sent < len(w.runs) {
		err = w.raw.Write(w.check)
	}
	if err != nil {
		w.err = err
	}
	w.buf = w.buf[:0]
	w.runs = w.runs[:0]
}

// address fills in the i-th header for r.
func (w *writer) address(i int, r *run) {
	h, e := &w.headers[i].Msghdr, &w.envelopes[i]
	*h = e.header()
	e.iov.Base = unsafe.SliceData(w.buf[r.start:])
	e.iov.SetLen(r.end - r.start)
	if r.peer.IsValid() {
		h.Namelen = e.name.set(r.peer, w.ipv6)
	} else {
		h.Name = nil
	}
	switch from := r.local.Addr(); {
	case !w.wildcard || from.IsUnspecified() || from.IsMulticast():
	case from.Is4():
		*appendControl[unix.Inet4Pktinfo](h, unix.SOL_IP, unix.IP_PKTINFO) = unix.Inet4Pktinfo{Spec_dst: from.As4()}
	case from.Is6():
		*appendControl[unix.Inet6Pktinfo](h, unix.SOL_IPV6, unix.IPV6_PKTINFO) = unix.Inet6Pktinfo{Addr: from.As16()}
	}
	if r.end-r.start > r.size {
		*appendControl[uint16](h, unix.SOL_UDP, unix.UDP_SEGMENT) = uint16(r.size)
	}
}

// transmit sends until it has finished, or reports false if the socket is full.
func (w *writer) transmit(fd uintptr) bool {
	for w.sent < len(w.runs) {
		n, errno := sendmmsg(fd, w.headers[w.sent:len(w.runs)])
		switch errno {
		case 0:
			w.sent += n
		case unix.EINTR:
		case unix.EAGAIN:
			return false
		default: // the first message is at fault, and the rest may be fine
			w.giveUp(fd, errno)
			w.sent++
		}
	}
	return true
}

// giveUp deals with a run that the kernel refused. If segmenting was the trouble,
// the datagrams go one by one.
func (w *writer) giveUp(fd uintptr, errno syscall.Errno) {
	r := w.runs[w.sent]
	if r.end-r.start > r.size && (errno == unix.EIO || errno == unix.EINVAL || errno == unix.EMSGSIZE) {
		if errno == unix.EIO { // the device cannot, and never will
			w.segment.Store(false)
		}
		for at := r.start; at < r.end; at += r.size {
			w.address(w.sent, &run{r.peer, r.local, at, at + r.size, r.size})
			_, errno = sendmmsg(fd, w.headers[w.sent:w.sent+1])
		}
	}
	if errno != 0 {
		w.err = os.NewSyscallError("sendmmsg", errno)
	}
}

func sendmmsg(fd uintptr, headers []mmsghdr) (int, syscall.Errno) {
	n, _, errno := unix.RawSyscall6(unix.SYS_SENDMMSG, fd,
		uintptr(unsafe.Pointer(&headers[0])), uintptr(len(headers)), unix.MSG_DONTWAIT, 0, 0)
	return int(n), errno
}
