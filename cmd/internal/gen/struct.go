package gen

import (
	"slices"

	"github.com/hapax-rpc/hapax/cmd/internal/idl"
)

func (g *generator) structure(t *idl.Type) {
	g.doc(&t.Decl, "%s is the struct %s.", g.goType(t), t.Name)
	g.line("type %s struct {", g.goType(t))
	for _, f := range t.Fields {
		g.item(&f.Decl, g.name[&f.Decl]+" "+g.goType(f.Type))
	}
	g.line("}\n")

	link := linkIndex(t)
	if link < 0 {
		g.encoder(t, func() { g.fields(t.Fields, g.encode) })
		g.decoder(t, func() { g.fields(t.Fields, g.decode) })
		return
	}
	next := g.field(t.Fields[link])
	g.encoder(t, func() {
		g.line(startLag)
		g.list(t, link, g.encode, func() {
			g.refuseRing(t, t.Fields[link])
			g.line("e.Bool(%s != nil)", next)
		})
	})
	g.decoder(t, func() {
		g.list(t, link, g.decode, func() {
			g.allocateIfPresent(next, t)
			g.line("}")
		})
	})
}

// refuseRing stops the encoder of a list that has no end, which would take all memory.
func (g *generator) refuseRing(t *idl.Type, link *idl.Field) {
	g.use("fmt")
	g.ifRing(link, func() {
		g.line(`e.Fail(fmt.Errorf("%%w: a list of %s is a ring", xdr.ErrValue))`, g.goType(t))
		g.line("return")
	})
}

// startLag stands before a loop that uses ifRing.
const startLag = "lag, step := v, false // at half the pace, it is met only in a ring"

// ifRing writes a step of Floyd's search for a cycle, and what to do on finding one.
func (g *generator) ifRing(link *idl.Field, then func()) {
	g.line("step = !step")
	g.line("if step {\nlag = lag.%s", g.name[&link.Decl])
	g.line("} else if %s == lag {", g.field(link))
	then()
	g.line("}")
}

func (g *generator) field(f *idl.Field) string { return "v." + g.name[&f.Decl] }

func (g *generator) fields(fields []*idl.Field, code func(string, *idl.Type)) {
	for _, f := range fields {
		code(g.field(f), f.Type)
	}
}

// linkIndex returns the place of the last field by which a struct points to its own kind, or -1.
func linkIndex(t *idl.Type) int {
	for i, f := range slices.Backward(t.Fields) {
		if f.Type.PointsTo(t) {
			return i
		}
	}
	return -1
}

// list walks a linked list in a loop. On the wire, the fields after a node's link
// follow the whole rest of the list, so they take a second loop, backwards.
func (g *generator) list(t *idl.Type, link int, code func(string, *idl.Type), codeLink func()) {
	before, after := t.Fields[:link], t.Fields[link+1:]
	if len(after) > 0 {
		g.line("var nodes []*%s", g.goType(t))
	}
	g.line("for ; v != nil; v = %s {", g.field(t.Fields[link]))
	g.fields(before, code)
	codeLink()
	if len(after) > 0 {
		g.use("slices")
		g.line("nodes = append(nodes, v)")
		g.line("}")
		g.line("for _, v := range slices.Backward(nodes) {")
		g.fields(after, code)
	}
	g.line("}")
}
