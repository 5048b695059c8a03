package capture

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/gopacket/gopacket/pcapgo"
)

// MinLimit is the smallest size limit under which a capture can hold a call.
const MinLimit = 4 << 10

const (
	batchSize = 256 << 10

	// packetOverhead bounds the bytes of a packet's block besides its payload
	// and comment: the block's own, an IPv6 header and a TCP header with options.
	packetOverhead = 128
)

// A file turns events into pcapng blocks. The output only ever gets whole
// blocks, so it can be read at any moment.
type file struct {
	out   io.Writer
	own   *os.File // out, if the capture created it
	limit int64

	ng      *pcapgo.NgWriter // writes to batch, and so cannot fail
	batch   bytes.Buffer
	packet  gopacket.SerializeBuffer
	conns   map[endpoints]*conn
	opened  uint32
	lastAt  time.Time
	batched int // messages in batch

	size     int64 // bytes in out
	messages int   // messages in out
	err      error
}

func newFile(out io.Writer, limit int64) *file {
	f := &file{out: out, limit: limit, packet: gopacket.NewSerializeBuffer(), conns: map[endpoints]*conn{}}
	f.ng, _ = pcapgo.NewNgWriterInterface(&f.batch,
		pcapgo.NgInterface{Name: "hapax", LinkType: layers.LinkTypeRaw},
		pcapgo.NgWriterOptions{SectionInfo: pcapgo.NgSectionInfo{Application: "hapax"}})
	return f
}

// write writes a batch from the start of events, and returns how many it took.
func (f *file) write(events []event) (n int, err error) {
	for ; n < len(events) && f.batch.Len() < batchSize; n++ {
		e := &events[n]
		if e.message != nil && !f.fits(e) {
			if err := f.flush(); err != nil {
				return n, err
			}
			return n, fmt.Errorf("it has reached its limit of %s", humanize.IBytes(uint64(f.limit)))
		}
		f.add(e)
		f.ng.Flush()
	}
	return n, f.flush()
}

// fits reports whether e leaves space for what finish has to write.
func (f *file) fits(e *event) bool {
	segments := len(e.message)/maxSegment + 1
	packets := 2*segments + handshakePackets + (len(f.conns)+1)*farewellPackets + 1
	need := len(e.message) + len(e.comment) + packets*packetOverhead
	return f.limit == 0 || f.size+int64(f.batch.Len()+need) <= f.limit
}

func (f *file) addPacket(at time.Time, comment string, parts ...gopacket.SerializableLayer) {
	// Serializing fails only on addresses of two families, which endpointsOf rules out.
	gopacket.SerializeLayers(f.packet, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}, parts...)
	data := f.packet.Bytes()
	var options pcapgo.NgPacketOptions
	if comment != "" {
		options.Comments = []string{comment}
	}
	f.ng.WritePacketWithOptions(gopacket.CaptureInfo{Timestamp: at, CaptureLength: len(data), Length: len(data)}, data, options)
	if at.After(f.lastAt) {
		f.lastAt = at
	}
}

func (f *file) flush() error {
	f.ng.Flush()
	if f.err != nil || f.batch.Len() == 0 {
		return f.err
	}
	n, err := f.batch.WriteTo(f.out)
	if err != nil {
		// A full disk may have taken part of a block.
		if f.own != nil {
			f.own.Truncate(f.size)
		}
		f.err = err
		return err
	}
	f.size += n
	f.messages += f.batched
	f.batched = 0
	return nil
}

// finish closes the open connections, and notes in the file how many messages
// it lacks.
func (f *file) finish(leftOut int) error {
	f.closeAll()
	if leftOut > 0 {
		f.ng.WriteInterfaceStats(0, pcapgo.NgInterfaceStatistics{
			LastUpdate:      f.lastAt,
			PacketsReceived: pcapgo.NgNoValue64,
			PacketsDropped:  uint64(leftOut),
		})
	}
	err := f.flush()
	if f.own != nil {
		err = cmp.Or(err, f.own.Close())
	}
	return err
}
