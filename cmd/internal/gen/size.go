package gen

import "github.com/hapax-rpc/hapax/cmd/internal/idl"

// sizer writes t's SizeXDR method.
func (g *generator) sizer(t *idl.Type) {
	g.line("// %s returns the number of bytes that EncodeXDR writes, if it succeeds.", g.sizeMethod[t])
	g.line("func (v %s) %s() int {", g.readerType(t), g.sizeMethod[t])
	defer g.line("}\n")

	switch {
	case g.isFixed(t):
		g.line("return %d", t.MinSize())
		return
	case g.recursive[t]:
		g.line("b, _ := xdr.Append(nil, v) // which stops at a value that contains itself")
		g.line("return len(b)")
		return
	case t.Kind == idl.Typedef:
		g.line("n := %d", g.fixedPart(t.Elem))
		g.addVaryingPart("v", t.Elem)
	case t.Kind == idl.Union:
		g.sizeUnion(t)
	case linkIndex(t) >= 0:
		g.sizeList(t)
	default:
		g.sizeFields(":=", 0, t.Fields)
	}
	g.line("return n")
}

// sizeFields declares n or adds to it, as the operator says.
func (g *generator) sizeFields(operator string, fixed int, fields []*idl.Field) {
	for _, f := range fields {
		fixed += g.fixedPart(f.Type)
	}
	g.line("n %s %d", operator, fixed)
	g.fields(fields, g.addVaryingPart)
}

func (g *generator) sizeList(t *idl.Type) {
	i := linkIndex(t)
	link := t.Fields[i]
	g.line("n := 0")
	g.line(startLag)
	g.line("for ; v != nil; v = %s {", g.field(link))
	g.sizeFields("+=", 4, append(t.Fields[:i:i], t.Fields[i+1:]...))
	g.ifRing(link, func() { g.line("break") })
	g.line("}")
}

func (g *generator) sizeUnion(t *idl.Type) {
	g.line("n := 4")
	g.line("switch %s {", g.field(t.Discriminant))
	for _, arm := range t.AllArms() {
		if arm != t.Default {
			g.line("case %s:", g.labels(t, arm))
		} else if arm.Field != nil {
			g.line("default:")
		}
		if arm.Field != nil {
			g.addSize(g.field(arm.Field), arm.Field.Type)
		}
	}
	g.line("}")
}

// addSize writes the statements that add the size of x, of type t, to n.
func (g *generator) addSize(x string, t *idl.Type) {
	if fixed := g.fixedPart(t); fixed > 0 {
		g.line("n += %d", fixed)
	}
	g.addVaryingPart(x, t)
}

// fixedPart returns the bytes of a value of t that addVaryingPart leaves out.
func (g *generator) fixedPart(t *idl.Type) int {
	switch {
	case g.isFixed(t):
		return t.MinSize()
	case hasMethods(t), t.Kind == idl.FixedArray:
		return 0
	}
	return 4 // a length, or whether an optional is there
}

func (g *generator) addVaryingPart(x string, t *idl.Type) {
	if g.isFixed(t) {
		return
	}
	if hasMethods(t) {
		g.line("n += %s.%s()", receiver(x), g.sizeMethod[unalias(t)])
		return
	}
	t = t.Underlying()
	switch {
	case t.Kind == idl.String, t.Kind == idl.Opaque:
		g.line("n += (len(%s) + 3) &^ 3", x)
	case t.Kind == idl.Optional:
		g.line("if %s != nil {", x)
		g.addSize("*"+x, t.Elem)
		g.line("}")
	case g.isFixed(t.Elem):
		g.line("n += %d * len(%s)", t.Elem.MinSize(), x)
	default:
		g.line("for i := range %s {", x)
		g.addSize(operand(x)+"[i]", t.Elem)
		g.line("}")
	}
}
