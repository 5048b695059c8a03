package idl

import (
	"slices"
	"strings"
)

// maxNamed bounds the further names in one message.
const maxNamed = 40

// alsoUndefined ends a message with the other constants that nothing defines. A file
// that leans on a C header lacks many, and should not take a run to find each.
func (r *resolver) alsoUndefined(first string) string {
	var names []string
	pending := r.expressions()
	for i := 0; i < len(pending) && len(names) <= maxNamed; i++ {
		if pending[i] == nil {
			continue
		}
		pending = append(pending, pending[i].operands...)
		name := pending[i].name()
		_, builtin := cConstants[name]
		known := builtin || r.constants[name] != nil || r.types[name] != nil || len(r.cDefines[name]) > 0
		if name != "" && name != first && !known && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	if len(names) == 0 {
		return ""
	}
	if len(names) > maxNamed {
		names[maxNamed] = "and more"
	}
	return " (also undefined: " + strings.Join(names, ", ") + ")"
}

// expressions returns those in the spec's constants and types. Some are nil.
func (r *resolver) expressions() (all []*expr) {
	for _, def := range r.spec.Defs {
		switch def := def.(type) {
		case *Const:
			all = append(all, def.expr)
		case *Type:
			if def.Kind == Typedef {
				all = append(all, def.Elem.Len.expr)
			}
			for _, v := range def.Values {
				all = append(all, v.Value.expr)
			}
			for _, arm := range def.AllArms() {
				for _, c := range arm.Cases {
					all = append(all, c.expr)
				}
			}
			for _, f := range def.Members() {
				all = append(all, f.Type.Len.expr)
			}
		}
	}
	return all
}
