package trace

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"iter"
	"math"
	"math/bits"
	"slices"

	"github.com/gopacket/gopacket/layers"
)

// Types of block.
const (
	sectionBlock        = 0x0a0d0d0a
	interfaceBlock      = 1
	oldPacketBlock      = 2
	simplePacketBlock   = 3
	statisticsBlock     = 5
	enhancedPacketBlock = 6
)

// numberedBlocks hold no packet, but Wireshark gives each a frame number: a
// journal entry, sysdig's three kinds of event, and the two custom blocks.
var numberedBlocks = []uint32{9, 0x204, 0x216, 0x221, 0xbad, 0x40000bad}

// Codes of option.
const (
	commentOption    = 1
	droppedOption    = 5 // of statistics
	resolutionOption = 9 // of an interface
	offsetOption     = 14
)

const (
	blockFraming  = 12 // the type, and the length at both ends
	maxInterfaces = 1 << 16
)

var (
	errShortBlock     = errors.New("a block is too short for what it holds")
	errManyInterfaces = fmt.Errorf("a section has over %d interfaces", maxInterfaces)
)

// A pcapng reads the blocks of a file. pcapgo's reader does not serve: it hides the
// blocks that take up frame numbers, refuses version 1.2, rounds binary times
// wrongly, and keeps all that a file says of names and secrets.
type pcapng struct {
	in         *bufio.Reader
	order      binary.ByteOrder
	interfaces []pcapngInterface
	large      []byte // for a block that does not fit the buffer of in
	dropped    uint64
}

type pcapngInterface struct {
	link      layers.LinkType
	snap      uint32
	perSecond uint64 // ticks
	offset    int64  // seconds
	dropped   uint64
}

func openPcapng(in *bufio.Reader) (*pcapng, error) {
	r := &pcapng{in: in, order: binary.LittleEndian}
	_, body, err := r.block()
	if err != nil {
		return nil, err
	}
	return r, r.beginSection(body)
}

// next reads up to the next frame. One that has no time keeps that of the frame before.
func (r *pcapng) next(f *frame) error {
	for {
		kind, body, err := r.block()
		if err != nil {
			return err
		}
		switch kind {
		case enhancedPacketBlock, oldPacketBlock:
			return r.packet(f, kind, body)
		case simplePacketBlock:
			return r.simplePacket(f, body)
		case sectionBlock:
			err = r.beginSection(body)
		case interfaceBlock:
			err = r.addInterface(body)
		case statisticsBlock:
			r.countDrops(body)
		default:
			if slices.Contains(numberedBlocks, kind) {
				*f = frame{at: f.at}
				return nil
			}
		}
		if err != nil {
			return err
		}
	}
}

// block returns the next block, whose body is valid until it is called again.
func (r *pcapng) block() (kind uint32, body []byte, err error) {
	head, err := r.in.Peek(blockFraming)
	if len(head) == 0 {
		return 0, nil, err
	}
	if err != nil {
		return 0, nil, unexpected(err)
	}
	kind = r.order.Uint32(head)
	if kind == sectionBlock {
		switch string(head[8:]) {
		case "\x1a\x2b\x3c\x4d":
			r.order = binary.BigEndian
		case "\x4d\x3c\x2b\x1a":
			r.order = binary.LittleEndian
		default:
			return 0, nil, errors.New("a section does not state its byte order")
		}
	}
	stated := r.order.Uint32(head[4:])
	switch {
	case stated < blockFraming:
		return 0, nil, fmt.Errorf("a block claims a length of %d", stated)
	case stated > maxBlock:
		return 0, nil, errHugeBlock
	}
	size := padded(int(stated)) // some writers leave the padding out of the length
	whole, err := r.take(size)
	if err != nil {
		return 0, nil, unexpected(err)
	}
	if padded(int(r.order.Uint32(whole[size-4:]))) != size {
		return 0, nil, errors.New("the two lengths of a block differ")
	}
	return kind, whole[8 : size-4], nil
}

func (r *pcapng) take(size int) ([]byte, error) {
	if size > r.in.Size() {
		r.large = slices.Grow(r.large[:0], size)[:size]
		_, err := io.ReadFull(r.in, r.large)
		return r.large, err
	}
	b, err := r.in.Peek(size)
	r.in.Discard(len(b))
	return b, err
}

func unexpected(err error) error {
	if err == io.EOF {
		return io.ErrUnexpectedEOF
	}
	return err
}

func padded(size int) int { return (size + 3) &^ 3 }

// options stops at a malformed option, which does not spoil its block.
func (r *pcapng) options(b []byte) iter.Seq2[uint16, []byte] {
	return func(yield func(uint16, []byte) bool) {
		for len(b) >= 4 {
			code, size := r.order.Uint16(b), int(r.order.Uint16(b[2:]))
			if code == 0 || 4+padded(size) > len(b) || !yield(code, b[4:4+size]) {
				return
			}
			b = b[4+padded(size):]
		}
	}
}

func (r *pcapng) beginSection(body []byte) error {
	if len(body) < 16 {
		return errShortBlock
	}
	if major := r.order.Uint16(body[4:]); major != 1 {
		return fmt.Errorf("a section is of pcapng version %d, and only version 1 is known", major)
	}
	r.interfaces = r.interfaces[:0]
	return nil
}

func (r *pcapng) addInterface(body []byte) error {
	switch {
	case len(body) < 8:
		return errShortBlock
	case len(r.interfaces) == maxInterfaces:
		return errManyInterfaces
	}
	i := pcapngInterface{link: layers.LinkType(r.order.Uint16(body)), snap: r.order.Uint32(body[4:]), perSecond: 1e6}
	for code, value := range r.options(body[8:]) {
		switch {
		case code == offsetOption && len(value) == 8:
			i.offset = int64(r.order.Uint64(value))
		case code == resolutionOption && len(value) == 1 && value[0] >= 0x80:
			i.perSecond = 1 << min(value[0]-0x80, 63)
		case code == resolutionOption && len(value) == 1:
			i.perSecond = uint64(math.Pow10(int(min(value[0], 19))))
		}
	}
	r.interfaces = append(r.interfaces, i)
	return nil
}

// countDrops reads statistics, each of which replaces the last for its interface.
func (r *pcapng) countDrops(body []byte) {
	if len(body) < 12 || r.order.Uint32(body) >= uint32(len(r.interfaces)) {
		return
	}
	i := &r.interfaces[r.order.Uint32(body)]
	for code, value := range r.options(body[12:]) {
		if code == droppedOption && len(value) == 8 && r.order.Uint64(value) != math.MaxUint64 {
			r.dropped -= i.dropped
			i.dropped = r.order.Uint64(value)
			r.dropped += i.dropped
		}
	}
}

func (r *pcapng) packet(f *frame, kind uint32, body []byte) error {
	if len(body) < 20 {
		return errShortBlock
	}
	iface := r.order.Uint32(body)
	if kind == oldPacketBlock {
		iface = uint32(r.order.Uint16(body))
	}
	ticks := uint64(r.order.Uint32(body[4:]))<<32 | uint64(r.order.Uint32(body[8:]))
	captured, length, rest := r.order.Uint32(body[12:]), r.order.Uint32(body[16:]), body[20:]
	switch {
	case iface >= uint32(len(r.interfaces)):
		return fmt.Errorf("a packet names interface %d, which the file does not describe", iface)
	case captured > uint32(len(rest)):
		return errShortBlock
	}
	i := &r.interfaces[iface]
	*f = frame{data: rest[:captured], missing: cutOff(length, captured), at: i.time(ticks), link: i.link, iface: iface}
	for code, value := range r.options(rest[padded(int(captured)):]) {
		if code == commentOption && f.comment == nil {
			f.comment = value
		}
	}
	return nil
}

func (r *pcapng) simplePacket(f *frame, body []byte) error {
	switch {
	case len(body) < 4:
		return errShortBlock
	case len(r.interfaces) == 0:
		return errors.New("a packet comes before any interface")
	}
	i, length := &r.interfaces[0], r.order.Uint32(body)
	captured := min(length, uint32(len(body)-4))
	if i.snap > 0 {
		captured = min(captured, i.snap)
	}
	*f = frame{data: body[4:][:captured], missing: cutOff(length, captured), at: f.at, link: i.link}
	return nil
}

func cutOff(length, captured uint32) int { return int(min(max(length, captured)-captured, maxBlock)) }

func (i *pcapngInterface) time(ticks uint64) int64 {
	high, low := bits.Mul64(ticks%i.perSecond, 1e9)
	nanoseconds, _ := bits.Div64(high, low, i.perSecond)
	return (int64(ticks/i.perSecond)+i.offset)*1e9 + int64(nanoseconds)
}
