package trace

import (
	"bytes"
	"encoding/binary"
	"slices"

	"github.com/hapax-rpc/hapax/internal/wire"
)

const (
	maxOffloadSize = 9000    // no datagram in a run is larger than a jumbo frame
	maxXIDStride   = 1 << 16 // between calls that one client sends together
)

// addDatagram takes the message in a UDP packet, or each of its messages.
//
// A sender that uses segmentation offload, as hapax does, hands the kernel a
// run of datagrams of one size. A capture on its host shows them as one.
func (m *matcher) addDatagram(p *packet) {
	if len(p.payload) < wire.SuccessSize || p.missing > 0 {
		m.add(&message{route: p.route, sighting: p.sighting, bytes: p.payload, cut: p.missing > 0})
		return
	}
	for datagram := range slices.Chunk(p.payload, m.datagramSize(p.route, p.payload)) {
		m.add(&message{route: p.route, sighting: p.sighting, bytes: datagram})
	}
}

// datagramSize returns the interval at which messages like the first recur in
// run. Their XIDs tell them from headers that are part of a message's data.
func (m *matcher) datagramSize(r route, run []byte) int {
	kind := binary.BigEndian.Uint64(run[4:])
	if !isHeader(kind) {
		return len(run)
	}
	belongs := func(next []byte) bool {
		if len(next) < wire.SuccessSize || binary.BigEndian.Uint64(next[4:]) != kind {
			return false
		}
		xid := binary.BigEndian.Uint32(next)
		if isReply := kind != wire.Version; isReply {
			return m.awaits(r, xid)
		}
		stride := ahead(xid, binary.BigEndian.Uint32(run))
		return max(stride, -stride) < maxXIDStride && bytes.Equal(next[12:16], run[12:16]) // the program
	}
sizes:
	for size := wire.SuccessSize; size <= min(maxOffloadSize, len(run)-wire.SuccessSize); size += 4 {
		if binary.BigEndian.Uint64(run[size+4:]) != kind {
			continue
		}
		for at := size; at < len(run); at += size {
			if !belongs(run[at:]) {
				continue sizes
			}
		}
		return size
	}
	return len(run)
}
