package trace

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"encoding/json"
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/gopacket/gopacket/pcapgo"

	"github.com/hapax-rpc/hapax/cmd/internal/idl"
	"github.com/hapax-rpc/hapax/internal/testenv"
)

// The numbers are tshark 4.0's.
func TestPublicCaptures(t *testing.T) {
	for name, calls := range map[string]int{
		"suricata-nfsv2-udp": 78, "suricata-nfsv3-udp": 64, "suricata-nfsv4-tcp": 33, "suricata-readdirplus": 1,
		"zeek-mount-base": 41, "zeek-nfs-write": 56, "dittofs-krb5": 10,
	} {
		t.Run(name, func(t *testing.T) {
			file, err := os.ReadFile(testenv.Shared(t, "captures/"+name+".pcap"))
			if err != nil {
				t.Fatal(err)
			}
			expect(t, read(t, file, Options{}), counts{calls: calls, replies: calls}, "")
		})
	}
}

func TestLinkTypes(t *testing.T) {
	macs := strings.Repeat("\x02", 12)
	for name, c := range map[string]struct {
		link   layers.LinkType
		v4, v6 string // the headers; "-" where there is none for the family
	}{
		"Ethernet":  {layers.LinkTypeEthernet, macs + "\x08\x00", macs + "\x86\xdd"},
		"VLAN":      {layers.LinkTypeEthernet, macs + "\x81\x00\x00\x07\x08\x00", macs + "\x88\xa8\x00\x07\x81\x00\x00\x08\x86\xdd"},
		"cooked 1":  {layers.LinkTypeLinuxSLL, "\x00\x00\x00\x01\x00\x06" + macs[:8] + "\x08\x00", "\x00\x00\x00\x20\x00\x14" + macs[:8] + "\x86\xdd"},
		"cooked 2":  {layers.LinkTypeLinuxSLL2, "\x08\x00\x00\x00\x00\x00\x00\x01\x00\x01\x00\x06" + macs[:8], "\x86\xdd\x00\x00\x00\x00\x00\x01\x00\x20\x00\x14" + macs[:8]},
		"null":      {layers.LinkTypeNull, "\x02\x00\x00\x00", "\x1e\x00\x00\x00"},
		"loop":      {layers.LinkTypeLoop, "\x00\x00\x00\x02", "\x00\x00\x00\x18"},
		"raw":       {layers.LinkTypeRaw, "", ""},
		"IPv4 only": {layers.LinkTypeIPv4, "", "-"},
		"IPv6 only": {layers.LinkTypeIPv6, "-", ""},
	} {
		t.Run(name, func(t *testing.T) {
			var v4, v6 scene
			v4.exchange(hostA, 1, "", "")
			v6.udp(hostA6, server6, callOf(1, ""))
			v6.udp(server6, hostA6, replyOf(1, ""))
			for s, header := range map[*scene]string{&v4: c.v4, &v6: c.v6} {
				if header != "-" {
					expect(t, read(t, s.pcapAs(c.link, []byte(header)), Options{}), counts{calls: 1, replies: 1}, "")
				}
			}
		})
	}
}

func TestInterfacesOfSeveralLinkTypes(t *testing.T) {
	var s scene
	s.exchange(hostA, 1, "", "")
	var file bytes.Buffer
	w, _ := pcapgo.NewNgWriter(&file, layers.LinkTypeIEEE802_11)
	w.AddInterface(pcapgo.NgInterface{LinkType: layers.LinkTypeRaw})
	w.AddInterface(pcapgo.NgInterface{LinkType: layers.LinkTypeLoop})
	for i, data := range [][]byte{[]byte("beacon"), s.packets[0], append(words(2), s.packets[1]...)} {
		w.WritePacket(gopacket.CaptureInfo{InterfaceIndex: i, Length: len(data), CaptureLength: len(data)}, data)
	}
	w.Flush()
	expect(t, read(t, file.Bytes(), Options{}), counts{calls: 1, replies: 1}, "skipped 1 frame of link type 105")
}

func TestIPv6ExtensionHeaders(t *testing.T) {
	const padding = "\x00\x01\x04\x00\x00\x00\x00"
	headers := gopacket.Payload("\x3c" + padding + "\x11" + padding) // hop by hop, then destination options
	s := scene{packets: [][]byte{serialize(ipHeader(hostA6, server6, layers.IPProtocolIPv6HopByHop), headers, udpHeader(hostA6, server6), gopacket.Payload(callOf(1, "")))}}
	expect(t, read(t, s.pcap(), Options{}), counts{calls: 1, unanswered: 1}, "")
}

func TestIPFragments(t *testing.T) {
	var s scene
	call := callOf(1, strings.Repeat("0123456789ab", 300))
	for _, r := range []route{{from: hostA, to: server}, {from: hostA6, to: server6}} {
		s.fragments(r.from, r.to, 1, call)
		s.packets = slices.Delete(s.packets, len(s.packets)-2, len(s.packets)-1)
		n := len(s.packets)
		s.fragments(r.from, r.to, 2, call)
		slices.Reverse(s.packets[n:])
		s.udp(r.from, r.to, call) // a copy only if the fragments gave the same bytes
	}
	expect(t, read(t, s.pcap(), Options{}), counts{calls: 6, retransmissions: 4, unanswered: 2}, "a fragment is missing from 2 IP datagrams")
}

func zipped(file []byte) []byte {
	var b bytes.Buffer
	w := gzip.NewWriter(&b)
	w.Write(file)
	w.Close()
	return b.Bytes()
}

func TestFormatsWholeAndCut(t *testing.T) {
	var s scene
	s.exchange(hostA, 1, "", "")
	for _, file := range [][]byte{s.pcap(), s.pcapng()} {
		expect(t, read(t, file, Options{}), counts{calls: 1, replies: 1}, "")
		expect(t, read(t, zipped(file), Options{}), counts{calls: 1, replies: 1}, "")
		for lost := 1; lost < len(s.packets[1])+16; lost++ {
			expect(t, read(t, file[:len(file)-lost], Options{}), counts{calls: 1, unanswered: 1}, "truncated")
		}
		z := zipped(file)
		expect(t, read(t, z[:len(z)-4], Options{}), counts{calls: 1, replies: 1}, "truncated")
	}
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) { clear(p); return len(p), nil }

func TestDamagedLengthIsNotBelieved(t *testing.T) {
	var s scene
	s.exchange(hostA, 1, "", "")
	block, _ := binary.Append(s.pcapng(), binary.LittleEndian, []uint32{6, 1<<30 + 32, 0, 0, 0, 1 << 30, 1 << 30})
	r, err := Read(io.MultiReader(bytes.NewReader(block), io.LimitReader(zeros{}, 4*maxBlock)), Options{})
	if err != nil {
		t.Fatal(err)
	}
	expect(t, r, counts{calls: 1, replies: 1}, "past frame 2: a block is larger than 16 MiB")
}

func TestRefusals(t *testing.T) {
	var s scene
	s.exchange(hostA, 1, "", "")
	for file, want := range map[string]string{
		"":                                   "empty",
		"x":                                  "not a pcap",
		"some notes\n":                       "not a pcap",
		string(zipped([]byte("some notes"))): "not a pcap",
		lz4Magic:                             "lz4cat",
		"\x1f\x8bno":                         "gzip",
		string(s.pcap()[:10]):                "header is cut short",
		string(s.pcapAs(105, nil)):           "link type 105 (802.11) is not supported",
		string(s.pcapAs(147, nil)):           "link type 147 is not supported",
	} {
		if _, err := Read(strings.NewReader(file), Options{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.20q: %v, want %q", file, err, want)
		}
	}
}

func FuzzRead(f *testing.F) {
	var s scene
	s.exchange(hostA, 1, string(words(1, 'k'<<24, 0)), string(words(1)))
	s.exchange(hostA, 1, string(words(1, 'k'<<24, 0)), string(words(2)))
	s.fragments(hostA6, server6, 1, callOf(2, strings.Repeat("data", 130)))
	f.Add(s.pcapng())
	s = scene{}
	c, srv := s.connect(hostA, server, 1)
	for xid := range uint32(3) {
		c.send(callOf(xid, "args"), callOf(xid+1, "args"))
		srv.send(replyOf(xid, "none"))
	}
	f.Add(s.pcap())
	s.packets, s.snap = slices.Delete(s.packets, 4, 5), 90
	f.Add(s.pcap())
	s = scene{}
	s.talk(remove4(1, 0, 1, 0), remove4(1, 0, 1, 0), removed4(1, 5, 0), remove4(2, 0, 1, 0), removed4(2, 5, 2))
	s.talk(inEnvelope(3, 4), outOfEnvelope(3, 0, 0), inEnvelope(4, 4), outOfEnvelope(4, 0, 1))
	s.talkBetween(hostB, server, inEnvelope(4, 4), nfs3(5, nfsMkdir), nfs3(5, nfsMkdir), resultOf(5, nfsExist))
	f.Add(s.pcapng())
	f.Add(testdata(f, "kerberos.pcapng"))

	spec, err := idl.Parse("t.x", []byte("program P { version V { int F(string, int) = 3; } = 1; } = 0x20001234;"), idl.Options{})
	if err != nil {
		f.Fatal(err)
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		r, err := Read(bytes.NewReader(file), Options{Spec: spec, Window: 4, Each: func(l *Line) { _ = l.String() }})
		if err != nil {
			return
		}
		distinct := r.Calls - r.Retransmissions
		if r.Unanswered < 0 || r.Unanswered+r.Differing > distinct || distinct-r.Unanswered > r.Replies-r.Orphans {
			t.Errorf("impossible counts: %+v", countsOf(r))
		}
		if sum(r.Causes) != r.Retransmissions+r.Reissues {
			t.Errorf("%d retransmissions and %d reissues have the causes %v", r.Retransmissions, r.Reissues, r.Causes)
		}
		if _, err := json.Marshal(r); err != nil || r.WriteText(io.Discard, true) != nil || r.WriteText(io.Discard, false) != nil {
			t.Errorf("the report cannot be written: %v", err)
		}
	})
}

func TestLinksThatGopacketStopsAt(t *testing.T) {
	var s scene
	s.exchange(hostA, 1, "", "")
	oldVLAN, greTunnel := words(0, 0, 0, 0x9100_0005, 0x8100_0006, 0x0800_0000)[:22], words(0x0800_0000, 1, 778<<16, 0, 0)
	expect(t, read(t, s.pcapAs(layers.LinkTypeEthernet, oldVLAN), Options{}), counts{calls: 1, replies: 1}, "")
	expect(t, read(t, s.pcapAs(layers.LinkTypeLinuxSLL2, greTunnel), Options{}), counts{calls: 1, replies: 1}, "")
}
