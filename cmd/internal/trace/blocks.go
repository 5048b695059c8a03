package trace

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
)

// Types of pcapng block.
const (
	sectionBlock    = 0x0a0d0d0a
	interfaceBlock  = 1
	namesBlock      = 4
	statisticsBlock = 5
)

const (
	maxInterfaceBytes = 8 << 20 // in a section
	interfaceOverhead = 512
)

var errManyInterfaces = fmt.Errorf("it has over %d MiB of notes on its interfaces", maxInterfaceBytes>>20)

// blocks reads a pcapng file for pcapgo, which keeps all that a section says
// of host names and interfaces. It leaves out the names, and bounds the rest.
type blocks struct {
	in         *bufio.Reader
	order      binary.ByteOrder
	left       int64 // of the block being read
	interfaces int64
}

func (b *blocks) Read(p []byte) (int, error) {
	for b.left == 0 {
		if err := b.next(); err != nil {
			return 0, err
		}
	}
	n, err := b.in.Read(p[:min(int64(len(p)), b.left)])
	b.left -= int64(n)
	return n, err
}

func (b *blocks) next() error {
	head, err := b.in.Peek(12)
	if err != nil {
		if b.left = int64(len(head)); b.left > 0 { // pcapgo reports the cut
			return nil
		}
		return err
	}
	kind := b.order.Uint32(head)
	if kind == sectionBlock {
		if b.order, b.interfaces = binary.LittleEndian, 0; head[8] == 0x1a {
			b.order = binary.BigEndian
		}
	}
	if b.left = int64(b.order.Uint32(head[4:])); b.left < int64(len(head)) {
		return fmt.Errorf("a block claims a length of %d", b.left)
	}
	switch kind {
	case namesBlock:
		_, err = io.CopyN(io.Discard, b.in, b.left)
		if b.left = 0; err == io.EOF {
			return io.ErrUnexpectedEOF
		}
	case interfaceBlock:
		b.interfaces += b.left + interfaceOverhead
	case statisticsBlock:
		b.interfaces += b.left
	}
	if b.interfaces > maxInterfaceBytes {
		return errManyInterfaces
	}
	return err
}
