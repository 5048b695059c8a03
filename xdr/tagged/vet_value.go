package tagged

import (
	"fmt"
	"math"
	"reflect"

	"github.com/hapax-rpc/hapax/xdr"
)

// vetValue fails e unless go-xdr can encode v safely and without loss. It writes nothing.
func vetValue(e *xdr.Encoder, v reflect.Value, o options) {
	if !v.IsValid() {
		e.Fail(fmt.Errorf("%w: nil, where the field is not optional", xdr.ErrValue))
		return
	}
	if err := unsupported(v.Type(), o); err != nil {
		e.Fail(err)
		return
	}
	switch v.Kind() {
	case reflect.Int:
		if v.Int() < math.MinInt32 || v.Int() > math.MaxInt32 {
			e.Fail(fmt.Errorf("%w: %d does not fit 32 bits", xdr.ErrValue, v.Int()))
		}
	case reflect.Uint:
		if v.Uint() > math.MaxUint32 {
			e.Fail(fmt.Errorf("%w: %d does not fit 32 bits", xdr.ErrValue, v.Uint()))
		}
	case reflect.String:
		vetLength(e, v, o)
	case reflect.Array:
		vetElements(e, v, o)
	case reflect.Struct:
		vetFields(e, v)
	case reflect.Pointer, reflect.Interface, reflect.Slice, reflect.Map:
		if e.Enter() {
			vetReferent(e, v, o)
			e.Leave()
		}
	}
}

// vetReferent covers the kinds through which a value can contain its own type.
func vetReferent(e *xdr.Encoder, v reflect.Value, o options) {
	switch v.Kind() {
	case reflect.Pointer:
		vetValue(e, v.Elem(), o)
	case reflect.Interface:
		vetValue(e, v.Elem(), options{max: o.max, opaque: true})
	case reflect.Slice:
		vetLength(e, v, o)
		vetElements(e, v, o)
	case reflect.Map:
		vetLength(e, v, o)
		for entry := v.MapRange(); entry.Next() && e.Err() == nil; {
			vetValue(e, entry.Key(), plain)
			vetValue(e, entry.Value(), plain)
		}
	}
}

func vetLength(e *xdr.Encoder, v reflect.Value, o options) {
	if uint64(v.Len()) > uint64(o.max) {
		e.Fail(fmt.Errorf("%w: a length of %d, and the most is %d", xdr.ErrBound, v.Len(), o.max))
	}
}

func vetElements(e *xdr.Encoder, v reflect.Value, o options) {
	for i := 0; i < v.Len() && !o.isOpaque(v.Type()) && e.Err() == nil; i++ {
		vetValue(e, v.Index(i), plain)
	}
}

func vetFields(e *xdr.Encoder, v reflect.Value) {
	fields, err := fieldsOf(v.Type())
	if err != nil {
		e.Fail(err)
	}
	var discriminant int64
	for _, f := range fields {
		member := v.Field(f.index)
		switch {
		case e.Err() != nil:
			return
		case f.arm && f.unioncase != discriminant:
			vetPointers(e, member)
		case f.optional && member.IsNil():
		default:
			vetValue(e, member, f.options)
		}
		if f.union {
			if discriminant = asDiscriminant(member); !f.allows(discriminant) {
				e.Fail(xdr.UnknownArm(v.Type().String(), discriminant))
			}
		}
	}
}

// vetPointers covers an arm that was not chosen, whose pointers go-xdr follows all the same.
func vetPointers(e *xdr.Encoder, v reflect.Value) {
	if v.Kind() == reflect.Pointer && e.Enter() {
		vetPointers(e, v.Elem())
		e.Leave()
	}
}

func asDiscriminant(v reflect.Value) int64 {
	switch {
	case v.CanInt():
		return v.Int()
	case v.CanUint():
		return int64(v.Uint())
	case v.Bool():
		return 1
	}
	return 0
}
