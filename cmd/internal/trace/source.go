package trace

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/gopacket/gopacket/layers"
	"github.com/gopacket/gopacket/pcapgo"
	"github.com/klauspost/compress/zstd"
)

const (
	readSize      = 256 << 10 // shared among the files
	leastReadSize = 32 << 10

	// maxBlock bounds what is read for one packet, whatever a damaged length claims.
	maxBlock = 16 << 20

	maxZstdWindow = 128 << 20 // as in the zstd command
)

var (
	errNotCapture = errors.New("not a pcap or pcapng capture; if Wireshark can open it, save it as pcapng")
	errEmpty      = errors.New("empty, so not a capture")
	errLZ4        = errors.New("compressed with LZ4; pipe it in through lz4cat")
	errHugeBlock  = fmt.Errorf("a block is larger than %d MiB", maxBlock>>20)

	gzipMagic   = "\x1f\x8b"
	zstdMagic   = "\x28\xb5\x2f\xfd"
	lz4Magic    = "\x04\x22\x4d\x18"
	pcapngMagic = "\n\r\r\n"
	pcapMagics  = []string{"\xa1\xb2\xc3\xd4", "\xd4\xc3\xb2\xa1", "\xa1\xb2\x3c\x4d", "\x4d\x3c\xb2\xa1"}
)

// A frame is a packet as the file holds it, valid until the next is read.
type frame struct {
	data    []byte // nil in a record that is no packet, but that Wireshark numbers
	missing int    // bytes after data that a snap length cut off
	at      int64  // Unix nanoseconds; 0 until the file has stated a time
	link    layers.LinkType
	iface   uint32
	comment []byte
}

// A source reads the frames of one pcap or pcapng file.
type source struct {
	name  string
	index uint16 // among the files that are read together
	pcap  *pcapgo.Reader
	ng    *pcapng

	frame  frame // the latest
	frames int   // how many have been read, and so the number of the latest
	end    error // why reading ended: io.EOF at the end of a whole packet
}

func openSource(r io.Reader, size int) (*source, error) {
	in, err := decompress(bufio.NewReaderSize(r, size))
	if err != nil {
		return nil, err
	}
	magic, err := in.Peek(4)
	s := new(source)
	switch {
	case err == io.EOF && len(magic) == 0:
		return nil, errEmpty
	case err != nil && err != io.EOF:
		return nil, err
	case string(magic) == pcapngMagic:
		s.ng, err = openPcapng(in)
	case slices.Contains(pcapMagics, string(magic)):
		s.pcap, err = openPcap(in)
	default:
		return nil, errNotCapture
	}
	if err != nil {
		return nil, fmt.Errorf("the capture's header is cut short or damaged: %w", err)
	}
	return s, nil
}

func decompress(in *bufio.Reader) (*bufio.Reader, error) {
	magic, err := in.Peek(4)
	var plain io.Reader
	switch {
	case err != nil && err != io.EOF:
		return nil, err
	case strings.HasPrefix(string(magic), gzipMagic):
		plain, err = gzip.NewReader(in)
	case string(magic) == zstdMagic: // with a concurrency of 1 it starts no goroutine, and needs no Close
		plain, err = zstd.NewReader(in, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxZstdWindow))
	case string(magic) == lz4Magic:
		return nil, errLZ4
	default:
		return in, nil
	}
	if err != nil {
		return nil, fmt.Errorf("damaged gzip or zstd data: %w", err)
	}
	return bufio.NewReaderSize(plain, in.Size()), nil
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
	pcap, err := pcapgo.NewReader(io.MultiReader(bytes.NewReader(header), r))
	if err != nil {
		return nil, err
	}
	pcap.SetSnaplen(min(max(pcap.Snaplen(), 256<<10), maxBlock)) // some writers state less than they capture
	return pcap, nil
}

// advance reads the next frame, and reports whether there is one.
func (s *source) advance() bool {
	if s.ng != nil {
		s.end = s.ng.next(&s.frame)
	} else {
		s.end = s.nextInPcap()
	}
	if s.end != nil {
		return false
	}
	s.frames++
	return true
}

func (s *source) nextInPcap() error {
	data, info, err := s.pcap.ZeroCopyReadPacketData()
	if err == io.EOF && info.CaptureLength > 0 {
		return io.ErrUnexpectedEOF
	}
	s.frame = frame{data: data, missing: info.Length - info.CaptureLength, at: info.Timestamp.UnixNano(), link: s.pcap.LinkType()}
	return err
}

// dropped returns how many packets the file says that it lacks.
func (s *source) dropped() uint64 {
	if s.ng == nil {
		return 0
	}
	return s.ng.dropped
}
