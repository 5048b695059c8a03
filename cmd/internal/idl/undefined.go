package idl

import (
	"fmt"
	"slices"
	"strings"
)

// maxNamed bounds the further names in one message.
const maxNamed = 40

// undefinedHints ends the message about an undefined name. A file that leans on a
// C header lacks many, and should not take a run to find each.
func (r *resolver) undefinedHints(first string) string {
	var hints string
	for _, header := range r.c.cHeaders {
		if file := r.c.sources.specBehind(header.text, header.pos); file != "" {
			hints = fmt.Sprintf("; the %%#include at %v suggests adding %s", header.pos, file)
			break
		}
	}
	var names []string
	for _, name := range r.undefinedNames() {
		if name != first && len(names) <= maxNamed && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	if len(names) == 0 {
		return hints
	}
	if len(names) > maxNamed {
		names[maxNamed] = "and more"
	}
	return hints + " (also undefined: " + strings.Join(names, ", ") + ")"
}

// undefinedNames returns the types and constants that nothing defines, once for each use.
func (r *resolver) undefinedNames() []string {
	var names []string
	var inExpr func(*expr)
	inExpr = func(e *expr) {
		if e == nil {
			return
		}
		name := e.name()
		_, builtin := cConstants[name]
		if name != "" && !builtin && r.constants[name] == nil && r.types[name] == nil && len(r.cDefines[name]) == 0 {
			names = append(names, name)
		}
		for _, operand := range e.operands {
			inExpr(operand)
		}
	}
	inType := func(t *Type) {
		inExpr(t.Len.expr)
		if t.Name == "" && t.Elem != nil {
			t = t.Elem
		}
		_, scalar := cScalars[t.Name]
		if t.Kind == reference && !scalar && cTypes[t.Name] == "" && r.types[t.Name] == nil && r.constants[t.Name] == nil {
			names = append(names, t.Name)
		}
	}
	for _, def := range r.spec.Defs {
		switch def := def.(type) {
		case *Const:
			inExpr(def.expr)
		case *Type:
			for _, v := range def.Values {
				inExpr(v.Value.expr)
			}
			for _, arm := range def.AllArms() {
				for _, c := range arm.Cases {
					inExpr(c.expr)
				}
			}
			for _, part := range def.Parts() {
				inType(part)
			}
		case *Program:
			inExpr(def.number)
			for _, v := range def.Versions {
				inExpr(v.number)
				for _, proc := range v.Procedures {
					inExpr(proc.number)
					inType(proc.Result)
					for _, arg := range proc.Args {
						inType(arg)
					}
				}
			}
		}
	}
	return names
}
