package gen

import (
	"fmt"

	"github.com/hapax-rpc/hapax/cmd/internal/idl"
)

// enum writes a type that keeps values it has no name for, since protocols gain them.
func (g *generator) enum(t *idl.Type) {
	name := g.goType(t)
	g.doc(&t.Decl, "%s is the enum %s.", name, t.Name)
	g.line("type %s int32\n", name)

	g.line("// The values of %s.", name)
	g.line("const (")
	for _, v := range t.Values {
		g.item(&v.Decl, fmt.Sprintf("%s %s = %s", g.name[&v.Decl], name, g.value(v.Value, t)))
	}
	g.line(")\n")

	g.use("strconv")
	g.line("// String returns the name of v in the protocol.")
	g.line("func (v %s) String() string {", name)
	g.line("switch v {")
	named := map[int64]bool{}
	for _, v := range t.Values {
		if !named[v.Value.N] {
			g.line("case %s:\nreturn %q", g.name[&v.Decl], v.Name)
		}
		named[v.Value.N] = true
	}
	g.line("}")
	g.line(`return "%s(" + strconv.Itoa(int(v)) + ")"`, t.Name)
	g.line("}\n")

	g.encoder(t, func() { g.line("e.Int32(int32(v))") })
	g.decoder(t, func() { g.line("*v = %s(d.Int32())", name) })
}
