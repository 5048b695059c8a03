//go:build !portable

package datagram

import (
	"cmp"
	"encoding/binary"
	"net"
	"net/netip"
	"strconv"
	"sync/atomic"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// batchSize is also the most segments that the kernel cuts from one message.
const batchSize = 64

type socket struct {
	raw      syscall.RawConn
	local    netip.AddrPort
	ipv6     bool // the socket's family; it may carry IPv4 too
	wildcard bool
	segment  atomic.Bool
}

func newUDP(conn *net.UDPConn, segment bool) (Socket, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	s := &socket{raw: raw, local: AddrPort(conn.LocalAddr())}
	s.wildcard = s.local.Addr().IsUnspecified()
	var failed error
	err = raw.Control(func(fd uintptr) { failed = s.configure(int(fd), segment) })
	return s, cmp.Or(err, failed)
}

func (s *socket) configure(fd int, segment bool) error {
	// A kernel before 4.18 would ignore the request, and send one long datagram.
	_, unsupported := unix.GetsockoptInt(fd, unix.SOL_UDP, unix.UDP_SEGMENT)
	s.segment.Store(segment && unsupported == nil)

	family, err := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_DOMAIN)
	s.ipv6 = family == unix.AF_INET6
	if err != nil || !s.wildcard {
		return err
	}
	if s.ipv6 {
		err = unix.SetsockoptInt(fd, unix.SOL_IPV6, unix.IPV6_RECVPKTINFO, 1)
	}
	return cmp.Or(err, unix.SetsockoptInt(fd, unix.SOL_IP, unix.IP_PKTINFO, 1))
}

func (s *socket) Batched() bool { return true }

// mmsghdr is the kernel's struct mmsghdr.
type mmsghdr struct {
	unix.Msghdr
	length uint32
}

// An envelope is what an mmsghdr points to.
type envelope struct {
	iov     unix.Iovec
	name    sockaddr
	control [80]byte // both kinds of packet info, or one and a segment size
}

func (e *envelope) header() unix.Msghdr {
	return unix.Msghdr{Name: &e.name[0], Iov: &e.iov, Iovlen: 1, Control: &e.control[0]}
}

// sockaddr is a struct sockaddr_in or sockaddr_in6. Its size keeps what follows it aligned.
type sockaddr [32]byte

func (a *sockaddr) get() netip.AddrPort {
	port := binary.BigEndian.Uint16(a[2:])
	if binary.NativeEndian.Uint16(a[:]) == unix.AF_INET {
		return netip.AddrPortFrom(netip.AddrFrom4([4]byte(a[4:])), port)
	}
	ip := netip.AddrFrom16([16]byte(a[8:])).Unmap()
	if scope := binary.NativeEndian.Uint32(a[24:]); scope != 0 {
		ip = ip.WithZone(strconv.FormatUint(uint64(scope), 10))
	}
	return netip.AddrPortFrom(ip, port)
}

// set stores an address that came from get, and returns its length.
func (a *sockaddr) set(to netip.AddrPort, ipv6 bool) uint32 {
	*a = sockaddr{}
	binary.BigEndian.PutUint16(a[2:], to.Port())
	if !ipv6 {
		binary.NativeEndian.PutUint16(a[:], unix.AF_INET)
		*(*[4]byte)(a[4:]) = to.Addr().As4()
		return unix.SizeofSockaddrInet4
	}
	binary.NativeEndian.PutUint16(a[:], unix.AF_INET6)
	*(*[16]byte)(a[8:]) = to.Addr().As16()
	if zone := to.Addr().Zone(); zone != "" {
		scope, _ := strconv.ParseUint(zone, 10, 32)
		binary.NativeEndian.PutUint32(a[24:], uint32(scope))
	}
	return unix.SizeofSockaddrInet6
}

// appendControl adds a control message to h, and returns its body.
func appendControl[T any](h *unix.Msghdr, level, kind int32) *T {
	size := int(unsafe.Sizeof(*new(T)))
	header := (*unix.Cmsghdr)(unsafe.Add(unsafe.Pointer(h.Control), h.Controllen))
	header.Level = level
	header.Type = kind
	header.SetLen(unix.CmsgLen(size))
	h.SetControllen(int(h.Controllen) + unix.CmsgSpace(size))
	return (*T)(unsafe.Add(unsafe.Pointer(header), unix.CmsgLen(0)))
}
