package tagged

import (
	"fmt"
	"reflect"

	"github.com/hapax-rpc/hapax/xdr"
)

// mapOverhead is what a map is charged beyond its entries: a header and a first group of slots.
const mapOverhead = 64

// vetBytes reads past a value of type t, and charges d with the memory that go-xdr will take for it.
func vetBytes(d *xdr.Decoder, t reflect.Type, o options) {
	if err := unsupported(t, o); err != nil {
		d.Fail(err)
		return
	}
	switch t.Kind() {
	case reflect.Interface:
		d.Fail(fmt.Errorf("tagged: cannot decode into the interface type %v", t))
	case reflect.String:
		d.Opaque(o.max)
	case reflect.Array:
		skipArray(d, t, o)
	case reflect.Struct:
		skipFields(d, t)
	case reflect.Pointer, reflect.Slice, reflect.Map:
		if d.Enter() {
			skipReferent(d, t, o)
			d.Leave()
		}
	default:
		readScalar(d, t.Kind())
	}
}

// readScalar returns the scalar as a discriminant.
func readScalar(d *xdr.Decoder, k reflect.Kind) int64 {
	switch k {
	case reflect.Int64, reflect.Uint64, reflect.Float64:
		return d.Int64()
	case reflect.Uint8, reflect.Uint16, reflect.Uint32, reflect.Uint:
		return int64(d.Uint32())
	}
	return int64(d.Int32())
}

func skipArray(d *xdr.Decoder, t reflect.Type, o options) {
	if !o.isOpaque(t) {
		skipEach(d, t.Len(), t.Elem())
		return
	}
	for n := 0; n < t.Len() && d.Err() == nil; n += 4 {
		d.Uint32()
	}
}

// skipReferent covers the kinds through which a value can contain its own type.
func skipReferent(d *xdr.Decoder, t reflect.Type, o options) {
	size := max(int(t.Elem().Size()), 1) // so that the budget also bounds a count of empty structs
	switch {
	case t.Kind() == reflect.Pointer:
		if d.Reserve(size) {
			vetBytes(d, t.Elem(), o)
		}
	case t.Kind() == reflect.Map:
		size += int(t.Key().Size())
		if d.Reserve(mapOverhead) {
			skipEach(d, d.Count(o.max, 0, size), t.Key(), t.Elem())
		}
	case o.isOpaque(t):
		d.Opaque(o.max)
	default:
		skipEach(d, d.Count(o.max, 0, size), t.Elem())
	}
}

func skipEach(d *xdr.Decoder, n int, parts ...reflect.Type) {
	for ; n > 0 && d.Err() == nil; n-- {
		for _, t := range parts {
			vetBytes(d, t, plain)
		}
	}
}

func skipFields(d *xdr.Decoder, t reflect.Type) {
	if t == timeType {
		d.Opaque(xdr.Unbounded)
		return
	}
	fields, err := fieldsOf(t)
	if err != nil {
		d.Fail(err)
	}
	var discriminant int64
	for _, f := range fields {
		switch {
		case d.Err() != nil:
			return
		case f.union:
			if discriminant = readScalar(d, f.typ.Kind()); !f.allows(discriminant) {
				d.Fail(xdr.UnknownArm(t.String(), discriminant))
			}
		case f.arm && f.unioncase != discriminant:
			reservePointers(d, f.typ)
		case !f.optional || d.Bool():
			vetBytes(d, f.typ, f.options)
		}
	}
}

// reservePointers covers an arm that was not chosen, whose pointers go-xdr fills all the same.
func reservePointers(d *xdr.Decoder, t reflect.Type) {
	if t.Kind() == reflect.Pointer && d.Reserve(int(t.Elem().Size())) && d.Enter() {
		reservePointers(d, t.Elem())
		d.Leave()
	}
}
