// Package tagged lets structs written for github.com/rasky/go-xdr serve as
// RPC arguments and results.
//
// go-xdr does the encoding and decoding, so the bytes are the ones that it has
// always written. It trusts its input, though, so this package goes over the
// value or the bytes first, under the limits of package xdr, and refuses:
//
//   - a length that the remaining bytes or the memory budget cannot cover
//   - nesting past the depth limit, which includes long linked lists and cycles
//   - a nil pointer that is not optional, and an int that does not fit 32 bits
//   - a discriminant that no arm of its union claims
//
// It is far slower than the code that "hapax gen" writes.
//
// # Tags
//
// The key is "xdr", and options are separated by commas. The last two are this
// package's own; go-xdr ignores them.
//
//	optional      a pointer that may be nil
//	opaque=false  bytes that are an array of integers
//	union         the discriminant of the fields that follow
//	unioncase=N   a field that is present when the discriminant is N
//	default       beside union: every unclaimed value is a void arm
//	max=N         the bound of a string, slice or map
//
// A field of type struct{} declares a single void arm. Both values of a bool
// discriminant are always accepted. Interface fields can be encoded only.
package tagged

import (
	"bytes"
	"fmt"
	"reflect"

	goxdr "github.com/rasky/go-xdr/xdr2"

	"github.com/hapax-rpc/hapax/xdr"
)

// A Value is a Go value that is an [xdr.Marshaler] and an [xdr.Unmarshaler] by
// way of its tags.
type Value struct{ v any }

// Of wraps v, which must be a non-nil pointer if it is to be decoded into.
func Of(v any) Value { return Value{v} }

// EncodeXDR appends the value to e.
func (v Value) EncodeXDR(e *xdr.Encoder) {
	vetValue(e, reflect.ValueOf(v.v), plain)
	if e.Err() != nil {
		return
	}
	var buf bytes.Buffer
	if _, err := goxdr.Marshal(&buf, v.v); err != nil {
		e.Fail(err)
		return
	}
	e.FixedOpaque(buf.Bytes())
}

// DecodeXDR replaces the whole value with the next one in d. It always copies.
// On an error the value is left as it was.
func (v Value) DecodeXDR(d *xdr.Decoder) {
	target := reflect.ValueOf(v.v)
	if target.Kind() != reflect.Pointer || target.IsNil() {
		d.Fail(fmt.Errorf("tagged: decoding needs a non-nil pointer, not %T", v.v))
		return
	}
	t, input := target.Type().Elem(), d.Rest()
	vetBytes(d, t, plain)
	if d.Err() != nil {
		return
	}
	// In a used value go-xdr would keep old optionals and the tails of old slices.
	fresh := reflect.New(t)
	vetted := input[:len(input)-len(d.Rest())]
	if _, err := goxdr.Unmarshal(bytes.NewReader(vetted), fresh.Interface()); err != nil {
		d.Fail(fmt.Errorf("%w: %v", xdr.ErrValue, err))
		return
	}
	target.Elem().Set(fresh.Elem())
}
