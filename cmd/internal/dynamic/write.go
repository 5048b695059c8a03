package dynamic

import (
	"fmt"
	"maps"
	"math/big"
	"slices"
	"strings"

	"github.com/hapax-rpc/hapax/cmd/internal/idl"
	"github.com/hapax-rpc/hapax/xdr"
)

// A writer turns a JSON tree into XDR.
type writer struct {
	e    xdr.Encoder
	path []string // the steps to the value in hand, such as ".key" and "[2]"

	constants map[string]*big.Int // the names that may stand for numbers
}

func (w *writer) fail(format string, args ...any) {
	if w.e.Err() != nil {
		return
	}
	const shown = 8 // steps at each end of a long path
	path := w.path
	if skipped := len(path) - 2*shown; skipped > 1 {
		path = slices.Concat(path[:shown], []string{fmt.Sprintf(".(%d more)", skipped)}, path[shown+skipped:])
	}
	w.e.Fail(fmt.Errorf("%s: %s", strings.Join(path, ""), fmt.Sprintf(format, args...)))
}

func (w *writer) want(what string, got any) { w.fail("want %s, not %s", what, describe(got)) }

// wantOneOf is want for a place where one of names would do.
func (w *writer) wantOneOf(what string, got any, names []string) {
	typed, _ := got.(string)
	w.fail("want %s, not %s%s", what, describe(got), suggest(typed, names))
}

// at runs write one step further along the path.
func (w *writer) at(step string, write func()) {
	length := len(w.path)
	w.path = append(w.path, step)
	write()
	w.path = w.path[:length]
}

func (w *writer) value(t *idl.Type, v any) {
	t = t.Underlying()
	switch t.Kind {
	case idl.Optional:
		w.optional(t.Elem, v)
	case idl.Array, idl.FixedArray, idl.Struct, idl.Union:
		if w.e.Enter() {
			w.compound(t, v)
			w.e.Leave()
		}
	default:
		w.scalar(t, v)
	}
}

func (w *writer) optional(elem *idl.Type, v any) {
	w.e.Bool(v != nil)
	switch {
	case v == nil:
	case elem.Underlying().Kind == idl.Optional:
		w.elements(&idl.Type{Kind: idl.FixedArray, Elem: elem, Len: idl.Value{N: 1}}, v)
	default:
		w.value(elem, v)
	}
}

func (w *writer) compound(t *idl.Type, v any) {
	switch t.Kind {
	case idl.Struct:
		w.structure(t, v)
	case idl.Union:
		w.union(t, v)
	default:
		w.elements(t, v)
	}
}

func (w *writer) elements(t *idl.Type, v any) {
	a, ok := v.(*array)
	if !ok {
		w.want("an array", v)
		return
	}
	w.length(t, len(a.elements), "elements")
	for i, element := range a.elements {
		w.at(fmt.Sprintf("[%d]", i), func() { w.value(t.Elem, element) })
	}
}

// length checks n against t, and writes it if t's length varies.
func (w *writer) length(t *idl.Type, n int, unit string) {
	switch fixed := t.Kind == idl.FixedArray || t.Kind == idl.FixedOpaque; {
	case fixed && int64(n) != t.Len.N:
		w.fail("want exactly %d %s, not %d", t.Len.N, unit, n)
	case int64(n) > t.Len.N:
		w.fail("want at most %d %s, not %d", t.Len.N, unit, n)
	case !fixed:
		w.e.Uint32(uint32(n))
	}
}

// structure goes round once for each node of a list, and once for any other struct.
func (w *writer) structure(t *idl.Type, v any) {
	link := t.Link()
	for w.e.Err() == nil {
		o := w.object(t.Name, t.Fields, v)
		for _, f := range t.Fields {
			if f != link {
				w.field(f, o)
			}
		}
		if link == nil {
			return
		}
		v = o[link.Name]
		w.e.Bool(v != nil)
		if v == nil {
			return
		}
		w.path = append(w.path, "."+link.Name) // the enclosing step takes these off again
	}
}

func (w *writer) union(t *idl.Type, v any) {
	o, selector := w.object(t.Name, t.Members(), v), t.Discriminant
	var discriminant int64
	if w.present(selector, o) {
		w.at("."+selector.Name, func() { discriminant = w.word(selector.Type.Underlying(), o[selector.Name]) })
	}
	chosen := fmt.Sprintf("%s with %s %s", t.Name, selector.Name, describe(o[selector.Name]))
	switch arm := t.Arm(discriminant); {
	case arm == nil:
		w.at("."+selector.Name, func() { w.fail("%s has no arm for %s", t.Name, describe(o[selector.Name])) })
	case arm.Field == nil:
		w.object(chosen, []*idl.Field{selector}, v)
	default:
		w.object(chosen, []*idl.Field{selector, arm.Field}, v)
		w.field(arm.Field, o)
	}
}

// object demands that v be an object with no keys but the names of fields.
func (w *writer) object(name string, fields []*idl.Field, v any) object {
	names := make([]string, len(fields))
	for i, f := range fields {
		names[i] = f.Name
	}
	o, ok := v.(object)
	if !ok {
		w.want("an object with "+brief(strings.Join(names, ", ")), v)
	}
	for _, key := range slices.Sorted(maps.Keys(o)) {
		if !slices.Contains(names, key) {
			w.at("."+brief(key), func() {
				w.fail("no such field; %s has %s%s", name, brief(strings.Join(names, ", ")), suggest(key, names))
			})
			break
		}
	}
	return o
}

func (w *writer) field(f *idl.Field, o object) {
	if w.present(f, o) {
		w.at("."+f.Name, func() { w.value(f.Type, o[f.Name]) })
	}
}

// present demands that o have the field, unless it is optional.
func (w *writer) present(f *idl.Field, o object) bool {
	if _, ok := o[f.Name]; !ok && f.Type.Underlying().Kind != idl.Optional {
		w.at("."+f.Name, func() { w.fail("missing") })
	}
	return w.e.Err() == nil
}
