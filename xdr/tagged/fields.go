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
	index     int
	typ       reflect.Type
	optional  bool
	union     bool
	arm       bool
	unioncase int64
}

// options are the parts of a tag that bear on how a field's type is coded.
type options struct {
	max    uint32
	opaque bool
}

var plain = options{max: xdr.Unbounded, opaque: true}

var timeType = reflect.TypeFor[time.Time]()

func (o options) isOpaque(t reflect.Type) bool { return o.opaque && t.Elem().Kind() == reflect.Uint8 }

// A structure is what a struct type's tags say.
type structure struct {
	fields  []*field
	least   cost
	mistake error // in the tags; then there are no fields
}

var structures sync.Map // reflect.Type to *structure

func structOf(t reflect.Type) *structure {
	s, ok := structures.Load(t)
	if !ok {
		s, _ = structures.LoadOrStore(t, parseStruct(t))
	}
	return s.(*structure)
}

func parseStruct(t reflect.Type) *structure {
	s := new(structure)
	inUnion := false
	for declared := range t.Fields() {
		if !declared.IsExported() {
			continue
		}
		f, err := parseField(declared)
		if err == nil && f.arm && !inUnion {
			err = errors.New("unioncase comes before any field tagged union")
		}
		if err != nil {
			return &structure{mistake: fmt.Errorf("tagged: %v.%s: %w", t, declared.Name, err)}
		}
		inUnion = inUnion || f.union
		s.fields = append(s.fields, f)
		switch {
		case f.optional:
			s.least.wire += 4
		case !f.arm || f.typ.Kind() == reflect.Pointer:
			s.least = s.least.plus(leastCost(f.typ, f.options))
		}
	}
	return s
}

func parseField(declared reflect.StructField) (*field, error) {
	f := &field{options: plain, index: declared.Index[0], typ: declared.Type}
	tag := parseTag(declared.Tag.Get("xdr"))
	f.optional = tag["optional"] == "true"
	f.union = tag["union"] == "true"
	f.arm = tag["unioncase"] != ""
	f.opaque = tag["opaque"] != "false" && declared.Tag.Get("xdropaque") != "false"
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

func noForm(t reflect.Type) error { return fmt.Errorf("tagged: %v has no XDR form", t) }

// A cost is a number of bytes on the wire, and in what a value's pointers point to.
type cost struct{ wire, pointees int }

func (c cost) plus(other cost) cost { return cost{c.wire + other.wire, c.pointees + other.pointees} }

// leastCost returns no more than any value of t costs. It does not look behind pointers.
func leastCost(t reflect.Type, o options) cost {
	switch t.Kind() {
	case reflect.Pointer:
		return cost{pointees: int(t.Elem().Size())}
	case reflect.Struct:
		return structOf(t).least
	case reflect.Array:
		if o.isOpaque(t) {
			return cost{wire: t.Len()}
		}
		elem := leastCost(t.Elem(), plain)
		return cost{t.Len() * elem.wire, t.Len() * elem.pointees}
	}
	return cost{wire: 4}
}
