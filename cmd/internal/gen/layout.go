package gen

import (
	"fmt"
	"slices"

	"github.com/hapax-rpc/hapax/cmd/internal/idl"
)

// maxGoSize bounds a value without its slices and pointers. A union holds all its arms.
const maxGoSize = 64 << 20

// A layout says how a spec's types lie in memory, and which of them recur.
type layout struct {
	boxed     map[*idl.Field]bool // arms that contain their own union, and so are pointers
	recursive map[*idl.Type]bool  // types whose codecs may call themselves
	extents   map[*idl.Type]extent
	fixed     map[*idl.Type]bool // what isFixed has found
}

// An extent is a size and an alignment on a 64-bit machine, which is no less than on others.
type extent struct{ size, align int64 }

func newLayout(spec *idl.Spec) (*layout, error) {
	l := &layout{
		boxed:     map[*idl.Field]bool{},
		recursive: map[*idl.Type]bool{},
		extents:   map[*idl.Type]extent{},
		fixed:     map[*idl.Type]bool{},
	}
	inPlace := cycles(spec.Types, func(t *idl.Type) []*idl.Type {
		if t.Kind == idl.Optional || t.Kind == idl.Array {
			return nil
		}
		return t.Parts()
	})
	calls := cycles(spec.Types, func(t *idl.Type) []*idl.Type {
		if i := linkIndex(t); i >= 0 {
			return slices.Delete(t.Parts(), i, i+1)
		}
		return t.Parts()
	})
	for _, t := range spec.Types {
		l.recursive[t] = calls[t] != nil
		if t.Kind == idl.Union && inPlace[t] != nil {
			for _, f := range t.Members() {
				l.boxed[f] = inPlace[f.Type] == inPlace[t]
			}
		}
	}
	for _, t := range spec.Types {
		if l.sizeOf(t) > maxGoSize {
			return nil, &idl.Error{Pos: t.Pos, Cause: fmt.Sprintf("a Go value of %s would take more than %d MiB", t.Name, maxGoSize>>20)}
		}
	}
	return l, nil
}

// isFixed reports whether every value of t takes MinSize bytes on the wire.
func (l *layout) isFixed(t *idl.Type) bool {
	switch t.Kind {
	case idl.String, idl.Opaque, idl.Array, idl.Optional:
		return false
	case idl.Union:
		return len(t.Members()) == 1
	}
	fixed, known := l.fixed[t]
	if !known {
		fixed = !slices.ContainsFunc(t.Parts(), func(part *idl.Type) bool { return !l.isFixed(part) })
		l.fixed[t] = fixed
	}
	return fixed
}

func (l *layout) sizeOf(t *idl.Type) int64 { return l.extentOf(t).size }

func (l *layout) extentOf(t *idl.Type) extent {
	switch t.Kind {
	case idl.Bool:
		return extent{1, 1}
	case idl.Int, idl.Uint, idl.Float, idl.Enum:
		return extent{4, 4}
	case idl.Quadruple:
		return extent{16, 1}
	case idl.String:
		return extent{16, 8}
	case idl.Opaque, idl.Array:
		return extent{24, 8}
	case idl.FixedOpaque:
		return extent{t.Len.N, 1}
	case idl.FixedArray:
		elem := l.extentOf(t.Elem)
		return extent{min(t.Len.N*elem.size, maxGoSize+1), elem.align}
	case idl.Typedef:
		return l.extentOf(t.Elem)
	case idl.Struct, idl.Union:
		if _, ok := l.extents[t]; !ok {
			l.extents[t] = l.extentOfFields(t.Members())
		}
		return l.extents[t]
	}
	return extent{8, 8}
}

func (l *layout) extentOfFields(fields []*idl.Field) extent {
	roundUp := func(n, align int64) int64 { return (n + align - 1) / align * align }
	all := extent{0, 1}
	for _, f := range fields {
		field := extent{8, 8}
		if !l.boxed[f] {
			field = l.extentOf(f.Type)
		}
		all = extent{roundUp(all.size, field.align) + field.size, max(all.align, field.align)}
	}
	return extent{min(roundUp(all.size, all.align), maxGoSize+1), all.align}
}

// cycles maps each type that can reach itself to one member of its strongly
// connected component, by Tarjan's algorithm.
func cycles(roots []*idl.Type, edges func(*idl.Type) []*idl.Type) map[*idl.Type]*idl.Type {
	const finished = 1 << 30
	component := map[*idl.Type]*idl.Type{}
	low := map[*idl.Type]int{}
	var stack []*idl.Type
	var visit func(t *idl.Type)
	visit = func(t *idl.Type) {
		if _, seen := low[t]; seen {
			return
		}
		place := len(stack)
		low[t] = place
		stack = append(stack, t)
		next := edges(t)
		for _, u := range next {
			visit(u)
			low[t] = min(low[t], low[u])
		}
		if low[t] < place {
			return
		}
		for _, member := range stack[place:] {
			low[member] = finished
			if len(stack) > place+1 || slices.Contains(next, t) {
				component[member] = t
			}
		}
		stack = stack[:place]
	}
	for _, t := range roots {
		visit(t)
	}
	return component
}
