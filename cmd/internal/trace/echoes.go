package trace

import (
	"hash/maphash"
	"time"

	"github.com/gopacket/gopacket/layers"
)

// How long after a packet its echo may come. A packet with an IP id can't be confused
// with a retransmission, which has another. One with none is told apart by time alone.
const (
	echoWithID       = time.Second
	echoWithoutID    = 50 * time.Millisecond
	echoWithoutPlace = time.Millisecond
)

const (
	echoBuckets = 8192
	echoProbe   = 96 // bytes of a payload that are compared, with its length
)

// echoes recognises an echo: a packet that the capture saw before in another place,
// such as a bridge's port and then the bridge. The same bytes in the same place
// are a true copy, which the server saw too.
type echoes struct {
	seed   maphash.Seed
	recent [echoBuckets][4]firstSeen // each bucket has the newest first
	count  int
}

type firstSeen struct {
	packet, place uint64
	at            int64
}

// An ipPacket is what a router or a bridge leaves as it is.
type ipPacket struct {
	hosts    []byte
	id       uint32
	offset   uint16 // of a fragment
	protocol layers.IPProtocol
	payload  []byte
}

// has reports whether ip is an echo, and otherwise remembers it. The frame has header before ip.
func (e *echoes) has(ip *ipPacket, f *frame, header []byte, file uint16) bool {
	seen := firstSeen{
		packet: e.hash(ip, len(ip.payload)+f.missing),
		place:  maphash.Bytes(e.seed, header) + uint64(file)<<32 + uint64(f.iface),
		at:     f.at,
	}
	placeless := f.link == layers.LinkTypeLinuxSLL // its header does not name the interface
	limit := echoWithID
	switch {
	case ip.id == 0 && placeless:
		limit = echoWithoutPlace
	case ip.id == 0:
		limit = echoWithoutID
	}

	bucket := &e.recent[seen.packet%echoBuckets]
	for i := range bucket {
		first := &bucket[i]
		if first.packet != seen.packet {
			continue
		}
		if (placeless || first.place != seen.place) && time.Duration(seen.at-first.at).Abs() <= limit {
			e.count++
			return true
		}
		*first = seen
		return false
	}
	copy(bucket[1:], bucket[:])
	bucket[0] = seen
	return false
}

// hash leaves out the checksum, which offload fills in somewhere along the way.
func (e *echoes) hash(ip *ipPacket, size int) uint64 {
	var key struct {
		hosts            [32]byte
		head             [echoProbe]byte
		id, offset, size uint32
	}
	key.id = ip.id
	key.offset = uint32(ip.offset)
	key.size = uint32(size)
	copy(key.hosts[:], ip.hosts)
	copy(key.head[:], ip.payload)
	switch ip.protocol {
	case layers.IPProtocolUDP:
		clear(key.head[6:8])
	case layers.IPProtocolTCP:
		clear(key.head[16:18])
	}
	return maphash.Comparable(e.seed, key)
}
