package tagged

import (
	"bytes"
	"fmt"
	"reflect"
	"time"
	"unsafe"

	"github.com/hapax-rpc/hapax/xdr"
)

// mapOverhead is what a map is charged beyond its entries: a header and a first bucket.
const mapOverhead = 64

// decode fills v, which is zero and can be set. It charges d before it allocates.
func decode(d *xdr.Decoder, v reflect.Value, o options) {
	switch v.Kind() {
	case reflect.Bool:
		v.SetBool(d.Bool())
	case reflect.Int8, reflect.Int16, reflect.Int32, reflect.Int:
		n := int64(d.Int32())
		if v.OverflowInt(n) {
			d.Fail(fmt.Errorf("%w: %d does not fit %v", xdr.ErrValue, n, v.Type()))
		}
		v.SetInt(n)
	case reflect.Uint8, reflect.Uint16, reflect.Uint32, reflect.Uint:
		n := uint64(d.Uint32())
		if v.OverflowUint(n) {
			d.Fail(fmt.Errorf("%w: %d does not fit %v", xdr.ErrValue, n, v.Type()))
		}
		v.SetUint(n)
	case reflect.Int64:
		v.SetInt(d.Int64())
	case reflect.Uint64:
		v.SetUint(d.Uint64())
	case reflect.Float32:
		v.SetFloat(float64(d.Float32()))
	case reflect.Float64:
		v.SetFloat(d.Float64())
	case reflect.String:
		b := ownOpaque(d, o.max)
		v.SetString(unsafe.String(unsafe.SliceData(b), len(b)))
	case reflect.Array:
		if o.isOpaque(v.Type()) {
			d.FixedOpaque(v.Bytes())
		} else {
			decodeElements(d, v)
		}
	case reflect.Struct:
		decodeStruct(d, v)
	case reflect.Pointer, reflect.Slice, reflect.Map:
		if d.Enter() {
			decodeReferent(d, v, o)
			d.Leave()
		}
	case reflect.Interface:
		d.Fail(fmt.Errorf("tagged: cannot decode into the interface type %v", v.Type()))
	default:
		d.Fail(noForm(v.Type()))
	}
}

// ownOpaque is d.Opaque, but copies even if d borrows.
func ownOpaque(d *xdr.Decoder, bound uint32) []byte {
	input := d.Rest()
	b := d.Opaque(bound)
	if len(b) > 0 && &b[0] == &input[4] {
		return bytes.Clone(b)
	}
	return b
}

// decodeReferent covers the kinds through which a value can contain its own type.
func decodeReferent(d *xdr.Decoder, v reflect.Value, o options) {
	switch {
	case v.Kind() == reflect.Pointer:
		if allocate(d, v) {
			decode(d, v.Elem(), o)
		}
	case v.Kind() == reflect.Map:
		decodeMap(d, v, o)
	case o.isOpaque(v.Type()):
		v.SetBytes(ownOpaque(d, o.max))
	default:
		n := count(d, o.max, v.Type().Elem())
		v.Grow(n)
		v.SetLen(n)
		v.SetCap(n)
		decodeElements(d, v)
	}
}

// allocate points v to a zero value, if the budget allows.
func allocate(d *xdr.Decoder, v reflect.Value) bool {
	elem := v.Type().Elem()
	if !d.Reserve(max(int(elem.Size()), 1)) {
		return false
	}
	v.Set(reflect.New(elem))
	return true
}

// count reads how many elements follow, each made of parts, and charges d for them.
// It refuses at once a number that the input or the budget could never cover.
func count(d *xdr.Decoder, bound uint32, parts ...reflect.Type) int {
	var size int
	var least cost
	for _, t := range parts {
		size += max(int(t.Size()), 1)
		least = least.plus(leastCost(t, plain))
	}
	trial := *d // pointers are charged as they are met, so only a copy is charged for them here
	trial.Count(bound, least.wire, size+least.pointees)
	if trial.Err() != nil {
		d.Fail(trial.Err())
	}
	return d.Count(bound, least.wire, size)
}

func decodeElements(d *xdr.Decoder, v reflect.Value) {
	for i := 0; i < v.Len() && d.Err() == nil; i++ {
		decode(d, v.Index(i), plain)
	}
}

func decodeMap(d *xdr.Decoder, v reflect.Value, o options) {
	if !d.Reserve(mapOverhead) {
		return
	}
	t := v.Type()
	v.Set(reflect.MakeMap(t))
	for n := count(d, o.max, t.Key(), t.Elem()); n > 0 && d.Err() == nil; n-- {
		key, elem := reflect.New(t.Key()).Elem(), reflect.New(t.Elem()).Elem()
		decode(d, key, plain)
		decode(d, elem, plain)
		v.SetMapIndex(key, elem)
	}
}

func decodeStruct(d *xdr.Decoder, v reflect.Value) {
	if v.Type() == timeType {
		when, err := time.Parse(time.RFC3339, d.String(xdr.Unbounded))
		if err != nil {
			d.Fail(fmt.Errorf("%w: %.200v", xdr.ErrValue, err))
		}
		v.Set(reflect.ValueOf(when))
		return
	}
	s := structOf(v.Type())
	if s.mistake != nil {
		d.Fail(s.mistake)
	}
	var discriminant int64
	for _, f := range s.fields {
		member := v.Field(f.index)
		switch {
		case f.arm && f.unioncase != discriminant:
			fillPointers(d, member)
		case !f.optional || d.Bool():
			decode(d, member, f.options)
		}
		if f.union {
			discriminant = asDiscriminant(member)
		}
	}
}

// fillPointers covers an arm that was not chosen. go-xdr leaves no nil there, and programs rely on it.
func fillPointers(d *xdr.Decoder, v reflect.Value) {
	if v.Kind() == reflect.Pointer && allocate(d, v) && d.Enter() {
		fillPointers(d, v.Elem())
		d.Leave()
	}
}
