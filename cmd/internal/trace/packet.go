package trace

import (
	"encoding/binary"
	"hash/maphash"
	"math"
	"net/netip"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
)

// A route is one direction of a conversation.
type route struct {
	from, to netip.AddrPort
	tcp      bool
}

func (r route) reverse() route { return route{r.to, r.from, r.tcp} }

// A sighting is where in the capture something was seen.
type sighting struct {
	order   int64  // among the frames of all files
	at      int64  // Unix nanoseconds
	frame   uint32 // in its file, counted from 1 as Wireshark does
	file    uint16
	comment comment
}

// A packet is a UDP datagram or a TCP segment.
type packet struct {
	route
	sighting
	header  *layers.TCP // nil on UDP
	payload []byte
	missing int // bytes after payload that a snap length cut off
}

// firstLayer returns the outermost layer of f, or false for an unknown link type.
func firstLayer(f *frame) (gopacket.LayerType, bool) {
	switch f.link {
	case layers.LinkTypeEthernet:
		return layers.LayerTypeEthernet, true
	case layers.LinkTypeLinuxSLL:
		clampAddressLength(f.data, 5)
		return layers.LayerTypeLinuxSLL, true
	case layers.LinkTypeLinuxSLL2:
		clampAddressLength(f.data, 11)
		return layers.LayerTypeLinuxSLL2, true
	case layers.LinkTypeNull, layers.LinkTypeLoop:
		return layers.LayerTypeLoopback, true
	case layers.LinkTypeRaw, layers.LinkTypeIPv4, layers.LinkTypeIPv6, 12, 14: // the last two are raw IP in old files
		if len(f.data) > 0 && f.data[0]>>4 == 6 {
			return layers.LayerTypeIPv6, true
		}
		return layers.LayerTypeIPv4, true
	}
	return 0, false
}

// A cooked header has space for 8 bytes of address. It may state a longer one,
// as on InfiniBand, and gopacket would then refuse the frame.
func clampAddressLength(header []byte, at int) {
	if at < len(header) {
		header[at] = min(header[at], 8)
	}
}

// oldQinQ is the outer VLAN tag of switches that predate 802.1ad.
const oldQinQ = 0x9100

// A peeler takes the headers off frames, without allocating.
type peeler struct {
	layers    gopacket.DecodingLayerContainer
	ethernet  layers.Ethernet
	cooked2   layers.LinuxSLL2
	ip4       layers.IPv4
	ip6       layers.IPv6
	fragment6 layers.IPv6Fragment
	udp       layers.UDP
	tcp       layers.TCP
	fragments fragments
	echoes    echoes
}

func newPeeler() *peeler {
	d := &peeler{layers: gopacket.DecodingLayerSparse(nil)}
	d.echoes.seed = maphash.MakeSeed()
	for _, l := range []gopacket.DecodingLayer{
		&d.ethernet, new(layers.Dot1Q), new(layers.LinuxSLL), &d.cooked2, new(layers.Loopback),
		&d.ip4, &d.ip6, new(layers.IPv6ExtensionSkipper), &d.fragment6, &d.udp, &d.tcp,
	} {
		d.layers = d.layers.Put(l)
	}
	return d
}

// peel fills in p, whose sighting is set, and reports whether f holds UDP or TCP
// that was not seen before. It is a loop of its own, not a DecodingLayerParser,
// so that it can go on inside a datagram that fragments have completed.
func (d *peeler) peel(next gopacket.LayerType, f *frame, p *packet) bool {
	var ip ipPacket
	var linkHeader []byte
	echo := func() bool { return d.echoes.has(&ip, f, linkHeader, p.file) }
	fragmented := false // then each fragment was checked for an echo
	for data := f.data; ; {
		layer, ok := d.layers.Decoder(next)
		if !ok {
			return false
		}
		current, raw := next, data
		if current == layers.LayerTypeIPv4 && len(raw) > math.MaxUint16 && binary.BigEndian.Uint16(raw[2:]) == 0 {
			data = raw[:math.MaxUint16] // or gopacket's length would wrap
		}
		err := layer.DecodeFromBytes(data, gopacket.NilDecodeFeedback)
		if err != nil && !(current == layers.LayerTypeIPv6 && len(raw) > ipv6HeaderSize && d.ip6.Length == 0) {
			return false
		}
		next, data = layer.NextLayerType(), layer.LayerPayload()
		switch current {
		case layers.LayerTypeEthernet:
			if d.ethernet.EthernetType == oldQinQ {
				next = layers.LayerTypeDot1Q
			}
		case layers.LayerTypeLinuxSLL2: // gopacket looks no further on some devices, such as GRE tunnels
			next = d.cooked2.ProtocolType.LayerType()
		case layers.LayerTypeIPv4:
			linkHeader = before(f.data, raw)
			data, p.missing = d.payload4(raw, f)
			ip = ipPacket{raw[12:20], uint32(d.ip4.Id), d.ip4.FragOffset, d.ip4.Protocol, data}
			if next == gopacket.LayerTypeFragment {
				if echo() {
					return false
				}
				next = ip.protocol.LayerType()
				if ip.offset > 0 || p.missing == 0 { // a first fragment that is cut is all there will be
					data = d.fragments.add4(&d.ip4, p)
				}
				fragmented = true
			}
		case layers.LayerTypeIPv6:
			linkHeader = before(f.data, raw)
			data, p.missing = d.payload6(raw, f)
			ip = ipPacket{hosts: raw[8:40], payload: data}
		case layers.LayerTypeIPv6Fragment:
			fragment := &d.fragment6
			ip = ipPacket{ip.hosts, fragment.Identification, fragment.FragmentOffset, fragment.NextHeader, data}
			if echo() {
				return false
			}
			next = ip.protocol.LayerType()
			if ip.offset > 0 || p.missing == 0 {
				data = d.fragments.add6(&d.ip6, fragment, p)
			}
			fragmented = true
		case layers.LayerTypeUDP:
			p.route = ip.route(uint16(d.udp.SrcPort), uint16(d.udp.DstPort), false)
			p.header = nil
			p.payload = data
			ip.protocol = layers.IPProtocolUDP
			ip.payload = raw
			return fragmented || !echo()
		case layers.LayerTypeTCP:
			p.route = ip.route(uint16(d.tcp.SrcPort), uint16(d.tcp.DstPort), true)
			p.header = &d.tcp
			p.payload = data
			ip.protocol = layers.IPProtocolTCP
			ip.payload = raw
			// Sequence numbers deal with echoes, but a SYN that came late would open a connection.
			return fragmented || !d.tcp.SYN || !echo()
		}
	}
}

const ipv6HeaderSize = 40

// payload4 and payload6 return what follows the IP header that was just decoded, and
// how much of it is cut off. A length of 0 is left by segmentation offload, and
// stands for the rest of the frame, which may be over 64 KiB.
func (d *peeler) payload4(raw []byte, f *frame) (payload []byte, missing int) {
	ip := &d.ip4
	if binary.BigEndian.Uint16(raw[2:]) == 0 {
		return raw[len(ip.Contents):], f.missing
	}
	return ip.Payload, max(0, int(ip.Length)-len(ip.Contents)-len(ip.Payload))
}

func (d *peeler) payload6(raw []byte, f *frame) (payload []byte, missing int) {
	ip, options := &d.ip6, 0
	if ip.HopByHop != nil {
		options = ip.HopByHop.ActualLength
	}
	if ip.Length == 0 {
		return raw[ipv6HeaderSize+options:], f.missing
	}
	return ip.Payload, max(0, int(ip.Length)-options-len(ip.Payload))
}

// before returns the bytes of a frame that precede part, or nil if fragments have made part.
func before(frame, part []byte) []byte {
	at := cap(frame) - cap(part)
	if at < 0 || at >= len(frame) || &frame[at] != &part[0] {
		return nil
	}
	return frame[:at]
}

func (ip *ipPacket) route(from, to uint16, tcp bool) route {
	half := len(ip.hosts) / 2
	return route{addrPort(ip.hosts[:half], from), addrPort(ip.hosts[half:], to), tcp}
}

func addrPort(ip []byte, port uint16) netip.AddrPort {
	addr, _ := netip.AddrFromSlice(ip)
	return netip.AddrPortFrom(addr, port)
}
