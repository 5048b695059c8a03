// Package xdr encodes and decodes the External Data Representation of RFC 4506.
//
// An [Encoder] appends to a byte slice and a [Decoder] reads from one. Both keep their
// first error, so a codec is a plain run of calls with one check at its end. Codecs are
// usually written by "hapax gen" from a .x file.
//
// Decoding is safe on hostile input: a length is checked against its bound, the
// bytes left and a memory budget before anything is allocated for it.
package xdr

import (
	"errors"
	"fmt"
	"math"
)

// Unbounded is the bound of a string, opaque or array declared with "<>".
const Unbounded = math.MaxUint32

// MaxDepth is how deeply the values of a recursive type may nest. A linked list
// is walked in a loop, and its length does not count.
const MaxDepth = 1000

// The errors of this package wrap one of these.
var (
	ErrShort  = errors.New("xdr: data is cut short")
	ErrBound  = errors.New("xdr: length is over its bound")
	ErrValue  = errors.New("xdr: invalid value")
	ErrDepth  = errors.New("xdr: values nest too deeply")
	ErrBudget = errors.New("xdr: data needs more memory than its budget")
)

// Quadruple is an IEEE 754 binary128 number, most significant byte first.
// Go has no arithmetic for it.
type Quadruple [16]byte

// A Marshaler can write itself to an Encoder.
type Marshaler interface {
	EncodeXDR(*Encoder)
}

// An Unmarshaler can read itself from a Decoder.
type Unmarshaler interface {
	DecodeXDR(*Decoder)
}

// Append appends the encoding of v to dst. On an error it returns dst.
func Append(dst []byte, v Marshaler) ([]byte, error) {
	e := Encoder{buf: dst}
	v.EncodeXDR(&e)
	if e.err != nil {
		return dst, e.err
	}
	return e.buf, nil
}

// Unmarshal decodes v from the start of b. Like other implementations, it
// ignores any bytes after the value. The result does not refer to b.
func Unmarshal(b []byte, v Unmarshaler) error {
	d := Decoder{buf: b}
	v.DecodeXDR(&d)
	return d.err
}

// UnknownArm returns the error for a discriminant that selects no arm of the
// named union. It wraps [ErrValue].
func UnknownArm(union string, discriminant int64) error {
	return fmt.Errorf("%w: union %s has no arm for %d", ErrValue, union, discriminant)
}

func overBound(n uint64, bound uint32) error {
	return fmt.Errorf("%w: %d, and at most %d is allowed", ErrBound, n, bound)
}

// padding is the number of bytes that bring n up to a multiple of four (§3).
func padding(n int) int { return -n & 3 }
