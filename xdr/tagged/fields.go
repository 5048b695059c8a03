package tagged

import (
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/hapax-rpc/hapax/xdr"
)

// A field is an exported field of a struct, with its tag read.
type field struct {
	options
	index    int
	typ      reflect.Type
	optional bool

	union bool
	arms  map[int64]bool // the values that a discriminant may take; nil for any

	arm       bool
	unioncase int64
}

// options are the parts of a tag that bear on how a field's type is coded.
type options struct {
	max    uint32
	opaque bool
}

var plain = options{max: xdr.Unbounded, opaque: true}

var (
	timeType = reflect.TypeFor[time.Time]()
	byteType = reflect.TypeFor[byte]()
)

func (o options) isOpaque(t reflect.Type) bool { return o.opaque && t.Elem().Kind() == reflect.Uint8 }

func (f *field) allows(discriminant int64) bool { return f.arms == nil || f.arms[discriminant] }

var fieldCache sync.Map // reflect.Type to []*field

func fieldsOf(t reflect.Type) ([]*field, error) {
	if cached, ok := fieldCache.Load(t); ok {
		return cached.([]*field), nil
	}
	var fields []*field
	var union *field
	for declared := range t.Fields() {
		if !declared.IsExported() {
			continue
		}
		f, err := parseField(declared)
		switch {
		case err != nil:
			return nil, fmt.Errorf("tagged: %v.%s: %w", t, declared.Name, err)
		case f.union:
			union = f
		case f.arm && union == nil:
			return nil, fmt.Errorf("tagged: %v.%s: unioncase comes before any field tagged union", t, declared.Name)
		case f.arm && union.arms != nil:
			union.arms[f.unioncase] = true
		}
		fields = append(fields, f)
	}
	fieldCache.Store(t, fields)
	return fields, nil
}

func parseField(declared reflect.StructField) (*field, error) {
	f := &field{options: plain, index: declared.Index[0], typ: declared.Type}
	tag := parseTag(declared.Tag.Get("xdr"))
	f.optional = tag["optional"] == "true"
	f.union = tag["union"] == "true"
	f.arm = tag["unioncase"] != ""
	f.opaque = tag["opaque"] != "false" && declared.Tag.Get("xdropaque") != "false"
	if f.union && tag["default"] != "true" && f.typ.Kind() != reflect.Bool {
		f.arms = map[int64]bool{}
	}
	if text := tag["max"]; text != "" {
		n, err := strconv.ParseUint(text, 0, 32)
		if err != nil {
			return nil, fmt.Errorf("max=%s is not a 32-bit number", text)
		}
		f.max = uint32(n)
	}
	if f.arm {
		// go-xdr compares the text, so 0x10 or 07 would never match.
		f.unioncase, _ = strconv.ParseInt(tag["unioncase"], 10, 64)
		if strconv.FormatInt(f.unioncase, 10) != tag["unioncase"] {
			return nil, fmt.Errorf("unioncase=%s is not a plain decimal number", tag["unioncase"])
		}
	}
	switch {
	case f.optional && f.typ.Kind() != reflect.Pointer:
		return nil, errors.New("an optional field must be a pointer")
	case f.union && !isDiscriminant(f.typ.Kind()):
		return nil, errors.New("a discriminant must be an integer or a bool")
	case f.arm && (f.optional || f.union || !f.opaque):
		// go-xdr would code such a field whichever arm was chosen.
		return nil, errors.New("unioncase cannot go with optional, union or opaque=false: move the field into a struct of its own")
	}
	return f, nil
}

// parseTag reads "a,b=2" as go-xdr does: a bare option is "true", and the first mention wins.
func parseTag(tag string) map[string]string {
	parsed := map[string]string{}
	for option := range strings.SplitSeq(tag, ",") {
		name, value, hasValue := strings.Cut(option, "=")
		if !hasValue {
			value = "true"
		}
		if _, seen := parsed[name]; !seen {
			parsed[name] = value
		}
	}
	return parsed
}

func isDiscriminant(k reflect.Kind) bool { return reflect.Bool <= k && k <= reflect.Uint64 }

// unsupported refuses the types that go-xdr cannot code or would panic on.
func unsupported(t reflect.Type, o options) error {
	switch t.Kind() {
	case reflect.Chan, reflect.Func, reflect.Complex64, reflect.Complex128, reflect.Uintptr, reflect.UnsafePointer:
	case reflect.Array:
		if !o.isOpaque(t) || t.Elem() == byteType {
			return nil
		}
	default:
		return nil
	}
	return fmt.Errorf("tagged: %v has no XDR form", t)
}
