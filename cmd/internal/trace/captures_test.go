package trace

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gopacket/gopacket/layers"
	"pgregory.net/rapid"

	"github.com/hapax-rpc/hapax/cmd/internal/idl"
	"github.com/hapax-rpc/hapax/cmd/internal/tshark"
	"github.com/hapax-rpc/hapax/internal/testenv"
)

func testdata(t testing.TB, name string) []byte {
	file, err := os.ReadFile(filepath.Join("testdata", name))
	testenv.Check(t, err)
	return file
}

func TestCapturesAsPeopleMakeThem(t *testing.T) {
	for name, want := range map[string]counts{
		"holes.pcap":         {calls: 2, replies: 2, gaps: 2},
		"seen-twice.pcap":    {calls: 3, replies: 3},
		"version-1.2.pcapng": {calls: 3, replies: 3, retransmissions: 1, differing: 1},
		"three-clients.pcap": {calls: 88, replies: 82, retransmissions: 16, differing: 5},
	} {
		t.Run(name, func(t *testing.T) { expect(t, read(t, testdata(t, name), Options{}), want, "") })
	}
}

// In kerberos.pcapng, a server without a cache runs an APPEND twice under krb5i, and another under krb5p.
func TestKerberos(t *testing.T) {
	spec, err := idl.Load([]string{filepath.Join(testenv.Root(t), "kvprog", "kv.x")}, idl.Options{})
	testenv.Check(t, err)
	r := read(t, testdata(t, "kerberos.pcapng"), Options{Spec: spec})
	expect(t, r, counts{calls: 8, replies: 8, retransmissions: 2, differing: 1}, "")
	signed, encrypted := r.Retried[0], r.Retried[1]
	if signed.Verdict != Harmful || string(signed.Arguments[0]) != `{"key":"log","value":"x"}` || encrypted.Verdict != Unreadable {
		t.Errorf("retried %+v and %+v", signed, encrypted)
	}
	if text := shortReport(r); !strings.Contains(text, "KV_NULL RPCSEC_GSS_INIT\n") || strings.Contains(text, "misfit") {
		t.Errorf("the report is:\n%s", text)
	}
}

// Whatever is lost of the rest, each message counts if its first segment was captured.
func TestAnyHoles(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		var s scene
		c, srv := s.connect(hostA, server, rapid.Uint32().Draw(rt, "seq"))
		lose := func(from int) {
			kept := slices.DeleteFunc(slices.Clone(s.packets[from+1:]), func([]byte) bool { return rapid.Bool().Draw(rt, "lost") })
			s.packets = append(s.packets[:from+1], kept...)
		}
		data := strings.Repeat(string(record(callOf(0x5eed0000, "decoy..."))), 100)
		for _, xid := range []uint32{1, 2, 2, 3} {
			n := len(s.packets)
			c.send(callOf(xid, data))
			lose(n)
			n = len(s.packets)
			srv.send(replyOf(xid, data))
			lose(n)
			n = len(s.packets)
			s.fragments(hostB, server, uint16(n), callOf(xid, data))
			lose(n)
			s.udp(server, hostB, replyOf(xid, ""))
		}
		srv.segment(layers.TCP{ACK: true, FIN: true}, nil)
		got := countsOf(read(t, s.pcap(), Options{}))
		got.gaps = 0
		if got != (counts{calls: 8, replies: 8, retransmissions: 2}) {
			rt.Fatalf("%+v", got)
		}
	})
}

func TestCopyWithAHoleOnANewConnection(t *testing.T) {
	var s scene
	call := callOf(1, strings.Repeat("data", 2000))
	c, srv := s.connect(hostA, server, 1)
	c.send(call)
	s.packets = slices.Delete(s.packets, 4, 5)
	srv.send(replyOf(1, ""))
	c, _ = s.connect(hostAPort2, server, 1)
	c.send(call)
	expect(t, read(t, s.pcap(), Options{}), counts{calls: 2, replies: 1, retransmissions: 1, gaps: 1}, "")
}

func TestEchoes(t *testing.T) {
	var s scene
	s.fragments(hostA, server, 7, callOf(1, strings.Repeat("data", 200)))
	s.fragments(hostA6, server6, 7, callOf(1, strings.Repeat("data", 200)))
	s.talkBetween(hostA6, server6, callOf(2, ""), callOf(2, "")) // a true copy, alike in every byte
	c, srv := s.connect(hostA, server, 1)
	c.send(callOf(3, ""))
	srv.segment(layers.TCP{RST: true}, nil)
	want := counts{calls: 5, retransmissions: 1, unanswered: 4}

	w := blockWriter{binary.LittleEndian}
	file := slices.Concat(w.section(0), w.iface(), w.iface())
	for iface := range uint32(2) { // the second interface lags, as dumpcap may write it
		for i, p := range s.packets {
			file = append(file, w.packet(iface, uint64(1000*i), p)...)
		}
	}
	expect(t, read(t, file, Options{}), want, "")
	_, r := lines(t, Options{}, File{"a", bytes.NewReader(s.pcap())}, File{"b", bytes.NewReader(s.pcapng())})
	expect(t, r, want, "")
}

// With no IP id, only time tells an echo from a retransmission.
func TestEchoesWithoutAnID(t *testing.T) {
	cooked := words(1, 6<<16, 0, 0x86dd)
	for _, c := range []struct {
		link   layers.LinkType
		header []byte
		after  time.Duration
		echoes int
	}{
		{layers.LinkTypeRaw, nil, echoWithoutID, 1},
		{layers.LinkTypeRaw, nil, 2 * echoWithoutID, 0},
		{layers.LinkTypeLinuxSLL, cooked, echoWithoutPlace, 1},
		{layers.LinkTypeLinuxSLL, cooked, 2 * echoWithoutPlace, 0},
	} {
		var first, second scene
		first.talkBetween(hostA6, server6, callOf(1, ""))
		second.pause(time.Millisecond + c.after)
		second.talkBetween(hostA6, server6, callOf(1, ""))
		second.packets[0][ipv6HeaderSize+6]++ // the checksum, which offload fills in late
		_, r := lines(t, Options{}, File{"a", bytes.NewReader(first.pcapAs(c.link, c.header))}, File{"b", bytes.NewReader(second.pcapAs(c.link, c.header))})
		if r.Echoes != c.echoes || r.Retransmissions != 1-c.echoes {
			t.Errorf("%v, after %v: %d echoes and %d retransmissions", c.link, c.after, r.Echoes, r.Retransmissions)
		}
	}
}

func TestDatagramThatLacksAFragmentCountsOnce(t *testing.T) {
	call := callOf(1, strings.Repeat("data", 200))
	var late scene
	late.fragments(hostA, server, 7, call)
	late.udp(server, hostA, replyOf(1, ""))
	late.packets[1], late.packets[2] = late.packets[2], late.packets[1]
	expect(t, read(t, late.pcap(), Options{}), counts{calls: 1, replies: 1}, "")

	var lost scene
	for id := range uint16(2) {
		lost.fragments(hostA, server, id, call)
		lost.packets = lost.packets[:id+1]
	}
	r := read(t, lost.pcap(), Options{})
	expect(t, r, counts{calls: 2, retransmissions: 1, unanswered: 1}, "missing from 2 IP datagrams")
	lost.udp(server, hostA, replyOf(1, ""))
	if list, _ := lines(t, Options{}, File{Reader: bytes.NewReader(lost.pcap())}); list[0].Frame != 1 || list[2].CallFrame != 1 {
		t.Errorf("the copies are out of order: %v", list)
	}
}

func TestIPLengthOfZero(t *testing.T) {
	for _, size := range []int{100, 1<<16 - 76, 70_000} {
		for at, r := range map[int]route{2: {from: hostA, to: server}, 4: {from: hostA6, to: server6}} {
			var s scene
			c, _ := s.connect(r.from, r.to, 1)
			c.segment(layers.TCP{ACK: true}, nil)
			s.packets[2] = append(s.packets[2], record(callOf(1, strings.Repeat("x", size)), callOf(2, ""))...)
			clear(s.packets[2][at : at+2])
			expect(t, read(t, s.pcap(), Options{}), counts{calls: 2, unanswered: 2}, "")
		}
	}
}

func TestFilesAreReadInOrderOfTime(t *testing.T) {
	var calls, replies scene
	calls.talk(nfs3(1, nfsMkdir))
	calls.pause(time.Second)
	calls.talk(nfs3(1, nfsMkdir))
	replies.pause(2 * time.Millisecond)
	replies.talk(resultOf(1, nfsOK))
	replies.pause(2 * time.Second)
	replies.talk(resultOf(1, nfsExist))
	list, r := lines(t, Options{}, File{"replies", bytes.NewReader(replies.pcapng())}, File{"calls", bytes.NewReader(calls.pcap())})
	var got []string
	for _, l := range list {
		got = append(got, l.frameCell())
	}
	if !slices.Equal(got, []string{"calls:1", "replies:1", "calls:2", "replies:2"}) || r.Harmful != 1 {
		t.Errorf("read %q, with %d harmful", got, r.Harmful)
	}
}

func TestOperationsAndStatusesAgreeWithTshark(t *testing.T) {
	for _, name := range []string{"suricata-nfsv4-tcp", "dittofs-krb5"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			path := testenv.Shared(t, "captures/"+name+".pcap")
			file, err := os.ReadFile(path)
			testenv.Check(t, err)
			list, _ := lines(t, Options{Filter: Filter{Procedures: []string{"COMPOUND"}}}, File{Reader: bytes.NewReader(file)})
			var got, want []string
			for _, l := range list {
				got = append(got, fmt.Sprint(l.Frame, len(l.Operations), l.ProgramStatus != "" && l.ProgramStatus != "NFS4_OK"))
			}
			for _, line := range (tshark.Reader{Capture: path}).Fields(t, "nfs.procedure_v4 == 1", "frame.number", "nfs.ops.count", "nfs.nfsstat4") {
				f := strings.Split(line, "|")
				if f[2] != "" { // a reply
					f[1] = "0"
				}
				want = append(want, fmt.Sprint(f[0], " ", f[1], " ", f[2] != "" && f[2][0] != '0'))
			}
			if !slices.Equal(got, want) || len(got) < 20 {
				t.Errorf("got  %q\nwant %q", got, want)
			}
		})
	}
}
