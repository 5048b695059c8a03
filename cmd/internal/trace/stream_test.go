package trace

import (
	"bytes"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/gopacket/gopacket/layers"
	"pgregory.net/rapid"
)

func TestStreams(t *testing.T) {
	large := strings.Repeat("data", 2000)
	for name, c := range map[string]struct {
		play    func(s *scene, client, server *end)
		want    counts
		warning string
	}{
		"a segment sent again is no retransmission": {play: func(s *scene, c, srv *end) {
			c.send(callOf(1, ""))
			again := s.packets[len(s.packets)-1]
			srv.send(replyOf(1, ""))
			c.segment(layers.TCP{FIN: true, ACK: true}, nil)
			srv.segment(layers.TCP{FIN: true, ACK: true}, nil)
			c.segment(layers.TCP{ACK: true}, nil)
			s.packets = append(s.packets, again)
		}, want: counts{calls: 1, replies: 1}},
		"a copy of the SYN": {play: func(s *scene, c, _ *end) {
			whole := record(callOf(1, large))
			c.write(whole[:100])
			s.packets = append(s.packets, s.packets[0], s.packets[1])
			c.write(whole[100:])
		}, want: counts{calls: 1, unanswered: 1}},
		"an acknowledgement captured before its data": {play: func(s *scene, c, srv *end) {
			c.send(callOf(1, large))
			srv.segment(layers.TCP{ACK: true}, nil)
			srv.send(replyOf(1, ""))
			n := len(s.packets)
			s.packets[3], s.packets[n-2] = s.packets[n-2], s.packets[3]
			s.packets[3], s.packets[4] = s.packets[4], s.packets[3]
		}, want: counts{calls: 1, replies: 1}},
		"a call is missing": {play: func(s *scene, c, srv *end) {
			for xid := range uint32(4) {
				c.send(callOf(xid, ""))
				srv.send(replyOf(xid, ""))
			}
			s.packets = slices.Delete(s.packets, 4, 5)
		}, want: counts{calls: 3, replies: 4, orphans: 1, gaps: 1}},
		"a hole in a message, and the next in mid-segment": {play: func(s *scene, c, srv *end) {
			c.send(callOf(1, large), callOf(2, large), callOf(3, ""))
			s.packets = slices.Delete(s.packets, 4, 5)
			srv.send(replyOf(1, ""), replyOf(2, ""), replyOf(3, ""))
		}, want: counts{calls: 3, replies: 3, gaps: 1}},
		"a hole in the replies": {play: func(s *scene, c, srv *end) {
			c.send(callOf(1, ""), callOf(2, ""))
			srv.send(replyOf(1, large), replyOf(2, large))
			s.packets = slices.Delete(s.packets, 3, 4)
		}, want: counts{calls: 2, replies: 1, unanswered: 1, gaps: 1}},
		"a hole at the end": {play: func(s *scene, c, srv *end) {
			c.send(callOf(1, ""))
			s.unseen(func() { srv.send(replyOf(1, "")) })
			srv.segment(layers.TCP{FIN: true, ACK: true}, nil)
		}, want: counts{calls: 1, unanswered: 1, gaps: 1}},
		"begun in mid-message, with the next header a byte a segment": {play: func(s *scene, c, srv *end) {
			s.packets = nil
			decoy := string(words(40, 7, 0, 2, testProgram, 1, 1, 0, 0, 0, 0, 24, 9, 1, 0, 0, 0, 0))
			c.write(record(callOf(1, large+decoy))[7001:])
			for b := range slices.Chunk(record(callOf(2, "")), 1) {
				c.write(b)
			}
			srv.send(replyOf(2, ""))
		}, want: counts{calls: 1, replies: 1}},
		"the same ports again, with no SYN captured": {play: func(s *scene, c, _ *end) {
			c.send(callOf(1, ""))
			c.seq -= 1 << 30
			c.send(callOf(2, ""))
		}, want: counts{calls: 2, unanswered: 2, gaps: 1}},
		"another protocol, with a hole": {play: func(s *scene, c, _ *end) {
			c.write([]byte("GET / HTTP/1.1\r\n" + large))
			s.packets = slices.Delete(s.packets, 4, 5)
		}},
		"TLS after the probe": {play: func(_ *scene, c, srv *end) {
			c.send(callOf(1, ""))
			srv.send(replyOf(1, ""))
			c.write([]byte("\x16\x03\x01\x02\x00" + large))
		}, want: counts{calls: 1, replies: 1}, warning: "TLS"},
		"a record over the limit": {play: func(_ *scene, c, _ *end) {
			c.write(slices.Concat(words(1<<31|maxRecord+4), callOf(1, large), record(callOf(2, ""))))
		}, want: counts{calls: 1, unanswered: 1}, warning: "over 16 MiB"},
	} {
		t.Run(name, func(t *testing.T) {
			var s scene
			client, srv := s.connect(hostA, server, 0xffff_ff00) // sequence numbers wrap
			c.play(&s, client, srv)
			expect(t, read(t, s.pcap(), Options{}), c.want, c.warning)
		})
	}
}

// The reply that follows is paired only if its call has been let through by then.
func TestAnyFragmentsInAnySegmentsInAnyOrder(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		n := rapid.IntRange(1, 6).Draw(rt, "calls")
		var stream []byte
		for xid := range uint32(n) {
			rest := callOf(xid, strings.Repeat("word", rapid.IntRange(0, 50).Draw(rt, "words")))
			for range rapid.IntRange(0, 3).Draw(rt, "fragments") {
				size := rapid.IntRange(0, len(rest)).Draw(rt, "size")
				stream, rest = slices.Concat(stream, words(uint32(size)), rest[:size]), rest[size:]
			}
			stream = append(stream, record(rest)...)
		}
		var s scene
		c, srv := s.connect(hostA6, server6, rapid.Uint32().Draw(rt, "seq"))
		origin := c.seq
		for at := 0; at < len(stream); {
			from := rapid.IntRange(max(0, at-30), at).Draw(rt, "overlap")
			at = rapid.IntRange(at+1, min(at+100, len(stream))).Draw(rt, "end")
			c.seq = origin + uint32(from)
			c.write(stream[from:at])
		}
		copy(s.packets[2:], rapid.Permutation(s.packets[2:]).Draw(rt, "order"))
		for xid := range uint32(n) {
			srv.send(replyOf(xid, ""))
		}
		if got := countsOf(read(t, s.pcap(), Options{})); got != (counts{calls: n, replies: n}) {
			rt.Fatalf("%+v, want %d calls and replies", got, n)
		}
	})
}

func TestSnapLength(t *testing.T) {
	large := strings.Repeat("data", 1000)
	for _, snap := range []int{68, 96, 200} {
		for _, fromStart := range []bool{true, false} {
			s := scene{snap: snap}
			c, srv := s.connect(hostA, server, 1)
			if !fromStart {
				s.packets = nil
			}
			for _, xid := range []uint32{1, 2, 2} {
				c.send(callOf(xid, large))
				srv.send(replyOf(xid, large))
				s.fragments(hostB, server, uint16(len(s.packets)), callOf(xid, large))
				s.udp(server, hostB, replyOf(xid, large))
			}
			expect(t, read(t, s.pcap(), Options{}), counts{calls: 6, replies: 6, retransmissions: 2, gaps: 18}, "snap length")
		}
	}
}

// feed gives t the packets of s, and empties s.
func (s *scene) feed(t *tracer) {
	for _, p := range s.packets {
		t.add(&frame{data: p, link: layers.LinkTypeRaw}, sighting{})
	}
	s.packets = nil
}

func hostNumber(i int) netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte{10, byte(i >> 16), byte(i >> 8), byte(i)}), 900)
}

func TestLargeMessagesPastTheMemoryLimitAreStillCounted(t *testing.T) {
	var s scene
	tracer := newTracer(nil, Options{})
	var clients []*end
	for i := range 2 * maxHeld >> 20 {
		c, _ := s.connect(hostNumber(i), server, 1)
		clients = append(clients, c)
	}
	for piece := range slices.Chunk(record(callOf(1, strings.Repeat("x", 1<<20))), 60_000) {
		for _, c := range clients {
			c.segment(layers.TCP{ACK: true}, piece)
		}
		s.feed(tracer)
	}
	for _, c := range clients {
		c.peer.send(replyOf(1, ""))
	}
	s.feed(tracer)
	expect(t, tracer.finish(), counts{calls: len(clients), replies: len(clients)}, "read only the start")
}

func TestWhatIsHeldIsBounded(t *testing.T) {
	var s scene
	tracer := newTracer(nil, Options{})
	filler := bytes.Repeat([]byte("x"), 60_000)
	for i := range 1000 {
		c, _ := s.connect(hostNumber(i), server, 1)
		c.send(callOf(1, ""))
		c.segment(layers.TCP{ACK: true}, slices.Concat(words(1<<31|1<<20), callOf(2, ""), filler))
		s.fragments(hostNumber(i), server, 1, filler[:10_000])
		s.packets = s.packets[:len(s.packets)-1]
		s.feed(tracer)
	}
	if c := &tracer.conns; c.held > maxHeld || c.squeezed == 0 {
		t.Errorf("streams hold %d bytes, after cutting %d messages", c.held, c.squeezed)
	}
	if f := &tracer.peeler.fragments; f.bytes > maxFragmentBytes+2*fragmentOverhead || f.incomplete() != 1000 {
		t.Errorf("fragments hold %d bytes, with %d datagrams incomplete", f.bytes, f.incomplete())
	}
	for i := range maxConnections + 10 {
		s.connect(hostNumber(i), hostB, 1)
		s.feed(tracer)
	}
	if n := len(tracer.conns.streams); n != 2*maxConnections {
		t.Errorf("%d streams are followed", n)
	}

	c, _ := s.connect(hostA, server, 1)
	c.seq++ // a hole that nothing acknowledges
	before := tracer.report.Calls
	for xid := range uint32(maxEarlySegments + 1) {
		c.send(callOf(xid, ""))
	}
	s.feed(tracer)
	if tracer.report.Calls-before != maxEarlySegments+1 {
		t.Errorf("%d calls got past the hole", tracer.report.Calls-before)
	}
}

func TestStreamWithNoSYNBeginsOutOfOrder(t *testing.T) {
	var s scene
	var caller, called *end
	s.unseen(func() { caller, called = s.connect(hostA, server, 1000) })
	caller.send(callOf(1, string(make([]byte, 4000))), callOf(2, ""))
	slices.Reverse(s.packets)
	called.send(replyOf(1, ""), replyOf(2, ""))
	expect(t, read(t, s.pcap(), Options{}), counts{calls: 2, replies: 2}, "")
}
