package gen

import (
	"fmt"
	"slices"
	"strings"

	"github.com/hapax-rpc/hapax/cmd/internal/idl"
)

// union writes a flat struct: the discriminant, and a field for each arm that is not void.
func (g *generator) union(t *idl.Type) {
	name, tag := g.goType(t), t.Discriminant
	g.doc(&t.Decl, "%s is the union %s.\nOnly the field that %s selects is encoded.", name, t.Name, g.name[&tag.Decl])
	g.line("type %s struct {", name)
	g.line("%s %s", g.name[&tag.Decl], g.goType(tag.Type))
	for _, arm := range t.AllArms() {
		g.armField(t, arm)
	}
	g.line("}\n")

	g.encoder(t, func() {
		g.encode(g.field(tag), tag.Type)
		g.arms(t, "e", func(f *idl.Field) { g.encodeArm(t, f) })
	})
	g.decoder(t, func() {
		g.line("*v = %s{}", name)
		g.decode(g.field(tag), tag.Type)
		g.arms(t, "d", g.decodeArm)
	})
}

func (g *generator) armField(union *idl.Type, arm *idl.Arm) {
	when := "otherwise"
	if arm != union.Default {
		when = "for " + g.labels(union, arm)
	}
	f := arm.Field
	if f == nil {
		if d := arm.Void; d.Doc != "" || d.Comment != "" || len(d.Notes) > 0 {
			g.gap()
			g.comment(slices.Concat([]string{"Nothing " + when + "."}, d.Notes, []string{d.Doc, d.Comment})...)
			g.line("")
		}
		return
	}
	decl, goType := f.Decl, g.goType(f.Type)
	decl.Comment = strings.TrimSuffix(when+": "+decl.Comment, ": ")
	if g.boxed[f] {
		goType = "*" + goType
	}
	g.item(&decl, g.name[&f.Decl]+" "+goType)
}

func (g *generator) labels(union *idl.Type, arm *idl.Arm) string {
	tag := union.Discriminant.Type.Underlying()
	var labels []string
	for _, c := range arm.Cases {
		if tag.Kind == idl.Bool {
			labels = append(labels, fmt.Sprint(c.N == 1))
		} else {
			labels = append(labels, g.value(c, tag))
		}
	}
	return strings.Join(labels, ", ")
}

// arms writes the switch on the discriminant, which refuses a value that has no arm.
func (g *generator) arms(t *idl.Type, coder string, code func(*idl.Field)) {
	tag := g.field(t.Discriminant)
	g.line("switch %s {", tag)
	for _, arm := range t.Arms {
		g.line("case %s:", g.labels(t, arm))
		if arm.Field != nil {
			code(arm.Field)
		}
	}
	refuse := func(value any) { g.line("default:\n%s.Fail(xdr.UnknownArm(%q, %v))", coder, t.Name, value) }
	switch {
	case t.Default != nil && t.Default.Field != nil:
		g.line("default:")
		code(t.Default.Field)
	case t.Default != nil:
	case t.Discriminant.Type.Underlying().Kind != idl.Bool:
		refuse("int64(" + tag + ")")
	case t.Arm(0) == nil:
		refuse(0)
	case t.Arm(1) == nil:
		refuse(1)
	}
	g.line("}")
}

func (g *generator) encodeArm(union *idl.Type, f *idl.Field) {
	x := g.field(f)
	if g.boxed[f] {
		g.use("fmt")
		g.line("if %s == nil {", x)
		g.line(`e.Fail(fmt.Errorf("%%w: %s.%s is nil", xdr.ErrValue))`, g.goType(union), g.name[&f.Decl])
		g.line("return\n}")
		x = "*" + x
	}
	g.encode(x, f.Type)
}

func (g *generator) decodeArm(f *idl.Field) {
	x := g.field(f)
	if !g.boxed[f] {
		g.decode(x, f.Type)
		return
	}
	g.line("if d.Reserve(%d) {", g.sizeOf(f.Type))
	g.line("%s = new(%s)", x, g.goType(f.Type))
	g.decode("*"+x, f.Type)
	g.line("}")
}
