package gen

import "github.com/hapax-rpc/hapax/cmd/internal/idl"

// isAlias reports whether t is an alias in Go. An alias keeps a named type's
// methods and constants, and a pointer could have none.
func isAlias(t *idl.Type) bool {
	return t.Kind == idl.Typedef && (t.Elem.Name != "" || t.Elem.Kind == idl.Optional)
}

// unalias returns the type that holds t's methods.
func unalias(t *idl.Type) *idl.Type {
	for isAlias(t) {
		t = t.Elem
	}
	return t
}

func (g *generator) typedef(t *idl.Type) {
	name, elem := g.goType(t), t.Elem
	limit := ""
	if g.bound(elem) != "" && elem.Len.N != idl.Unbounded {
		limit = ", of length at most " + g.bound(elem)
	}
	g.doc(&t.Decl, "%s is the typedef %s%s.", name, t.Name, limit)

	if isAlias(t) {
		g.line("type %s = %s\n", name, g.goType(elem))
		return
	}
	g.line("type %s %s\n", name, g.goType(elem))

	switch elem.Kind {
	case idl.FixedOpaque, idl.FixedArray:
		g.encoder(t, func() { g.encode("v", elem) })
		g.decoder(t, func() { g.decode("v", elem) })
	case idl.Opaque, idl.Array:
		g.encoder(t, func() { g.encode("v", elem) })
		g.decoder(t, func() { g.decode("*v", elem) })
	default:
		g.encoder(t, func() { g.encode(g.goType(elem)+"(v)", elem) })
		g.decoder(t, func() { g.line("*v = %s(%s)", name, g.read(elem)) })
	}
}
