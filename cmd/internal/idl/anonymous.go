package idl

import "fmt"

// nameAnonymousTypes calls each after the place where it stands.
func (r *resolver) nameAnonymousTypes() {
	var name func(t *Type, base string)
	name = func(t *Type, base string) {
		if t.Name == "" && t.Elem != nil {
			t = t.Elem
		}
		if t.Name != "" || !t.anonymous {
			return
		}
		if len(base) > maxName {
			fail(t.Pos, "this type's name would be longer than %d bytes: give it one of its own", maxName)
		}
		t.Name = base
		for n := 2; r.declared[t.Name] != nil || r.types[t.Name] != nil; n++ {
			t.Name = fmt.Sprintf("%s_%d", base, n)
		}
		r.types[t.Name] = t
		for _, f := range t.Members() {
			name(f.Type, t.Name+"_"+f.Name)
		}
	}
	for _, t := range r.spec.Types {
		if t.Kind == Typedef {
			name(t.Elem, t.Name+"_elem")
		} else if !t.anonymous {
			for _, f := range t.Members() {
				name(f.Type, t.Name+"_"+f.Name)
			}
		}
	}
	for proc := range r.spec.procedures() {
		name(proc.Result, proc.Name+"_result")
		for _, arg := range proc.Args {
			name(arg, proc.Name+"_arg")
		}
	}
}
