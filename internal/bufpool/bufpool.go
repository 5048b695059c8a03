// Package bufpool recycles byte slices by size, so that a steady flow of messages
// of any length allocates nothing.
package bufpool

import (
	"math/bits"
	"sync"
	"unsafe"
)

// There are four sizes to each power of two, so at most a fifth is wasted.
const (
	smallest = 64
	largest  = 16 << 20
)

// The pools hold pointers to first bytes: a slice in an interface would allocate.
var pools [4 * 25]sync.Pool

// class returns the pool and the capacity for n bytes.
func class(n int) (index, capacity int) {
	n = max(n, smallest) - 1
	shift := bits.Len(uint(n)) - 3
	steps := n >> shift
	return 4*shift + steps, (steps + 1) << shift
}

// Size returns the capacity of Get(n).
func Size(n int) int {
	_, capacity := class(n)
	return capacity
}

// Get returns an empty slice with a capacity of n bytes or more.
func Get(n int) []byte {
	index, capacity := class(n)
	if capacity <= largest {
		if first, ok := pools[index].Get().(*byte); ok {
			return unsafe.Slice(first, capacity)[:0]
		}
	}
	return make([]byte, 0, capacity)
}

// Put takes back a slice from Get or Grow. The caller must not use it again.
func Put(b []byte) {
	if index, capacity := class(cap(b)); capacity == cap(b) && capacity <= largest {
		pools[index].Put(unsafe.SliceData(b))
	}
}

// Grow returns b, or a copy that replaces it, with the capacity for n more bytes.
func Grow(b []byte, n int) []byte {
	if n <= cap(b)-len(b) {
		return b
	}
	grown := append(Get(max(len(b)+n, 2*len(b))), b...)
	Put(b)
	return grown
}
