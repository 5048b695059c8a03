package capture

import (
	"cmp"
	"encoding/binary"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"github.com/hapax-rpc/hapax/internal/wire"
	"github.com/hapax-rpc/hapax/oncrpc"
)

const (
	maxSegment       = 65000
	handshakePackets = 3
	farewellPackets  = 3
)

// The two sides of a conversation, as indexes.
const (
	client = iota
	server
)

type endpoints [2]netip.AddrPort

// endpointsOf returns addresses of one family that can stand in a packet.
func endpointsOf(p oncrpc.Peer) endpoints {
	from, to := p.Addr.Addr().Unmap(), p.Local.Addr().Unmap()
	port := p.Addr.Port()
	if !from.IsValid() { // a unix socket: only its number tells it from the others
		from, port = netip.IPv4Unspecified(), uint16(1024+p.Conn%60000)
	}
	if to.BitLen() != from.BitLen() {
		to, _ = netip.AddrFromSlice(make([]byte, from.BitLen()/8))
	}
	return endpoints{netip.AddrPortFrom(from, port), netip.AddrPortFrom(to, p.Local.Port())}
}

type networkLayer interface {
	gopacket.NetworkLayer
	gopacket.SerializableLayer
}

func (e endpoints) ipHeader(from int, protocol layers.IPProtocol) networkLayer {
	src, dst := e[from].Addr().AsSlice(), e[1-from].Addr().AsSlice()
	if e[from].Addr().Is4() {
		return &layers.IPv4{Version: 4, TTL: 64, Flags: layers.IPv4DontFragment, Protocol: protocol, SrcIP: src, DstIP: dst}
	}
	return &layers.IPv6{Version: 6, HopLimit: 64, NextHeader: protocol, SrcIP: src, DstIP: dst}
}

// A conn is a made-up TCP connection. Sequence numbers are given out as
// packets are written, so a message that is left out leaves no hole.
type conn struct {
	id   uint64
	ends endpoints
	next [2]uint32
}

func (f *file) add(e *event) {
	ends := endpointsOf(e.peer)
	if e.message == nil {
		if c := f.conns[ends]; c != nil && c.id == e.peer.Conn {
			f.close(c, e.at)
		}
		return
	}
	from := client
	if e.reply {
		from = server
	}
	if e.peer.Transport == oncrpc.UDP {
		f.addDatagram(ends, from, e)
	} else {
		f.addRecord(f.open(ends, e), from, e)
	}
	f.batched++
}

func (f *file) addDatagram(ends endpoints, from int, e *event) {
	ip := ends.ipHeader(from, layers.IPProtocolUDP)
	udp := &layers.UDP{SrcPort: layers.UDPPort(ends[from].Port()), DstPort: layers.UDPPort(ends[1-from].Port())}
	udp.SetNetworkLayerForChecksum(ip)
	f.addPacket(e.at, e.comment, ip, udp, gopacket.Payload(e.message))
}

// addRecord puts the comment on the last segment, where Wireshark shows the message.
func (f *file) addRecord(c *conn, from int, e *event) {
	record := wire.AppendRecord(nil, e.message)
	for ; len(record) > maxSegment; record = record[maxSegment:] {
		f.addSegment(c, from, e.at, layers.TCP{ACK: true}, record[:maxSegment], "")
		f.addSegment(c, 1-from, e.at, layers.TCP{ACK: true}, nil, "")
	}
	f.addSegment(c, from, e.at, layers.TCP{ACK: true, PSH: true}, record, e.comment)
}

func (f *file) addSegment(c *conn, from int, at time.Time, tcp layers.TCP, payload []byte, comment string) {
	ip := c.ends.ipHeader(from, layers.IPProtocolTCP)
	tcp.SrcPort = layers.TCPPort(c.ends[from].Port())
	tcp.DstPort = layers.TCPPort(c.ends[1-from].Port())
	tcp.Seq = c.next[from]
	tcp.Window = 0xffff
	if tcp.ACK {
		tcp.Ack = c.next[1-from]
	}
	tcp.SetNetworkLayerForChecksum(ip)
	f.addPacket(at, comment, ip, &tcp, gopacket.Payload(payload))
	c.next[from] += uint32(len(payload))
	if tcp.SYN || tcp.FIN {
		c.next[from]++
	}
}

// synOptions announce a window that no burst of calls can fill.
var synOptions = []layers.TCPOption{
	{OptionType: layers.TCPOptionKindMSS, OptionData: binary.BigEndian.AppendUint16(nil, maxSegment)},
	{OptionType: layers.TCPOptionKindNop},
	{OptionType: layers.TCPOptionKindWindowScale, OptionData: []byte{14}},
}

// open returns the connection of e, after a handshake if it is new.
func (f *file) open(ends endpoints, e *event) *conn {
	if c := f.conns[ends]; c != nil {
		if c.id == e.peer.Conn {
			return c
		}
		f.close(c, e.at)
	}
	// Readers tell connections between the same ports apart by their first sequence numbers.
	f.opened++
	first := f.opened * 0x9e3779b1
	c := &conn{id: e.peer.Conn, ends: ends, next: [2]uint32{first, ^first}}
	f.conns[ends] = c
	f.addSegment(c, client, e.at, layers.TCP{SYN: true, Options: synOptions}, nil, "")
	f.addSegment(c, server, e.at, layers.TCP{SYN: true, ACK: true, Options: synOptions}, nil, "")
	f.addSegment(c, client, e.at, layers.TCP{ACK: true}, nil, "")
	return c
}

func (f *file) close(c *conn, at time.Time) {
	f.addSegment(c, client, at, layers.TCP{FIN: true, ACK: true}, nil, "")
	f.addSegment(c, server, at, layers.TCP{FIN: true, ACK: true}, nil, "")
	f.addSegment(c, client, at, layers.TCP{ACK: true}, nil, "")
	delete(f.conns, c.ends)
}

func (f *file) closeAll() {
	for _, c := range slices.SortedFunc(maps.Values(f.conns), func(a, b *conn) int { return cmp.Compare(a.id, b.id) }) {
		f.close(c, f.lastAt)
	}
}
