// Package tagged lets structs written for github.com/rasky/go-xdr serve as
// RPC arguments and results.
//
// It writes and reads the bytes that go-xdr does, without importing it. As in go-xdr,
// a discriminant that no arm claims selects a void arm. Unlike go-xdr it keeps to the
// limits of package xdr, and refuses:
//
//   - a length that the remaining bytes or the memory budget cannot cover
//   - nesting past the depth limit, which includes long linked lists and cycles
//   - a nil pointer that is not optional, and an int that does not fit 32 bits
//   - tags for which go-xdr would not write the union that they describe
//
// It works by reflection, so it is slower than the code that "hapax gen" writes.
//
// # Tags
//
// The key is "xdr", and options are separated by commas. The option max is this package's
// own, and go-xdr ignores it. Unknown options are ignored.
//
//	optional      a pointer that may be nil
//	opaque=false  bytes that are an array of integers
//	union         the discriminant of the fields that follow
//	unioncase=N   a field that is present when the discriminant is N
//	max=N         the bound of a string, slice or map
//
// Interface fields can be encoded only.
package tagged

import (
	"fmt"
	"reflect"

	"github.com/hapax-rpc/hapax/xdr"
)

// A Value is a Go value that is an [xdr.Marshaler] and an [xdr.Unmarshaler] by
// way of its tags.
type Value struct{ v any }

// Of wraps v, which must be a non-nil pointer if it is to be decoded into.
func Of(v any) Value { return Value{v} }

// EncodeXDR appends the value to e.
func (v Value) EncodeXDR(e *xdr.Encoder) {
	encode(e, reflect.ValueOf(v.v), plain)
}

// DecodeXDR replaces the whole value with the next one in d. It always copies.
// On an error the value is left as it was.
func (v Value) DecodeXDR(d *xdr.Decoder) {
	target := reflect.ValueOf(v.v)
	if target.Kind() != reflect.Pointer || target.IsNil() {
		d.Fail(fmt.Errorf("tagged: decoding needs a non-nil pointer, not %T", v.v))
		return
	}
	fresh := reflect.New(target.Type().Elem()).Elem()
	decode(d, fresh, plain)
	if d.Err() == nil {
		target.Elem().Set(fresh)
	}
}
