package rpcbind

import (
	"encoding/binary"
	"math"
	"net"
	"net/netip"
	"slices"
	"strconv"
)

var (
	limitedBroadcast = netip.AddrFrom4([4]byte{255, 255, 255, 255})
	// rpcGroup is where IPv6, which has no broadcast, sends calls for every portmapper on a link.
	rpcGroup  = netip.MustParseAddr("ff02::202")
	linkLocal = netip.MustParsePrefix("fe80::/10")
)

// An attachment is one address of this machine, with its subnet and its interface.
type attachment struct {
	netip.Prefix
	net.Interface
}

// attachments lists the addresses of the interfaces that are up.
func attachments() []attachment {
	var all []attachment
	interfaces, _ := net.Interfaces() // a sandbox may hide them, and then there are none
	for _, ifi := range interfaces {
		addrs, _ := ifi.Addrs()
		for _, addr := range addrs {
			prefix, err := netip.ParsePrefix(addr.String())
			if err == nil && ifi.Flags&net.FlagUp != 0 {
				all = append(all, attachment{prefix, ifi})
			}
		}
	}
	return all
}

// attachmentOf finds an address of this machine. A zone narrows the search to one interface.
func attachmentOf(ip netip.Addr) (attachment, bool) {
	for _, a := range attachments() {
		if a.Addr() == ip.WithZone("") && slices.Contains([]string{"", a.Name, strconv.Itoa(a.Index)}, ip.Zone()) {
			return a, true
		}
	}
	return attachment{}, false
}

// broadcast returns the last address of an IPv4 subnet that is large enough to broadcast on it.
func (a attachment) broadcast() (netip.Addr, bool) {
	if !a.Addr().Is4() || a.Bits() > 30 {
		return netip.Addr{}, false
	}
	ip := a.Addr().As4()
	binary.BigEndian.PutUint32(ip[:], binary.BigEndian.Uint32(ip[:])|math.MaxUint32>>a.Bits())
	return netip.AddrFrom4(ip), true
}

// hearBroadcasts makes the calls that are sent to a whole subnet reach the portmapper
// whose UDP socket is own. It does what the system allows: on Windows, own hears
// broadcasts anyway, and the further sockets cannot be opened.
func (p *embedded) hearBroadcasts(own *net.UDPConn) {
	ip := own.LocalAddr().(*net.UDPAddr).AddrPort().Addr().Unmap()
	if ip == netip.IPv6Unspecified() {
		joinEverywhere(own)
	}
	a, ok := attachmentOf(ip)
	if !ok {
		return // a wildcard socket, which hears IPv4's broadcasts by itself
	}
	hear := func(conn *net.UDPConn, err error) {
		if err == nil {
			p.servePacket(&broadcastConn{conn, own, a.Prefix})
		}
	}
	if ip.Is6() {
		hear(listenGroup(a.Index))
		return
	}
	if subnet, ok := a.broadcast(); ok {
		hear(net.ListenUDP("udp4", net.UDPAddrFromAddrPort(netip.AddrPortFrom(subnet, wellKnownPort))))
	}
	if !ip.IsLoopback() {
		hear(net.ListenUDP("udp4", net.UDPAddrFromAddrPort(netip.AddrPortFrom(limitedBroadcast, wellKnownPort))))
	}
}

// A broadcastConn reads from a socket that is bound to a broadcast or multicast
// address, and answers from the portmapper's own address.
type broadcastConn struct {
	net.PacketConn
	own    *net.UDPConn
	subnet netip.Prefix
}

// ReadFrom skips senders outside the subnet. They are on another interface, where the
// service was not asked to listen, or else forged, to aim a subnet's replies at a victim.
func (c *broadcastConn) ReadFrom(b []byte) (int, net.Addr, error) {
	for {
		n, from, err := c.PacketConn.ReadFrom(b)
		if err != nil {
			return n, from, err
		}
		sender := from.(*net.UDPAddr).AddrPort().Addr().Unmap().WithZone("")
		if c.subnet.Contains(sender) || linkLocal.Contains(sender) {
			return n, from, nil
		}
	}
}

func (c *broadcastConn) WriteTo(b []byte, to net.Addr) (int, error) { return c.own.WriteTo(b, to) }

func (c *broadcastConn) LocalAddr() net.Addr { return c.own.LocalAddr() }

// sourceFor returns the address that this machine sends from to reach peer. It sends nothing.
func sourceFor(peer netip.AddrPort) netip.Addr {
	conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(peer))
	if err != nil {
		return netip.Addr{}
	}
	defer conn.Close()
	return conn.LocalAddr().(*net.UDPAddr).AddrPort().Addr().Unmap()
}
