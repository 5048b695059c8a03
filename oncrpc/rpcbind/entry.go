// Package rpcbind finds and advertises RPC programs through a portmapper, in
// versions 2 to 4 of the protocol of RFC 1833.
//
// A client calls [Lookup] to learn where a program listens, or [Discover] to find its
// servers by broadcast. A server calls [Register], which uses the system's rpcbind or,
// when there is none, runs a portmapper inside the process. A [Client] makes individual
// calls to one portmapper.
package rpcbind

import (
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"github.com/hapax-rpc/hapax/oncrpc/rpcbind/internal/prot"
)

const (
	wellKnownPort = 111
	socketPath    = "/run/rpcbind.sock"
	netidLocal    = "local"
)

// An Entry says where one version of a program listens on one transport.
type Entry struct {
	Program uint32
	Version uint32
	// NetID names the transport: "tcp" and "udp" for IPv4, "tcp6" and "udp6",
	// or "local" for a unix socket.
	NetID string
	// Address is a universal address (RFC 5665), such as "127.0.0.1.28.243"
	// for port 7411, or the path of a unix socket.
	Address string
	// Owner is who registered the entry, as the portmapper sees it: "superuser",
	// a uid or "unknown". Version 2 does not tell.
	Owner string
}

// UniversalAddress returns addr in the form of [Entry.Address]: the IP address,
// then the two bytes of the port in decimal. [Entry.AddrPort] is its inverse.
func UniversalAddress(addr netip.AddrPort) string {
	return fmt.Sprintf("%s.%d.%d", addr.Addr().Unmap().WithZone(""), addr.Port()>>8, addr.Port()&0xff)
}

// AddrPort parses the entry's address. It reports false unless the transport is
// TCP or UDP and the address is one of its family.
func (e Entry) AddrPort() (netip.AddrPort, bool) {
	transport, known := transports[e.NetID]
	addr, ok := parseUniversal(e.Address)
	if !known || !ok || addr.Addr().Is6() != transport.ipv6 {
		return netip.AddrPort{}, false
	}
	return addr, true
}

func parseUniversal(text string) (netip.AddrPort, bool) {
	var port uint16
	for _, shift := range []int{0, 8} {
		dot := strings.LastIndexByte(text, '.')
		octet, err := strconv.ParseUint(text[dot+1:], 10, 8)
		if dot < 0 || err != nil {
			return netip.AddrPort{}, false
		}
		port |= uint16(octet) << shift
		text = text[:dot]
	}
	ip, err := netip.ParseAddr(text)
	return netip.AddrPortFrom(ip, port), err == nil
}

// A transport is what a netid stands for (RFC 5665 section 5.1).
type transport struct {
	network string // as package net names it, without a family
	ipv6    bool
}

var transports = map[string]transport{
	"tcp": {"tcp", false}, "tcp6": {"tcp", true},
	"udp": {"udp", false}, "udp6": {"udp", true},
}

func netidOf(network string, ip netip.Addr) string {
	if ip.Unmap().Is6() {
		return network + "6"
	}
	return network
}

func entryOf(b prot.Binding) Entry {
	return Entry{b.ProgramNumber, b.VersionNumber, b.Netid, b.Address, b.Owner}
}

func (e Entry) binding() prot.Binding {
	return prot.Binding{ProgramNumber: e.Program, VersionNumber: e.Version, Netid: e.NetID, Address: e.Address, Owner: e.Owner}
}

var (
	protocolOfNetID = map[string]uint32{"tcp": prot.PROTOCOL_TCP, "udp": prot.PROTOCOL_UDP}
	netIDOfProtocol = map[uint32]string{prot.PROTOCOL_TCP: "tcp", prot.PROTOCOL_UDP: "udp"}
)

// entryOfMapping reports false for a protocol or a port that no entry can hold.
func entryOfMapping(m prot.Mapping) (Entry, bool) {
	e := Entry{Program: m.ProgramNumber, Version: m.VersionNumber, NetID: netIDOfProtocol[m.Protocol]}
	e.Address = UniversalAddress(netip.AddrPortFrom(netip.IPv4Unspecified(), uint16(m.Port)))
	return e, e.NetID != "" && m.Port <= 0xffff
}

// mapping reports false for an entry that version 2 cannot express.
func (e Entry) mapping() (prot.Mapping, bool) {
	addr, _ := e.AddrPort()
	m := prot.Mapping{ProgramNumber: e.Program, VersionNumber: e.Version, Protocol: protocolOfNetID[e.NetID], Port: uint32(addr.Port())}
	return m, m.Protocol != 0
}
