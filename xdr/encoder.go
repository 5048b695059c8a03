package xdr

import (
	"encoding/binary"
	"math"
	"slices"
	"unsafe"
)

// minAside is the shortest data that is worth setting aside.
const minAside = 16 << 10

// An Encoder appends XDR values to a byte slice. The zero value is ready to use.
// After an error its bytes mean nothing.
type Encoder struct {
	buf   []byte
	err   error
	depth int

	allocate func(n int) []byte
	borrowed []byte
	aside    []byte // data that belongs in buf, at asideAt
	asideAt  int
}

// Reset clears any error and makes e append to dst.
func (e *Encoder) Reset(dst []byte) { *e = Encoder{buf: dst} }

// Bytes returns the slice given to Reset, with all that was appended since.
func (e *Encoder) Bytes() []byte {
	if e.aside != nil {
		e.grow(len(e.aside))
		e.buf = slices.Insert(e.buf, e.asideAt, e.aside...)
		e.aside = nil
	}
	return e.buf
}

// Len returns the length of [Encoder.Bytes].
func (e *Encoder) Len() int { return len(e.buf) + len(e.aside) }

// SetAside lets a transport send one large value separately from the rest of the encoding.
// Until the next Reset, e may keep one opaque or string of 16 KiB or more out of its
// buffer. [Encoder.Parts] returns that value.
//
// If borrowed is not nil, e sets aside only a value that lies within borrowed, and does
// not copy it. Otherwise e sets aside the first large value, by appending it to the empty
// slice that allocate returns.
//
// When e's own buffer grows past 16 KiB, its memory comes from allocate too.
func (e *Encoder) SetAside(borrowed []byte, allocate func(n int) []byte) {
	e.borrowed = borrowed
	e.allocate = allocate
}

// Parts returns the bytes of [Encoder.Bytes] as three slices, without copying. The middle
// one is the value that [Encoder.SetAside] kept out of the buffer. If there is no such
// value, head has all the bytes.
func (e *Encoder) Parts() (head, aside, tail []byte) {
	if e.aside == nil {
		return e.buf, nil, nil
	}
	return e.buf[:e.asideAt], e.aside, e.buf[e.asideAt:]
}

// Err returns the first error, or nil.
func (e *Encoder) Err() error { return e.err }

// Fail records err, unless there already is an error.
func (e *Encoder) Fail(err error) {
	if e.err == nil {
		e.err = err
	}
}

// Int32 writes an int or an enum (§4.1, §4.3).
func (e *Encoder) Int32(v int32) { e.Uint32(uint32(v)) }

// Uint32 writes an unsigned int (§4.2).
func (e *Encoder) Uint32(v uint32) {
	e.buf = append(e.buf, byte(v>>24), byte(v>>16), byte(v>>8), byte(v))
}

// Bool writes a bool (§4.4), or whether optional data follows (§4.19).
func (e *Encoder) Bool(v bool) {
	var word uint32
	if v {
		word = 1
	}
	e.Uint32(word)
}

// Int64 writes a hyper (§4.5).
func (e *Encoder) Int64(v int64) { e.Uint64(uint64(v)) }

// Uint64 writes an unsigned hyper (§4.5).
func (e *Encoder) Uint64(v uint64) { e.buf = binary.BigEndian.AppendUint64(e.buf, v) }

// Float32 writes a float (§4.6).
func (e *Encoder) Float32(v float32) { e.Uint32(math.Float32bits(v)) }

// Float64 writes a double (§4.7).
func (e *Encoder) Float64(v float64) { e.Uint64(math.Float64bits(v)) }

// Quadruple writes a quadruple (§4.8).
func (e *Encoder) Quadruple(v Quadruple) { e.buf = append(e.buf, v[:]...) }

// FixedOpaque writes b and its padding, with no length (§4.9).
func (e *Encoder) FixedOpaque(b []byte) {
	e.buf = append(e.buf, b...)
	for range padding(len(b)) {
		e.buf = append(e.buf, 0)
	}
}

// Opaque writes variable-length data of at most bound bytes (§4.10).
func (e *Encoder) Opaque(b []byte, bound uint32) {
	e.String(unsafe.String(unsafe.SliceData(b), len(b)), bound) // which only copies it
}

// String writes a string of at most bound bytes (§4.11).
func (e *Encoder) String(s string, bound uint32) {
	if uint64(len(s)) > uint64(bound) {
		e.Fail(overBound(uint64(len(s)), bound))
		return
	}
	if len(s) >= minAside && e.setAside(s) {
		return
	}
	at, size := len(e.buf), 4+len(s)+padding(len(s))
	if size > cap(e.buf)-at {
		e.grow(size)
	}
	e.buf = e.buf[:at+size]
	b := e.buf[at:]
	binary.BigEndian.PutUint32(b[size-4:], 0) // the padding, under what follows
	binary.BigEndian.PutUint32(b, uint32(len(s)))
	copy(b[4:], s)
}

// grow gives the buffer the capacity for n more bytes.
func (e *Encoder) grow(n int) {
	size := len(e.buf) + n
	if e.allocate != nil && size >= minAside && size > cap(e.buf) {
		e.buf = append(e.allocate(max(size, 2*len(e.buf))), e.buf...)
	}
	e.buf = slices.Grow(e.buf, n)
}

func (e *Encoder) setAside(s string) bool {
	at := uintptr(unsafe.Pointer(unsafe.StringData(s))) - uintptr(unsafe.Pointer(unsafe.SliceData(e.borrowed)))
	switch {
	case e.aside != nil:
		return false
	case len(s) <= len(e.borrowed) && at <= uintptr(len(e.borrowed)-len(s)):
		e.aside = e.borrowed[at:][:len(s)]
	case e.borrowed == nil && e.allocate != nil:
		e.aside = append(e.allocate(len(s)), s...)
	default:
		return false
	}
	e.Uint32(uint32(len(s)))
	e.asideAt = len(e.buf)
	e.buf = append(e.buf, "\x00\x00\x00"[:padding(len(s))]...)
	return true
}

// Count writes the length of an array of at most bound elements (§4.13).
// The caller then writes the elements.
func (e *Encoder) Count(n int, bound uint32) {
	if uint64(n) > uint64(bound) {
		e.Fail(overBound(uint64(n), bound))
		return
	}
	e.Uint32(uint32(n))
}

// Enter begins a value of a recursive type. It reports false after an error or
// past [MaxDepth]; otherwise the caller writes the value and calls Leave.
func (e *Encoder) Enter() bool {
	if e.depth >= MaxDepth {
		e.Fail(ErrDepth)
	}
	if e.err != nil {
		return false
	}
	e.depth++
	return true
}

// Leave ends the value that Enter began.
func (e *Encoder) Leave() { e.depth-- }
