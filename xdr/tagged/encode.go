package tagged

import (
	"fmt"
	"math"
	"reflect"
	"time"

	"github.com/hapax-rpc/hapax/xdr"
)

func encode(e *xdr.Encoder, v reflect.Value, o options) {
	switch v.Kind() {
	case reflect.Invalid:
		e.Fail(fmt.Errorf("%w: nil, where the field is not optional", xdr.ErrValue))
	case reflect.Bool:
		e.Bool(v.Bool())
	case reflect.Int8, reflect.Int16, reflect.Int32, reflect.Int:
		n := v.Int()
		if n < math.MinInt32 || n > math.MaxInt32 {
			e.Fail(fmt.Errorf("%w: %d does not fit 32 bits", xdr.ErrValue, n))
		}
		e.Int32(int32(n))
	case reflect.Uint8, reflect.Uint16, reflect.Uint32, reflect.Uint:
		n := v.Uint()
		if n > math.MaxUint32 {
			e.Fail(fmt.Errorf("%w: %d does not fit 32 bits", xdr.ErrValue, n))
		}
		e.Uint32(uint32(n))
	case reflect.Int64:
		e.Int64(v.Int())
	case reflect.Uint64:
		e.Uint64(v.Uint())
	case reflect.Float32:
		e.Float32(float32(v.Float()))
	case reflect.Float64:
		e.Float64(v.Float())
	case reflect.String:
		e.String(v.String(), o.max)
	case reflect.Array:
		encodeArray(e, v, o)
	case reflect.Struct:
		encodeStruct(e, v)
	case reflect.Pointer, reflect.Interface, reflect.Slice, reflect.Map:
		if e.Enter() {
			encodeReferent(e, v, o)
			e.Leave()
		}
	default:
		e.Fail(noForm(v.Type()))
	}
}

// encodeReferent covers the kinds through which a value can contain its own type.
func encodeReferent(e *xdr.Encoder, v reflect.Value, o options) {
	switch {
	case v.Kind() == reflect.Pointer:
		encode(e, v.Elem(), o)
	case v.Kind() == reflect.Interface:
		encode(e, v.Elem(), options{max: o.max, opaque: true})
	case v.Kind() == reflect.Map:
		e.Count(v.Len(), o.max)
		for entry := v.MapRange(); entry.Next() && e.Err() == nil; {
			encode(e, entry.Key(), plain)
			encode(e, entry.Value(), plain)
		}
	case o.isOpaque(v.Type()):
		e.Opaque(v.Bytes(), o.max)
	default:
		e.Count(v.Len(), o.max)
		encodeElements(e, v)
	}
}

func encodeArray(e *xdr.Encoder, v reflect.Value, o options) {
	if !o.isOpaque(v.Type()) {
		encodeElements(e, v)
		return
	}
	if !v.CanAddr() { // as Bytes needs it to be
		copied := reflect.New(v.Type()).Elem()
		copied.Set(v)
		v = copied
	}
	e.FixedOpaque(v.Bytes())
}

func encodeElements(e *xdr.Encoder, v reflect.Value) {
	for i := 0; i < v.Len() && e.Err() == nil; i++ {
		encode(e, v.Index(i), plain)
	}
}

func encodeStruct(e *xdr.Encoder, v reflect.Value) {
	if v.Type() == timeType {
		e.String(v.Interface().(time.Time).Format(time.RFC3339Nano), xdr.Unbounded)
		return
	}
	s := structOf(v.Type())
	if s.mistake != nil {
		e.Fail(s.mistake)
	}
	var discriminant int64
	for _, f := range s.fields {
		member := v.Field(f.index)
		switch {
		case f.arm && f.unioncase != discriminant:
		case f.optional && member.IsNil():
			e.Bool(false)
		case f.optional:
			e.Bool(true)
			encode(e, member, f.options)
		default:
			encode(e, member, f.options)
		}
		if f.union {
			discriminant = asDiscriminant(member)
		}
	}
}
