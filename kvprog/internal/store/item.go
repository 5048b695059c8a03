package store

import (
	"encoding/binary"
	"unsafe"

	"github.com/hapax-rpc/hapax/internal/bufpool"
	"github.com/hapax-rpc/hapax/kvprog/internal/machine"
)

// An item is a key in memory: a header, the key, and room for the value, in one
// piece. Most of the time of a look-up goes in missing the CPU's cache, once for
// every piece.
type item []byte

// The header's fields, by offset.
const (
	atRevision = 0
	atVerifier = 8
	atSize     = 16
	atCreated  = 20
	atKey      = 21
)

// newItem returns an item, and the key as it lies there and will never change.
// A value that has changed its size once gets room to do so again.
func newItem(key string, size int, resized bool) (item, string) {
	if size += atKey + len(key); resized {
		size = bufpool.Size(size)
	}
	it := make(item, size)
	copy(it[atKey:], key)
	return it, unsafe.String(&it[atKey], len(key))
}

// suits reports whether a value fits without much to spare. Otherwise a key that
// was once large would hold memory that no limit counts.
func (it item) suits(key string, size int) bool {
	need := atKey + len(key) + size
	return need <= len(it) && len(it) <= 2*need+32
}

func (it item) info() machine.Info {
	return machine.Info{
		Revision: binary.NativeEndian.Uint64(it[atRevision:]),
		Verifier: binary.NativeEndian.Uint64(it[atVerifier:]),
		Size:     int(binary.NativeEndian.Uint32(it[atSize:])),
		Created:  it[atCreated] != 0,
	}
}

func (it item) value(key string) []byte {
	return it[atKey+len(key):][:binary.NativeEndian.Uint32(it[atSize:])]
}

func (it item) set(key string, info machine.Info, value []byte) {
	binary.NativeEndian.PutUint64(it[atRevision:], info.Revision)
	binary.NativeEndian.PutUint64(it[atVerifier:], info.Verifier)
	binary.NativeEndian.PutUint32(it[atSize:], uint32(len(value)))
	if it[atCreated] = 0; info.Created {
		it[atCreated] = 1
	}
	copy(it[atKey+len(key):], value)
}
