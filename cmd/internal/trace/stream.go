package trace

import (
	"bytes"
	"slices"

	"github.com/gopacket/gopacket/layers"
)

const (
	// Limits on the segments that wait in one stream for an earlier one.
	maxEarlyBytes    = 16 << 20
	maxEarlySegments = 16384
	segmentOverhead  = 128

	// A stream with no SYN may begin with this many segments in any order.
	maxOpeningSegments = 64

	// A sequence number further off than this belongs to another connection.
	maxWindow = 64 << 20
)

// A stream puts one direction of a TCP connection in order.
//
// gopacket's assembler gives up on a hole by age, for all connections at once.
// Pairing needs it done at one exact point: before the reply to a call that
// is waiting behind the hole, which the reply's acknowledgement shows.
type stream struct {
	conn    *connection
	peer    *stream
	records records

	started    bool
	origin     uint32 // of the first byte
	next       uint32 // of the first byte not yet passed on
	end        uint32 // after the last byte known to have been sent
	early      []segment
	earlyBytes int
	gaps       int
}

type segment struct {
	sighting
	seq     uint32
	data    []byte
	missing int
}

// ahead returns how far sequence number a is past b.
func ahead(a, b uint32) int { return int(int32(a - b)) }

// supersededBy tells the SYN of a new connection from a copy of this one's.
func (s *stream) supersededBy(syn *layers.TCP) bool {
	return s.conn.ended || s.started && s.origin != syn.Seq+1
}

func (s *stream) add(p *packet) {
	h := p.header
	s.conn.ended = s.conn.ended || h.FIN || h.RST
	if h.RST {
		return
	}
	seg := segment{p.sighting, h.Seq, p.payload, p.missing}
	size := len(seg.data) + seg.missing
	if h.SYN {
		seg.seq++
	}
	if h.ACK {
		s.peer.acknowledged(h.Ack, size > 0)
	}
	if s.started && size > 0 && ahead(seg.seq, s.next) < -maxWindow {
		s.finish()
		s.gaps++
		s.records.cut()
		s.started = false
	}
	if !s.started && (h.SYN || size > 0) {
		s.started = true
		s.origin = seg.seq
		s.next = seg.seq
		s.end = seg.seq
		s.records.aligned = h.SYN
		if !h.SYN {
			s.conn.table.opening = s
		}
	}
	s.sentUpTo(seg.seq + uint32(size))
	switch {
	case size == 0:
	case ahead(seg.seq, s.next) > 0, s == s.conn.table.opening:
		s.keep(seg)
	default:
		s.pass(seg)
		s.drain()
	}
}

// sentUpTo notes that the bytes before seq were sent, unless that is absurd.
func (s *stream) sentUpTo(seq uint32) bool {
	n := ahead(seq, s.end)
	if n > 0 && n <= maxWindow {
		s.end = seq
	}
	return s.started && n <= maxWindow
}

// acknowledged gives up on the holes before ack: the receiver has those bytes,
// so they will not be sent again. That can wait until the receiver has
// something to say, in case the capture merely has packets out of order.
// If nothing has come from beyond the hole, only the message in hand is given up.
func (s *stream) acknowledged(ack uint32, answering bool) {
	if s.sentUpTo(ack) && answering {
		for len(s.early) > 0 && ahead(ack, s.early[0].seq) >= 0 {
			s.skipHole()
		}
		if ahead(ack, s.next) > 1 { // a FIN takes up one number
			s.records.skip(0)
		}
	}
}

func (s *stream) keep(seg segment) {
	seg.data = bytes.Clone(seg.data)
	i, _ := slices.BinarySearchFunc(s.early, seg.seq+1, func(e segment, seq uint32) int { return ahead(e.seq, seq) })
	s.early = slices.Insert(s.early, i, seg)
	s.earlyBytes += len(seg.data) + segmentOverhead
	if t := s.conn.table; s == t.opening && (len(s.early) >= maxOpeningSegments || s.earlyBytes > maxEarlyBytes) {
		t.settle()
	}
	for s.earlyBytes > maxEarlyBytes || len(s.early) > maxEarlySegments {
		s.skipHole()
	}
}

// pass hands on the bytes of seg that are new.
func (s *stream) pass(seg segment) {
	seen, size := ahead(s.next, seg.seq), len(seg.data)+seg.missing
	if seen < 0 || seen >= size {
		return
	}
	s.next = seg.seq + uint32(size)
	if ahead(s.next, s.end) > 0 {
		s.end = s.next
	}
	if seen < len(seg.data) {
		s.records.write(seg.data[seen:], seg.sighting)
	}
	if seg.missing > 0 {
		s.hole(min(seg.missing, size-seen))
	}
}

func (s *stream) drain() {
	for len(s.early) > 0 && ahead(s.early[0].seq, s.next) <= 0 {
		seg := s.early[0]
		s.early[0] = segment{}
		s.early = s.early[1:]
		if len(s.early) == 0 {
			s.early = nil
		}
		s.earlyBytes -= len(seg.data) + segmentOverhead
		s.pass(seg)
	}
}

func (s *stream) skipHole() {
	s.hole(ahead(s.early[0].seq, s.next))
	s.next = s.early[0].seq
	s.drain()
}

func (s *stream) hole(size int) {
	s.gaps++
	s.records.skip(size)
}

// finish passes on all that is waiting.
func (s *stream) finish() {
	s.conn.table.settle()
	for len(s.early) > 0 {
		s.skipHole()
	}
	if s.started && ahead(s.end, s.next) > 1 { // a FIN takes up one number
		s.hole(ahead(s.end, s.next))
	}
}

func (s *stream) held() int { return s.earlyBytes + s.records.held() }
