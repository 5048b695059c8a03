package trace

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"io"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/gopacket/gopacket/pcapgo"

	"github.com/hapax-rpc/hapax/internal/wire"
	"github.com/hapax-rpc/hapax/xdr"
)

var (
	hostA, hostAPort2 = netip.MustParseAddrPort("192.0.2.1:800"), netip.MustParseAddrPort("192.0.2.1:801")
	hostB             = netip.MustParseAddrPort("192.0.2.2:800")
	server            = netip.MustParseAddrPort("192.0.2.9:2049")
	hostA6            = netip.MustParseAddrPort("[2001:db8::1]:800")
	server6           = netip.MustParseAddrPort("[2001:db8::9]:2049")
)

const testProgram = 0x20001234

func encode(v xdr.Marshaler) []byte {
	b, _ := xdr.Append(nil, v)
	return b
}

func callOf(xid uint32, args string) []byte {
	return encode(&wire.Call{XID: xid, Program: testProgram, Version: 1, Procedure: 3, Args: []byte(args)})
}

func replyOf(xid uint32, results string) []byte {
	return encode(&wire.Reply{XID: xid, Results: []byte(results)})
}

func record(messages ...[]byte) (b []byte) {
	for _, m := range messages {
		b = wire.AppendRecord(b, m)
	}
	return b
}

func words(values ...uint32) []byte {
	b, _ := binary.Append(nil, binary.BigEndian, values)
	return b
}

func serialize(parts ...gopacket.SerializableLayer) []byte {
	buffer := gopacket.NewSerializeBuffer()
	if err := gopacket.SerializeLayers(buffer, gopacket.SerializeOptions{FixLengths: true}, parts...); err != nil {
		panic(err)
	}
	return buffer.Bytes()
}

func ipHeader(from, to netip.AddrPort, protocol layers.IPProtocol) gopacket.SerializableLayer {
	src, dst := from.Addr().AsSlice(), to.Addr().AsSlice()
	if from.Addr().Is4() {
		return &layers.IPv4{Version: 4, TTL: 64, Protocol: protocol, SrcIP: src, DstIP: dst}
	}
	return &layers.IPv6{Version: 6, HopLimit: 64, NextHeader: protocol, SrcIP: src, DstIP: dst}
}

func udpHeader(from, to netip.AddrPort) *layers.UDP {
	return &layers.UDP{SrcPort: layers.UDPPort(from.Port()), DstPort: layers.UDPPort(to.Port())}
}

// A scene is a capture in the making: IP packets, a millisecond apart.
type scene struct {
	packets [][]byte
	snap    int
	pauses  map[int]time.Duration // before a packet, in place of the millisecond
}

func (s *scene) pause(d time.Duration) {
	if s.pauses == nil {
		s.pauses = map[int]time.Duration{}
	}
	s.pauses[len(s.packets)] = d
}

func (s *scene) udp(from, to netip.AddrPort, payload []byte) {
	s.packets = append(s.packets, serialize(ipHeader(from, to, layers.IPProtocolUDP), udpHeader(from, to), gopacket.Payload(payload)))
}

func (s *scene) exchange(client netip.AddrPort, xid uint32, args, results string) {
	s.udp(client, server, callOf(xid, args))
	s.udp(server, client, replyOf(xid, results))
}

// fragments sends a datagram in pieces of 512 bytes.
func (s *scene) fragments(from, to netip.AddrPort, id uint16, payload []byte) {
	datagram := serialize(udpHeader(from, to), gopacket.Payload(payload))
	for at := 0; at < len(datagram); at += 512 {
		piece, more := gopacket.Payload(datagram[at:min(at+512, len(datagram))]), at+512 < len(datagram)
		if ip, ok := ipHeader(from, to, layers.IPProtocolUDP).(*layers.IPv4); ok {
			ip.Id, ip.FragOffset = id, uint16(at/8)
			if more {
				ip.Flags = layers.IPv4MoreFragments
			}
			s.packets = append(s.packets, serialize(ip, piece))
			continue
		}
		header := &layers.IPv6Fragment{NextHeader: layers.IPProtocolUDP, Identification: uint32(id), FragmentOffset: uint16(at / 8), MoreFragments: more}
		s.packets = append(s.packets, serialize(ipHeader(from, to, layers.IPProtocolIPv6Fragment), header, piece))
	}
}

// unseen runs f, and leaves its packets out of the capture.
func (s *scene) unseen(f func()) {
	n := len(s.packets)
	f()
	s.packets = s.packets[:n]
}

// An end is one end of a TCP connection.
type end struct {
	scene *scene
	addr  netip.AddrPort
	peer  *end
	seq   uint32
}

func (s *scene) connect(from, to netip.AddrPort, seq uint32) (caller, called *end) {
	caller = &end{scene: s, addr: from, seq: seq}
	called = &end{scene: s, addr: to, seq: seq * 31, peer: caller}
	caller.peer = called
	caller.segment(layers.TCP{SYN: true}, nil)
	called.segment(layers.TCP{SYN: true, ACK: true}, nil)
	return caller, called
}

func (e *end) segment(h layers.TCP, payload []byte) {
	h.SrcPort, h.DstPort = layers.TCPPort(e.addr.Port()), layers.TCPPort(e.peer.addr.Port())
	h.Seq, h.Ack, h.Window = e.seq, e.peer.seq, 65535
	e.scene.packets = append(e.scene.packets, serialize(ipHeader(e.addr, e.peer.addr, layers.IPProtocolTCP), &h, gopacket.Payload(payload)))
	e.seq += uint32(len(payload))
	if h.SYN || h.FIN {
		e.seq++
	}
}

func (e *end) write(data []byte) {
	for ; len(data) > 0; data = data[min(1448, len(data)):] {
		e.segment(layers.TCP{ACK: true}, data[:min(1448, len(data))])
	}
}

func (e *end) send(messages ...[]byte) { e.write(record(messages...)) }

// writeFrames writes each packet behind header, numbering the frames from first.
func (s *scene) writeFrames(w interface {
	WritePacket(gopacket.CaptureInfo, []byte) error
}, first int, header []byte) {
	at := time.Unix(1e9, int64(first-1)*1e6)
	for i, p := range s.packets {
		at = at.Add(cmp.Or(s.pauses[i], time.Millisecond))
		p = append(bytes.Clone(header), p...)
		info := gopacket.CaptureInfo{Timestamp: at, Length: len(p)}
		if s.snap > 0 {
			p = p[:min(s.snap, len(p))]
		}
		info.CaptureLength = len(p)
		w.WritePacket(info, p)
	}
}

func newPcap(out io.Writer, link layers.LinkType) *pcapgo.Writer {
	w := pcapgo.NewWriter(out)
	w.WriteFileHeader(262144, link)
	return w
}

func (s *scene) pcapAs(link layers.LinkType, header []byte) []byte {
	var b bytes.Buffer
	s.writeFrames(newPcap(&b, link), 0, header)
	return b.Bytes()
}

func (s *scene) pcap() []byte { return s.pcapAs(layers.LinkTypeRaw, nil) }

func (s *scene) pcapng() []byte {
	var b bytes.Buffer
	w, _ := pcapgo.NewNgWriter(&b, layers.LinkTypeRaw)
	s.writeFrames(w, 0, nil)
	w.Flush()
	return b.Bytes()
}

type counts struct{ calls, replies, retransmissions, differing, unanswered, orphans, gaps, possible int }

func countsOf(r *Report) counts {
	return counts{r.Calls, r.Replies, r.Retransmissions, r.Differing, r.Unanswered, r.Orphans, r.Gaps, len(r.Possible)}
}

func read(t testing.TB, file []byte, options Options) *Report {
	t.Helper()
	report, err := Read(bytes.NewReader(file), options)
	if err != nil {
		t.Fatal(err)
	}
	return report
}

// expect checks the counts, and that the warnings hold warning, or that there are none.
func expect(t testing.TB, r *Report, want counts, warning string) {
	t.Helper()
	if got := countsOf(r); got != want {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
	if all := strings.Join(r.Warnings, "\n"); !strings.Contains(all, warning) || warning == "" && all != "" {
		t.Errorf("warnings %q, want %q", all, warning)
	}
}
