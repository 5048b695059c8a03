package idl

import (
	"slices"
	"strings"
)

// A use is a place where a type or a constant is named.
type use struct {
	name  *string  // the last part of path, where it is kept
	path  []string // as written; it starts with "" after a leading ::
	scope []string // the namespaces around it
}

// flattenNamespaces gives the spec one set of names. A name keeps its spelling in
// the first namespace that declares it, and in others becomes namespace_name.
// Uses are looked up as in C++, from the innermost namespace outwards.
func (p *parser) flattenNamespaces() {
	home := map[string]string{} // the namespace in which a name keeps its spelling
	flat := map[string]string{} // by full path
	declare := func(d *Decl, scope []string, enum string) {
		name, namespace := d.Name, strings.Join(scope, "::")
		if _, taken := home[name]; !taken {
			home[name] = namespace
		}
		if home[name] != namespace {
			d.Name = strings.Join(scope, "_") + "_" + name
		}
		flat[fullPath(scope, name)] = d.Name
		if enum != "" {
			flat[fullPath(scope, enum, name)] = d.Name
		}
	}
	for _, def := range p.defs {
		scope := p.scopes[def]
		if t, ok := def.(*Type); ok {
			for _, v := range t.Values {
				declare(&v.Decl, scope, t.Name)
			}
		}
		if d := def.Declaration(); d.Name != "" {
			declare(d, scope, "")
		}
	}
	for _, u := range p.uses {
		scope, path := u.scope, u.path
		if path[0] == "" {
			scope = nil
			path = path[1:]
		}
		for depth := len(scope); depth >= 0; depth-- {
			if name, ok := flat[fullPath(scope[:depth], path...)]; ok {
				*u.name = name
				break
			}
		}
	}
}

func fullPath(scope []string, names ...string) string {
	return strings.Join(slices.Concat(scope, names), "::")
}
