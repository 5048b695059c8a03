package store

import (
	"unsafe"

	"github.com/hapax-rpc/hapax/internal/bufpool"
	"github.com/hapax-rpc/hapax/kvprog/internal/machine"
)

// An item is a key in memory. The key's bytes and space for its value follow this
// header in one allocation, because most of the time of a look-up goes in missing
// the CPU's cache, once for every piece. So an item must hold no pointer.
type item struct {
	revision, verifier uint64
	size, capacity     uint32 // of the value
	keyLen             uint16
	created            bool
}

const itemHeader = int(unsafe.Sizeof(item{}))

// newItem returns an item with space for a value of the given size. A value that
// has changed its size once gets space to do so again.
func newItem(key string, size int, resized bool) *item {
	before := itemHeader + len(key)
	total := (before + size + 7) &^ 7 // which aligns it
	if resized {
		total = bufpool.Size(total)
	}
	memory := make([]byte, total)
	copy(memory[itemHeader:], key)
	it := (*item)(unsafe.Pointer(&memory[0]))
	it.keyLen = uint16(len(key))
	it.capacity = uint32(total - before)
	return it
}

// body returns the key's bytes and the value's.
func (it *item) body() []byte {
	length := itemHeader + int(it.keyLen) + int(it.size)
	return unsafe.Slice((*byte)(unsafe.Pointer(it)), length)[itemHeader:]
}

// key returns the key where it lies, and will never change.
func (it *item) key() string { return unsafe.String(&it.body()[0], it.keyLen) }

func (it *item) value() []byte { return it.body()[it.keyLen:] }

func (it *item) info() machine.Info {
	return machine.Info{Revision: it.revision, Size: int(it.size), Created: it.created, Verifier: it.verifier}
}

// suits reports whether a value fits without much to spare. Otherwise a key that
// was once large would hold memory that no limit counts.
func (it *item) suits(size int) bool {
	spare := int(it.capacity) - size
	return spare >= 0 && spare <= itemHeader+int(it.keyLen)+size
}

// set overwrites the item with a value that suits it.
func (it *item) set(info machine.Info, value []byte) {
	it.revision = info.Revision
	it.verifier = info.Verifier
	it.created = info.Created
	it.size = uint32(len(value))
	copy(it.value(), value)
}
