package trace

import (
	"bytes"
	"encoding/binary"
	"slices"
	"testing"
)

func block(kind uint32, body []byte) []byte {
	size := binary.LittleEndian.AppendUint32(nil, uint32(12+len(body)))
	return slices.Concat(binary.LittleEndian.AppendUint32(nil, kind), size, body, size)
}

func TestBlocksThatAreNoPackets(t *testing.T) {
	var s scene
	s.exchange(hostA, 1, "", "")
	file, one := s.pcapng(), counts{calls: 1, replies: 1}

	names := block(namesBlock, []byte("\x01\x00\x08\x00\xc0\x00\x02\x01abc\x00\x00\x00\x00\x00"))
	source, err := openSource(bytes.NewReader(slices.Concat(file, names)))
	if err != nil {
		t.Fatal(err)
	}
	for source.next(new(frame)) == nil {
	}
	if source.ng.NNames() > 0 {
		t.Error("host names are kept")
	}
	expect(t, read(t, slices.Concat(file, names), Options{}), one, "")
	expect(t, read(t, slices.Concat(file, names[:20]), Options{}), one, "truncated")

	interfaces := bytes.Repeat(block(interfaceBlock, make([]byte, 8)), 10_000)
	expect(t, read(t, slices.Concat(file, interfaces, interfaces), Options{}), one, "notes on its interfaces")
	expect(t, read(t, slices.Concat(file, interfaces, new(scene).pcapng(), interfaces), Options{}), one, "")
}
