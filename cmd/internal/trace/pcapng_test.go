package trace

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/gopacket/gopacket/layers"
	"github.com/klauspost/compress/zstd"

	"github.com/hapax-rpc/hapax/cmd/internal/tshark"
	"github.com/hapax-rpc/hapax/internal/testenv"
)

// A blockWriter makes the blocks of pcapng in one byte order.
type blockWriter struct{ order binary.ByteOrder }

func (w blockWriter) pack(values ...any) (b []byte) {
	for _, v := range values {
		b, _ = binary.Append(b, w.order, v)
	}
	return append(b, make([]byte, -len(b)&3)...)
}

func (w blockWriter) block(kind uint32, values ...any) []byte {
	body := w.pack(values...)
	size := uint32(blockFraming + len(body))
	return w.pack(kind, size, body, size)
}

func (w blockWriter) section(minor uint16) []byte {
	return w.block(sectionBlock, uint32(0x1a2b3c4d), uint16(1), minor, int64(-1))
}

func (w blockWriter) iface(options ...any) []byte {
	return w.block(interfaceBlock, uint16(layers.LinkTypeRaw), uint16(0), uint32(0), w.pack(options...))
}

func (w blockWriter) packet(iface uint32, ticks uint64, data []byte) []byte {
	return w.block(enhancedPacketBlock, iface, uint32(ticks>>32), uint32(ticks), uint32(len(data)), uint32(len(data)), data)
}

func (w blockWriter) commented(ticks uint64, data []byte, comment string) []byte {
	size := uint32(len(data))
	return w.block(enhancedPacketBlock, uint32(0), uint32(ticks>>32), uint32(ticks), size, size, w.pack(data), uint16(commentOption), uint16(len(comment)), []byte(comment))
}

func lines(t *testing.T, options Options, files ...File) (list []Line, r *Report) {
	t.Helper()
	options.Each = func(l *Line) { list = append(list, *l) }
	r, err := ReadFiles(files, options)
	testenv.Check(t, err)
	return list, r
}

func TestFramesAndTimesAreWiresharks(t *testing.T) {
	var s scene
	for xid := range uint32(5) {
		s.talk(nfs3(xid, nfsMkdir))
	}
	little, big := blockWriter{binary.LittleEndian}, blockWriter{binary.BigEndian}
	size := uint32(len(s.packets[0]))
	file := slices.Concat(
		little.section(2), little.iface(), little.packet(0, 1e15, s.packets[0]),
		little.block(0xbad, uint32(32473), []byte("data")),
		little.block(0x40000bad, uint32(32473), []byte("data")),
		little.block(9, []byte("__REALTIME_TIMESTAMP=1000000000000001\nMESSAGE=hi\n")),
		little.block(4, uint32(0)),                     // names
		little.block(10, uint32(0x544c534b), int32(0)), // secrets
		little.block(0x80000001, []byte("a local kind")),
		little.block(oldPacketBlock, uint32(0), uint32(232830), uint32(2764472320+500), size, size, s.packets[1]),
		big.section(0),
		big.iface(uint16(resolutionOption), uint16(1), []byte{0x80 + 30, 0, 0, 0}, uint16(offsetOption), uint16(8), int64(1e9)),
		big.iface(uint16(resolutionOption), uint16(1), []byte{0}),
		big.packet(0, 3<<29, s.packets[2]),
		big.packet(1, 1e9+7, s.packets[3]),
	)
	path := filepath.Join(t.TempDir(), "blocks.pcapng")
	testenv.Check(t, os.WriteFile(path, file, 0o666))
	var got []string
	list, _ := lines(t, Options{}, File{Reader: bytes.NewReader(file)})
	for _, l := range list {
		got = append(got, fmt.Sprintf("%d|%.9f", l.Frame, l.Time))
	}
	if want := (tshark.Reader{Capture: path}).Fields(t, "rpc", "frame.number", "frame.time_relative"); !slices.Equal(got, want) || len(got) != 4 {
		t.Errorf("got %q, and tshark %q", got, want)
	}

	file = append(file, big.block(simplePacketBlock, size, s.packets[4])...)
	packer, _ := zstd.NewWriter(nil)
	expect(t, read(t, packer.EncodeAll(file, nil), Options{}), counts{calls: 5, unanswered: 5}, "")
}

func TestDamagedBlocks(t *testing.T) {
	var s scene
	s.exchange(hostA, 1, "", "")
	w := blockWriter{binary.LittleEndian}
	for _, c := range []struct {
		warning string
		tail    []byte
	}{
		{"truncated", w.block(4, make([]byte, 40))[:20]},
		{"names interface 3", w.packet(3, 0, nil)},
		{"too short", w.block(enhancedPacketBlock, [5]uint32{3: 100})},
		{"too short", w.block(enhancedPacketBlock, uint32(0))},
		{"too short", w.block(simplePacketBlock)},
		{"too short", w.block(interfaceBlock, uint32(0))},
		{"too short", w.block(sectionBlock, uint32(0x1a2b3c4d))},
		{"version 2", w.block(sectionBlock, uint32(0x1a2b3c4d), uint16(2), uint16(0), int64(-1))},
		{"before any interface", append(w.section(0), w.block(simplePacketBlock, uint32(0))...)},
		{"a length of 8", w.pack(uint32(4), uint32(8), uint32(8))},
		{"two lengths", w.pack(uint32(4), uint32(16), uint32(0), uint32(20))},
		{"interfaces", bytes.Repeat(w.iface(), maxInterfaces)},
		{"", w.block(statisticsBlock, [3]uint32{7})}, // of no interface
		{"", w.block(4, make([]byte, readSize))},
	} {
		expect(t, read(t, append(s.pcapng(), c.tail...), Options{}), counts{calls: 1, replies: 1}, c.warning)
	}
}

// A simple packet states no captured length, so its padding could pass for data.
func TestSimplePacketEndsAtTheSnapLength(t *testing.T) {
	var s scene
	s.talk(callOf(1, "args"))
	w, size := blockWriter{binary.LittleEndian}, uint32(len(s.packets[0]))
	file := slices.Concat(w.section(0), w.block(interfaceBlock, uint16(layers.LinkTypeRaw), uint16(0), size-1), w.block(simplePacketBlock, size, s.packets[0][:size-1]))
	expect(t, read(t, file, Options{}), counts{calls: 1, unanswered: 1}, "a snap length cut 1 frame")
}
