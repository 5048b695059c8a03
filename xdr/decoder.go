package xdr

import (
	"encoding/binary"
	"fmt"
	"math"
	"unsafe"
)

// The default memory budget. A Go value may be much larger than its encoding,
// as when a union's arm is void, so the bytes left are not bound enough.
const (
	baseBudget    = 4 << 20
	budgetPerByte = 16
)

// A Decoder reads XDR values from a byte slice. After an error every read
// returns a zero value. Padding need not be zero, since peers don't insist on it.
type Decoder struct {
	buf    []byte
	at     int
	err    error
	spent  uint64 // bytes reserved for arrays and optional data
	budget uint64 // 0 for the default
	depth  int32
	borrow bool
}

// Reset makes d a new Decoder that reads from b.
func (d *Decoder) Reset(b []byte) { *d = Decoder{buf: b} }

// Borrow makes Opaque and String, until the next Reset, return views of the input
// instead of copies. They are valid only while the input is unchanged, so clone
// any that you keep, strings too.
func (d *Decoder) Borrow() { d.borrow = true }

// SetBudget sets, until the next Reset, how many bytes of arrays and optional data
// may be allocated. The default is 4 MiB plus 16 times the length of the input.
func (d *Decoder) SetBudget(bytes int) { d.budget = uint64(max(bytes, 1)) }

// Rest returns the input that has not been read.
func (d *Decoder) Rest() []byte { return d.buf[d.at:] }

// Err returns the first error, or nil.
func (d *Decoder) Err() error { return d.err }

// Fail records err, unless there already is an error.
func (d *Decoder) Fail(err error) {
	if d.err == nil {
		d.err = err
	}
	d.at = len(d.buf) // so that no read needs to look at d.err
}

// Int32 reads an int or an enum (§4.1, §4.3).
func (d *Decoder) Int32() int32 { return int32(d.Uint32()) }

// Uint32 reads an unsigned int (§4.2).
func (d *Decoder) Uint32() uint32 {
	b := d.buf[d.at:]
	if len(b) < 4 {
		d.Fail(ErrShort)
		return 0
	}
	d.at += 4
	return binary.BigEndian.Uint32(b)
}

// Bool reads a bool (§4.4), or whether optional data follows (§4.19).
func (d *Decoder) Bool() bool {
	word := d.Uint32()
	if word > 1 {
		d.Fail(fmt.Errorf("%w: %d is not a bool", ErrValue, word))
	}
	return word == 1
}

// Int64 reads a hyper (§4.5).
func (d *Decoder) Int64() int64 { return int64(d.Uint64()) }

// Uint64 reads an unsigned hyper (§4.5).
func (d *Decoder) Uint64() uint64 {
	b := d.buf[d.at:]
	if len(b) < 8 {
		d.Fail(ErrShort)
		return 0
	}
	d.at += 8
	return binary.BigEndian.Uint64(b)
}

// Float32 reads a float (§4.6).
func (d *Decoder) Float32() float32 { return math.Float32frombits(d.Uint32()) }

// Float64 reads a double (§4.7).
func (d *Decoder) Float64() float64 { return math.Float64frombits(d.Uint64()) }

// Quadruple reads a quadruple (§4.8).
func (d *Decoder) Quadruple() (v Quadruple) {
	d.FixedOpaque(v[:])
	return v
}

// FixedOpaque fills dst, and skips the padding (§4.9).
func (d *Decoder) FixedOpaque(dst []byte) {
	b := d.Rest()
	if len(b) < len(dst)+padding(len(dst)) {
		d.Fail(ErrShort)
		clear(dst)
		return
	}
	d.at += copy(dst, b) + padding(len(dst))
}

// Opaque reads variable-length data of at most bound bytes (§4.10).
// Empty data gives nil.
func (d *Decoder) Opaque(bound uint32) []byte {
	rest := d.Rest()
	if len(rest) < 4 {
		d.Fail(ErrShort)
		return nil
	}
	n := uint64(binary.BigEndian.Uint32(rest))
	size := 4 + (n+3)&^3
	if n > uint64(bound) || size > uint64(len(rest)) {
		d.refuse(n, bound)
		return nil
	}
	d.at += int(size)
	view := rest[4 : 4+n : 4+n]
	switch {
	case n == 0:
		return nil
	case d.borrow:
		return view
	}
	clone := make([]byte, len(view))
	copy(clone, view)
	return clone
}

// String reads a string of at most bound bytes (§4.11). They may be any bytes.
func (d *Decoder) String(bound uint32) string {
	b := d.Opaque(bound) // a copy that nothing else refers to, unless it is borrowed
	return unsafe.String(unsafe.SliceData(b), len(b))
}

// refuse fails because of a length that is over its bound or the bytes left.
func (d *Decoder) refuse(n uint64, bound uint32) {
	if n > uint64(bound) {
		d.Fail(overBound(n, bound))
	}
	d.Fail(ErrShort)
}

// Count reads the length of an array of at most bound elements (§4.13), each of
// which takes at least wireSize bytes of input and goSize bytes of memory.
// It is safe to allocate as many elements as it returns.
func (d *Decoder) Count(bound uint32, wireSize, goSize int) int {
	n := d.Uint32()
	switch {
	case n > bound || wireSize > 0 && uint64(n) > uint64(len(d.Rest())/wireSize):
		d.refuse(uint64(n), bound)
	case d.spend(uint64(n) * uint64(min(max(goSize, 1), math.MaxInt32))):
		return int(n)
	}
	return 0
}

// Reserve reports whether the budget allows one more value of goSize bytes, such as the
// target of a pointer. If it does not, Reserve records [ErrBudget]. After an earlier error
// it reports false too.
func (d *Decoder) Reserve(goSize int) bool { return d.spend(uint64(goSize)) }

func (d *Decoder) spend(bytes uint64) bool {
	budget := d.budget
	if budget == 0 {
		budget = baseBudget + budgetPerByte*uint64(len(d.buf))
	}
	d.spent += bytes
	if d.spent > budget {
		d.Fail(ErrBudget)
	}
	return d.err == nil
}

// Enter begins a value of a recursive type. It reports false after an error or
// past [MaxDepth]; otherwise the caller reads the value and calls Leave.
func (d *Decoder) Enter() bool {
	if d.depth >= MaxDepth {
		d.Fail(ErrDepth)
	}
	if d.err != nil {
		return false
	}
	d.depth++
	return true
}

// Leave ends the value that Enter began.
func (d *Decoder) Leave() { d.depth-- }
