package trace

import (
	"bufio"
	"bytes"
	"cmp"
	"compress/gzip"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/gopacket/gopacket/pcapgo"
)

const (
	readSize = 256 << 10

	// maxBlock bounds what is read for one packet, whatever a damaged length claims.
	maxBlock = 16 << 20
)

var (
	errNotCapture = errors.New("not a pcap or pcapng capture; if Wireshark can open it, save it as pcapng")
	errEmpty      = errors.New("empty, so not a capture")
	errHugeBlock  = fmt.Errorf("a block is larger than %d MiB", maxBlock>>20)

	gzipMagic   = "\x1f\x8b"
	pcapngMagic = "\n\r\r\n"
	pcapMagics  = []string{"\xa1\xb2\xc3\xd4", "\xd4\xc3\xb2\xa1", "\xa1\xb2\x3c\x4d", "\x4d\x3c\xb2\xa1"}
)

// A frame is a packet as the file holds it, valid until the next is read.
type frame struct {
	gopacket.CaptureInfo
	data    []byte
	link    layers.LinkType
	comment string
}

// A source reads the frames of a pcap or pcapng file.
type source struct {
	in      io.Reader
	budget  int
	err     error // of the last read
	pcap    *pcapgo.Reader
	ng      *pcapgo.NgReader
	dropped uint64 // packets that the file says it lacks
}

func openSource(r io.Reader) (*source, error) {
	in := bufio.NewReaderSize(r, readSize)
	magic, err := in.Peek(4)
	if len(magic) >= 2 && string(magic[:2]) == gzipMagic {
		unzipped, zipErr := gzip.NewReader(in)
		if zipErr != nil {
			return nil, fmt.Errorf("damaged gzip data: %w", zipErr)
		}
		in = bufio.NewReaderSize(unzipped, readSize)
		magic, err = in.Peek(4)
	}
	s := &source{in: in, budget: maxBlock}
	switch {
	case err == io.EOF && len(magic) == 0:
		return nil, errEmpty
	case err != nil && err != io.EOF:
		return nil, err
	case string(magic) == pcapngMagic:
		s.in = &blocks{in: in, order: binary.LittleEndian}
		s.ng, err = pcapgo.NewNgReader(s, pcapgo.NgReaderOptions{WantMixedLinkType: true, SectionEndCallback: s.countDrops})
	case slices.Contains(pcapMagics, string(magic)):
		s.pcap, err = openPcap(s)
	default:
		return nil, errNotCapture
	}
	if err != nil {
		return nil, fmt.Errorf("the capture's header is cut short or damaged: %w", err)
	}
	return s, nil
}

// openPcap presents every minor version as 4, the only one that pcapgo takes.
// Older files are still about, and differ only where a packet was cut.
func openPcap(r io.Reader) (*pcapgo.Reader, error) {
	header := make([]byte, 8)
	if _, err := io.ReadFull(r, header); err != nil {
		return nil, err
	}
	if bigEndian := header[0] == 0xa1; bigEndian {
		header[7] = 4
	} else {
		header[6] = 4
	}
	return pcapgo.NewReader(io.MultiReader(bytes.NewReader(header), r))
}

// Read feeds pcapgo, within the budget of the packet being read.
func (s *source) Read(p []byte) (int, error) {
	if s.budget <= 0 {
		return 0, errHugeBlock
	}
	n, err := s.in.Read(p)
	s.budget -= n
	s.err = err
	return n, err
}

// next returns io.EOF only at the end of a whole packet.
func (s *source) next(f *frame) (err error) {
	s.budget = maxBlock
	if s.pcap != nil {
		f.link = s.pcap.LinkType()
		f.data, f.CaptureInfo, err = s.pcap.ZeroCopyReadPacketData()
		if err == io.EOF && f.CaptureLength > 0 {
			return io.ErrUnexpectedEOF
		}
		return err
	}
	var options pcapgo.NgPacketOptions
	if f.data, f.CaptureInfo, options, err = s.ng.ZeroCopyReadPacketDataWithOptions(); err != nil {
		for i := range s.ng.NInterfaces() {
			last, _ := s.ng.Interface(i)
			s.countDrops([]pcapgo.NgInterface{last}, pcapgo.NgSectionInfo{})
		}
		if err == io.EOF { // which pcapgo also makes of gzip data that stops between two blocks
			return cmp.Or(s.err, err)
		}
		return err
	}
	f.link, f.comment = f.AncillaryData[0].(layers.LinkType), ""
	if len(options.Comments) > 0 {
		f.comment = options.Comments[0]
	}
	return nil
}

func (s *source) countDrops(interfaces []pcapgo.NgInterface, _ pcapgo.NgSectionInfo) {
	for _, i := range interfaces {
		if n := i.Statistics.PacketsDropped; n != pcapgo.NgNoValue64 {
			s.dropped += n
		}
	}
}
