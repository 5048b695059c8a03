package dynamic

import (
	"encoding/json"
	"math"
	"slices"

	"github.com/hapax-rpc/hapax/cmd/internal/idl"
	"github.com/hapax-rpc/hapax/xdr"
)

// sampleSize is the size in XDR past which a sample adds only what it must.
const sampleSize = 256

// Sample returns a value of type t that shows its shape: optionals are present,
// arrays have an element and unions an arm with data, as far as recursion and size allow.
func Sample(t *idl.Type) json.RawMessage {
	var s sampler
	s.value(t)
	values, err := decodeAll([]*idl.Type{t}, s.e.Bytes())
	if s.e.Err() != nil || err != nil {
		return json.RawMessage("null") // the type has no value within the limit on nesting
	}
	return values[0]
}

// A sampler writes XDR, so that the one printer decides the form.
type sampler struct {
	e    xdr.Encoder
	open []*idl.Type
}

func (s *sampler) fits(t *idl.Type) bool {
	return s.e.Len()+t.MinSize() <= sampleSize && !slices.Contains(s.open, t.Underlying())
}

func (s *sampler) value(t *idl.Type) {
	if !s.e.Enter() {
		return
	}
	t = t.Underlying()
	s.open = append(s.open, t)
	switch t.Kind {
	case idl.Enum:
		s.e.Int32(int32(candidates(t, nil)[0]))
	case idl.Optional, idl.Array: // a flag and a count of one are the same bytes
		one := s.fits(t.Elem) && (t.Kind == idl.Optional || t.Len.N > 0)
		s.e.Bool(one)
		if one {
			s.value(t.Elem)
		}
	case idl.FixedArray:
		for range t.Len.N {
			s.value(t.Elem)
		}
	case idl.Struct:
		for _, f := range t.Fields {
			s.value(f.Type)
		}
	case idl.Union:
		s.union(t)
	default:
		s.e.FixedOpaque(make([]byte, t.MinSize()))
	}
	s.open = s.open[:len(s.open)-1]
	s.e.Leave()
}

// union takes the first arm with data that fits, or else the smallest, which ends any recursion.
func (s *sampler) union(t *idl.Type) {
	var chosen int64
	least := math.MaxInt
	for _, n := range candidates(t.Discriminant.Type.Underlying(), t.Arms) {
		size := 0
		switch arm := t.Arm(n); {
		case arm == nil:
			continue
		case arm.Field == nil:
		case s.fits(arm.Field.Type):
			size = -1
		default:
			size = arm.Field.Type.MinSize()
		}
		if size < least {
			chosen = n
			least = size
		}
	}
	s.e.Uint32(uint32(chosen))
	if arm := t.Arm(chosen); arm != nil && arm.Field != nil {
		s.value(arm.Field.Type)
	}
}

// candidates lists values of t that between them select every one of arms, and a default.
func candidates(t *idl.Type, arms []*idl.Arm) (values []int64) {
	if t.Kind == idl.Bool {
		return []int64{1, 0}
	}
	for _, v := range t.Values {
		values = append(values, v.Value.N)
	}
	for _, arm := range arms {
		for _, c := range arm.Cases {
			values = append(values, c.N)
		}
	}
	var unused int64
	for _, n := range slices.Sorted(slices.Values(values)) {
		if n == unused {
			unused++
		}
	}
	return append(values, unused)
}
