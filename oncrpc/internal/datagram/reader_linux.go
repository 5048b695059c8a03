//go:build !portable

package datagram

import (
	"net/netip"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A reader begins with few buffers, since most clients never need more.
const firstBuffers = 2

type reader struct {
	*socket
	headers   [batchSize]mmsghdr
	envelopes [batchSize]envelope
	messages  [batchSize]Message
	buffers   int // how many of the above have one
	filled    int
	err       error

	// Bound once, since a method value allocates.
	check   func(fd uintptr) bool
	control func(fd uintptr)
}

func (s *socket) NewReader() Reader {
	r := &reader{socket: s}
	r.check = r.receive
	r.control = func(fd uintptr) { r.receive(fd) }
	r.grow(firstBuffers)
	return r
}

// grow adds buffers. Their pages cost memory only once a datagram reaches them.
func (r *reader) grow(buffers int) {
	buf := make([]byte, (buffers-r.buffers)*bufferSize)
	for r.buffers < buffers {
		e := &r.envelopes[r.buffers]
		e.iov = unix.Iovec{Base: &buf[0], Len: bufferSize}
		r.headers[r.buffers].Msghdr = e.header()
		r.rearm(r.buffers)
		r.buffers++
		buf = buf[bufferSize:]
	}
}

// rearm restores the lengths that the kernel overwrites.
func (r *reader) rearm(i int) {
	r.headers[i].Namelen = unix.SizeofSockaddrInet6
	r.headers[i].SetControllen(len(r.envelopes[i].control))
}

func (r *reader) Try() bool {
	if err := r.raw.Control(r.control); err != nil {
		r.filled = 0
		r.err = err
	}
	return r.filled > 0 || r.err != nil
}

func (r *reader) Wait() {
	if err := r.raw.Read(r.check); err != nil {
		r.filled = 0
		r.err = err
	}
}

func (r *reader) Batch() ([]Message, error) { return r.messages[:r.filled], r.err }

func (r *reader) receive(fd uintptr) bool {
	if r.filled == r.buffers && r.buffers < batchSize {
		r.grow(2 * r.buffers)
	}
	// The call cannot block, so the scheduler need not hear of it.
	n, _, errno := unix.RawSyscall6(unix.SYS_RECVMMSG, fd,
		uintptr(unsafe.Pointer(&r.headers)), uintptr(r.buffers), unix.MSG_DONTWAIT, 0, 0)
	r.filled = 0
	r.err = nil
	if errno != 0 {
		if errno != unix.EAGAIN && errno != unix.EINTR {
			r.err = os.NewSyscallError("recvmmsg", errno)
		}
		return errno != unix.EAGAIN
	}
	r.filled = int(n)
	for i := range r.filled {
		h, e, m := &r.headers[i], &r.envelopes[i], &r.messages[i]
		m.Data = unsafe.Slice(e.iov.Base, h.length)
		m.Peer = e.name.get()
		m.Local = r.local
		if r.wildcard {
			m.Local = netip.AddrPortFrom(calledAddress(e.control[:h.Controllen], r.local.Addr()), r.local.Port())
		}
		r.rearm(i)
	}
	return true
}

// calledAddress finds the local address in packet info. IPv4's is preferred,
// because for a broadcast it names the interface's own address.
func calledAddress(control []byte, called netip.Addr) netip.Addr {
	for len(control) >= unix.SizeofCmsghdr {
		h, body, rest, err := unix.ParseOneSocketControlMessage(control)
		control = rest
		switch {
		case err != nil:
		case h.Level == unix.SOL_IP && h.Type == unix.IP_PKTINFO && len(body) >= unix.SizeofInet4Pktinfo:
			if own := netip.AddrFrom4([4]byte(body[4:])); !own.IsUnspecified() {
				return own
			}
			return netip.AddrFrom4([4]byte(body[8:])) // it arrived before we asked for packet info
		case h.Level == unix.SOL_IPV6 && h.Type == unix.IPV6_PKTINFO && len(body) >= unix.SizeofInet6Pktinfo:
			called = netip.AddrFrom16([16]byte(body)).Unmap()
		}
	}
	return called
}
