package gen

import (
	"fmt"
	"strings"

	"github.com/hapax-rpc/hapax/cmd/internal/idl"
)

// scalars gives the Go type of each, and its method of Encoder and Decoder.
var scalars = map[idl.Kind]struct{ goType, method string }{
	idl.Int:       {"int32", "Int32"},
	idl.Uint:      {"uint32", "Uint32"},
	idl.Hyper:     {"int64", "Int64"},
	idl.Uhyper:    {"uint64", "Uint64"},
	idl.Float:     {"float32", "Float32"},
	idl.Double:    {"float64", "Float64"},
	idl.Quadruple: {"xdr.Quadruple", "Quadruple"},
	idl.Bool:      {"bool", "Bool"},
	idl.String:    {"string", "String"},
	idl.Opaque:    {"[]byte", "Opaque"},
}

func (g *generator) goType(t *idl.Type) string {
	switch t.Kind {
	case idl.FixedOpaque:
		return fmt.Sprintf("[%s]byte", g.value(t.Len, nil))
	case idl.FixedArray:
		return fmt.Sprintf("[%s]%s", g.value(t.Len, nil), g.goType(t.Elem))
	case idl.Array:
		return "[]" + g.goType(t.Elem)
	case idl.Optional:
		return "*" + g.goType(t.Elem)
	case idl.Enum, idl.Struct, idl.Union, idl.Typedef:
		return g.name[&t.Decl]
	case idl.Quadruple:
		g.use(xdrPath)
	}
	return scalars[t.Kind].goType
}

// bound returns the argument that limits a string, opaque or array, or "" for other types.
func (g *generator) bound(t *idl.Type) string {
	switch {
	case t.Kind != idl.String && t.Kind != idl.Opaque && t.Kind != idl.Array:
		return ""
	case t.Len.N == idl.Unbounded:
		g.use(xdrPath)
		return "xdr.Unbounded"
	}
	return g.value(t.Len, nil)
}

// hasMethods reports whether t's Go type has EncodeXDR and DecodeXDR. No pointer type can.
func hasMethods(t *idl.Type) bool { return t.Name != "" && t.Underlying().Kind != idl.Optional }

// encode writes the statements that give x, of type t, to the Encoder e.
func (g *generator) encode(x string, t *idl.Type) {
	if hasMethods(t) {
		g.line("%s.EncodeXDR(e)", receiver(x))
		return
	}
	t = t.Underlying()
	switch t.Kind {
	case idl.String, idl.Opaque:
		g.line("e.%s(%s, %s)", scalars[t.Kind].method, x, g.bound(t))
	case idl.FixedOpaque:
		g.line("e.FixedOpaque(%s[:])", operand(x))
	case idl.Array:
		g.line("e.Count(len(%s), %s)", x, g.bound(t))
		fallthrough
	case idl.FixedArray:
		g.line("for i := range %s {", x)
		g.encode(operand(x)+"[i]", t.Elem)
		g.line("}")
	case idl.Optional:
		g.line("e.Bool(%s != nil)", x)
		g.line("if %s != nil {", x)
		g.encode("*"+x, t.Elem)
		g.line("}")
	default:
		g.line("e.%s(%s)", scalars[t.Kind].method, x)
	}
}

// decode writes the statements that replace x, of type t, by what the Decoder d reads.
func (g *generator) decode(x string, t *idl.Type) {
	if hasMethods(t) {
		g.line("%s.DecodeXDR(d)", receiver(x))
		return
	}
	t = t.Underlying()
	switch t.Kind {
	case idl.FixedOpaque:
		g.line("d.FixedOpaque(%s[:])", operand(x))
	case idl.Array:
		g.line("%s = nil", x)
		g.line("if n := d.Count(%s, %d, %d); n > 0 {", g.bound(t), t.Elem.MinSize(), g.sizeOf(t.Elem))
		g.line("%s = make(%s, n)", x, g.goType(t))
		g.line("}")
		fallthrough
	case idl.FixedArray:
		g.line("for i := range %s {", x)
		g.decode(operand(x)+"[i]", t.Elem)
		g.line("}")
	case idl.Optional:
		g.allocateIfPresent(x, t.Elem)
		g.decode("*"+x, t.Elem)
		g.line("}")
	default:
		g.line("%s = %s", x, g.read(t))
	}
}

// read returns the expression that reads a scalar.
func (g *generator) read(t *idl.Type) string {
	return fmt.Sprintf("d.%s(%s)", scalars[t.Kind].method, g.bound(t))
}

// allocateIfPresent opens a block in which the optional x points to a new elem.
func (g *generator) allocateIfPresent(x string, elem *idl.Type) {
	g.line("%s = nil", x)
	g.line("if d.Bool() && d.Reserve(%d) {", g.sizeOf(elem))
	g.line("%s = new(%s)", x, g.goType(elem))
}

// readerType returns the receiver of t's methods that change nothing. Only types of
// a few words are received by value.
func (g *generator) readerType(t *idl.Type) string {
	switch t.Underlying().Kind {
	case idl.Struct, idl.Union, idl.FixedArray, idl.FixedOpaque:
		return "*" + g.goType(t)
	}
	return g.goType(t)
}

// encoder writes t's EncodeXDR method.
func (g *generator) encoder(t *idl.Type, body func()) {
	g.line("// EncodeXDR implements [xdr.Marshaler].")
	g.codec(t, "e", fmt.Sprintf("(v %s) EncodeXDR(e *xdr.Encoder)", g.readerType(t)), body)
}

// decoder writes t's DecodeXDR method.
func (g *generator) decoder(t *idl.Type, body func()) {
	g.line("// DecodeXDR implements [xdr.Unmarshaler].")
	g.codec(t, "d", fmt.Sprintf("(v *%s) DecodeXDR(d *xdr.Decoder)", g.goType(t)), body)
}

func (g *generator) codec(t *idl.Type, coder, signature string, body func()) {
	g.use(xdrPath)
	g.line("func %s {", signature)
	if g.recursive[t] {
		g.line("if !%s.Enter() {\nreturn\n}\ndefer %[1]s.Leave()", coder)
	}
	body()
	g.line("}\n")
}

// operand makes x fit to be indexed or selected from.
func operand(x string) string {
	if strings.HasPrefix(x, "*") {
		return "(" + x + ")"
	}
	return x
}

// receiver makes x fit for a method call, where Go follows one pointer by itself.
func receiver(x string) string { return operand(strings.TrimPrefix(x, "*")) }
