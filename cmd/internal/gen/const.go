package gen

import (
	"cmp"
	"strconv"

	"github.com/hapax-rpc/hapax/cmd/internal/idl"
)

// constants writes the run of constants that defs starts with as one block, and returns its length.
func (g *generator) constants(defs []idl.Definition) int {
	g.line("// Constants of the protocol.")
	g.line("const (")
	defer g.line(")\n")
	for i, def := range defs {
		c, ok := def.(*idl.Const)
		if !ok {
			return i
		}
		value := strconv.Quote(c.Text)
		if c.Int != nil {
			value = cmp.Or(c.Literal, c.Int.String())
		}
		decl := c.Decl
		if i == 0 {
			decl.Notes = nil // they stand above the block
		}
		g.item(&decl, g.name[&c.Decl]+" = "+value)
	}
	return len(defs)
}
