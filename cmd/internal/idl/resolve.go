package idl

import (
	"fmt"
	"strings"
)

// A resolver links names to their definitions and computes every value.
type resolver struct {
	spec      *Spec
	declared  map[string]*Decl // types, constants, enum values and programs share one set of names
	types     map[string]*Type
	constants map[string]*constant
	cDefines  map[string][]*macro
	cMacros   expander // those of cDefines that nothing else defines

	repetitions []repetition
	c           *preprocessor // it has read the spec as C code sees it
}

func resolve(spec *Spec, c *preprocessor) {
	r := &resolver{
		spec: spec, c: c, cDefines: c.cDefines,
		declared: map[string]*Decl{}, types: map[string]*Type{}, constants: map[string]*constant{},
	}
	r.declareAll()
	r.adoptCDefines()
	r.checkRepetitions()
	for i := 0; i < len(spec.Defs); i++ { // built-in types and %#defines join as they are used
		switch def := spec.Defs[i].(type) {
		case *Const:
			r.resolveConst(def)
		case *Type:
			spec.Types = append(spec.Types, def)
			r.resolveType(def)
		case *Program:
			spec.Programs = append(spec.Programs, def)
			r.resolveProgram(def)
		}
	}
	r.nameAnonymousTypes()
	measure(spec)
	for _, t := range spec.Types {
		if t.Kind == Union {
			checkCases(t)
		}
	}
}

func (r *resolver) declareAll() {
	defs := r.spec.Defs
	r.spec.Defs = nil
	type place struct {
		name string
		pos  Pos
	}
	seen := map[place]bool{}
	for _, def := range defs {
		d := def.Declaration()
		if seen[place{d.Name, d.Pos}] { // its file was read twice
			continue
		}
		seen[place{d.Name, d.Pos}] = true
		switch def := def.(type) {
		case *Const:
			if !r.declareOrRepeat(d, def.expr) {
				continue
			}
		case *Program:
			r.declareConstant(d, def.number)
		case *Type:
			if !def.anonymous {
				declareIn(r.declared, d)
				r.types[d.Name] = def
			}
			values := map[string]*Decl{}
			for _, v := range def.Values {
				declareIn(values, &v.Decl)
				r.declareOrRepeat(&v.Decl, v.Value.expr)
			}
		}
		r.spec.Defs = append(r.spec.Defs, def)
	}
	for _, def := range r.spec.Defs {
		if prog, ok := def.(*Program); ok {
			r.declareNumbers(prog)
		}
	}
}

func declareIn(scope map[string]*Decl, d *Decl) {
	if first := scope[d.Name]; first != nil {
		fail(d.Pos, "duplicate name %s: it is already defined at %v", d.Name, first.Pos)
	}
	scope[d.Name] = d
}

func (r *resolver) resolveType(t *Type) {
	if t.Kind == Typedef {
		t.Elem = r.resolveUse(t.Elem)
	}
	for _, v := range t.Values {
		v.Value = r.value(v.Value.expr)
		v.Value.N = int64(int32(v.Value.N)) // as in C, 0x80000000 is a value too
	}
	for _, arm := range t.AllArms() {
		for i, c := range arm.Cases {
			arm.Cases[i] = r.value(c.expr)
		}
	}
	members := map[string]*Decl{}
	for _, f := range t.Members() {
		// In C the arms have a scope of their own, so one may be named like the discriminant.
		if d := t.Discriminant; d != nil && f != d && f.Name == d.Name {
			f.Name += "_arm"
		}
		declareIn(members, &f.Decl)
		f.Type = r.resolveUse(f.Type)
	}
}

// resolveUse resolves a type where it is used.
func (r *resolver) resolveUse(t *Type) *Type {
	switch t.Kind {
	case reference:
		return r.lookupType(t)
	case String, Opaque, Array:
		t.Len = r.bound(t.Len.expr)
	case FixedOpaque, FixedArray:
		t.Len = r.unsigned(t.Len.expr, "a size")
	}
	if t.Elem != nil {
		t.Elem = r.resolveUse(t.Elem)
	}
	return t
}

func (r *resolver) lookupType(ref *Type) *Type {
	if t := r.types[ref.Name]; t != nil {
		return t
	}
	if r.constants[ref.Name] != nil {
		fail(ref.Pos, "%s is a constant, not a type", ref.Name)
	}
	t := r.builtinType(ref)
	if t == nil {
		fail(ref.Pos, "undefined type %s: %sname the .x file that defines it too, or use -D %[1]s=TYPE%[3]s",
			ref.Name, r.otherCase(ref.Name), r.undefinedHints(ref.Name))
	}
	return t
}

// otherCase starts a hint if a name differs from this one only in letter case.
func (r *resolver) otherCase(name string) string {
	best := ""
	for other := range r.declared {
		if strings.EqualFold(other, name) {
			best = max(best, other)
		}
	}
	if best == "" {
		return ""
	}
	return fmt.Sprintf("did you mean %s? If not, ", best)
}

// checkCases fits the labels of a union to its discriminant, as a C cast would.
func checkCases(union *Type) {
	kind := union.Discriminant.Type.Underlying().Kind
	if kind != Int && kind != Uint && kind != Bool && kind != Enum {
		fail(union.Discriminant.Pos, "a discriminant must be an int, an unsigned int, a bool or an enum")
	}
	seen := map[int64]Pos{}
	for _, arm := range union.AllArms() {
		for i, c := range arm.Cases {
			if kind == Uint {
				c.N = int64(uint32(c.N))
			} else {
				c.N = int64(int32(c.N))
			}
			if kind == Bool && c.N != 0 && c.N != 1 {
				fail(c.expr.pos, "a bool's case must be TRUE or FALSE")
			}
			if first, ok := seen[c.N]; ok {
				fail(c.expr.pos, "duplicate case %d: it is already used at %v", c.N, first)
			}
			seen[c.N] = c.expr.pos
			arm.Cases[i] = c
		}
	}
}
