package idl

import (
	"math"
	"slices"
)

// A Kind is a kind of XDR type.
type Kind int

// The kinds, each with the fields of Type that it uses.
const (
	Void Kind = iota // only as a procedure's result
	Int              // also char, short and long
	Uint
	Hyper
	Uhyper
	Float
	Double
	Quadruple
	Bool
	String      // Len is the bound
	Opaque      // Len is the bound
	FixedOpaque // Len
	Array       // Elem; Len is the bound
	FixedArray  // Elem, Len
	Optional    // Elem
	Enum        // Values
	Struct      // Fields
	Union       // Discriminant, Arms, Default
	Typedef     // Elem

	reference // a name not yet looked up; none is left in a Spec
)

// Unbounded is the Len of a type declared with <>.
const Unbounded = math.MaxUint32

// A Type is an XDR type. Enums, structs, unions and typedefs have a Name, unique
// in the Spec, and no others do. One written without a name is called after its
// place, as in parent_field. Types may refer to themselves, so a walk needs a limit.
type Type struct {
	Decl
	Kind Kind
	Elem *Type
	Len  Value

	Values []*EnumValue // several may be equal
	Fields []*Field

	Discriminant *Field // an Int, Uint, Bool or Enum underneath
	Arms         []*Arm
	Default      *Arm // nil if other discriminants are refused

	anonymous bool
	minSize   int
}

// An EnumValue is a name in an enum.
type EnumValue struct {
	Decl
	Value Value // fits an int32
}

// A Field is a member of a struct or union. Its name is unique there.
type Field struct {
	Decl
	Type *Type
}

// An Arm is one branch of a union.
type Arm struct {
	Cases []Value // in the range of the discriminant's type; 0 and 1 for a Bool
	Field *Field  // nil for void
	Void  Decl    // the comments of a void arm
}

// Underlying returns t with its typedefs followed.
func (t *Type) Underlying() *Type {
	for t.Kind == Typedef {
		t = t.Elem
	}
	return t
}

// Arm returns the arm of a union that a discriminant selects, or nil.
func (t *Type) Arm(discriminant int64) *Arm {
	for _, arm := range t.Arms {
		for _, c := range arm.Cases {
			if c.N == discriminant {
				return arm
			}
		}
	}
	return t.Default
}

// AllArms returns the arms of a union, and then its default if it has one.
func (t *Type) AllArms() []*Arm {
	if t.Default == nil {
		return t.Arms
	}
	return append(slices.Clip(t.Arms), t.Default)
}

// Members returns the fields of a struct, or the discriminant and the arms
// of a union that are not void.
func (t *Type) Members() []*Field {
	if t.Kind != Union {
		return t.Fields
	}
	members := []*Field{t.Discriminant}
	for _, arm := range t.AllArms() {
		if arm.Field != nil {
			members = append(members, arm.Field)
		}
	}
	return members
}

// Link returns the last field of a struct if it is an optional of that same
// struct, and otherwise nil. Such a struct is a list, to be walked in a loop.
func (t *Type) Link() *Field {
	if n := len(t.Fields); n > 0 && t.Fields[n-1].Type.PointsTo(t) {
		return t.Fields[n-1]
	}
	return nil
}

// PointsTo reports whether t is an optional of target, typedefs aside.
func (t *Type) PointsTo(target *Type) bool {
	t = t.Underlying()
	return t.Kind == Optional && t.Elem.Underlying() == target
}

// MinSize returns the fewest bytes that a value of t takes on the wire. It is at
// least 4 for the element of an array.
func (t *Type) MinSize() int { return int(t.leastBytes()) }

func (t *Type) leastBytes() int64 {
	switch t.Kind {
	case Void:
		return 0
	case Hyper, Uhyper, Double:
		return 8
	case Quadruple:
		return 16
	case FixedOpaque:
		return (t.Len.N + 3) &^ 3
	case FixedArray:
		return t.Len.N * min(t.Elem.leastBytes(), endless)
	case Struct, Union, Typedef:
		return int64(t.minSize)
	}
	return 4
}

// Parts returns the types that t is directly made of.
func (t *Type) Parts() []*Type {
	if t.Elem != nil {
		return []*Type{t.Elem}
	}
	var parts []*Type
	for _, f := range t.Members() {
		parts = append(parts, f.Type)
	}
	return parts
}
