package trace

import (
	"net"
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
	frame   int   // counted from 1, as Wireshark does
	at      int64 // Unix nanoseconds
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

// A cooked header has room for 8 bytes of address. It may state a longer one,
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
}

func newPeeler() *peeler {
	d := &peeler{layers: gopacket.DecodingLayerSparse(nil)}
	for _, l := range []gopacket.DecodingLayer{
		&d.ethernet, new(layers.Dot1Q), new(layers.LinuxSLL), &d.cooked2, new(layers.Loopback),
		&d.ip4, &d.ip6, new(layers.IPv6ExtensionSkipper), &d.fragment6, &d.udp, &d.tcp,
	} {
		d.layers = d.layers.Put(l)
	}
	return d
}

// peel fills in p, whose sighting is set, and reports whether data holds UDP
// or TCP. It is a loop of its own, not a DecodingLayerParser, so that it can
// go on inside a datagram that fragments have completed.
func (d *peeler) peel(next gopacket.LayerType, data []byte, p *packet) bool {
	var src, dst net.IP
	for {
		layer, ok := d.layers.Decoder(next)
		if !ok || layer.DecodeFromBytes(data, gopacket.NilDecodeFeedback) != nil {
			return false
		}
		current := next
		next, data = layer.NextLayerType(), layer.LayerPayload()
		switch current {
		case layers.LayerTypeEthernet:
			if d.ethernet.EthernetType == oldQinQ {
				next = layers.LayerTypeDot1Q
			}
		case layers.LayerTypeLinuxSLL2: // gopacket looks no further on some devices, such as GRE tunnels
			next = d.cooked2.ProtocolType.LayerType()
		case layers.LayerTypeIPv4:
			ip := &d.ip4
			src, dst = ip.SrcIP, ip.DstIP
			p.missing = max(0, int(ip.Length)-len(ip.Contents)-len(data))
			if next == gopacket.LayerTypeFragment {
				next = ip.Protocol.LayerType()
				if ip.FragOffset > 0 || p.missing == 0 { // a first fragment that is cut is all there will be
					data = d.fragments.add4(ip, p)
				}
			}
		case layers.LayerTypeIPv6:
			ip := &d.ip6
			src, dst = ip.SrcIP, ip.DstIP
			present := len(data)
			if ip.HopByHop != nil {
				present += ip.HopByHop.ActualLength
			}
			p.missing = max(0, int(ip.Length)-present)
		case layers.LayerTypeIPv6Fragment:
			next = d.fragment6.NextHeader.LayerType()
			if d.fragment6.FragmentOffset > 0 || p.missing == 0 {
				data = d.fragments.add6(&d.ip6, &d.fragment6, p)
			}
		case layers.LayerTypeUDP:
			p.route = route{addrPort(src, uint16(d.udp.SrcPort)), addrPort(dst, uint16(d.udp.DstPort)), false}
			p.header, p.payload = nil, data
			return true
		case layers.LayerTypeTCP:
			p.route = route{addrPort(src, uint16(d.tcp.SrcPort)), addrPort(dst, uint16(d.tcp.DstPort)), true}
			p.header, p.payload = &d.tcp, data
			return true
		}
	}
}

func addrPort(ip net.IP, port uint16) netip.AddrPort {
	addr, _ := netip.AddrFromSlice(ip)
	return netip.AddrPortFrom(addr, port)
}
