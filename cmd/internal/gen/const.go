package gen

import (
	"cmp"
	"strconv"

	"github.com/hapax-rpc/hapax/cmd/internal/idl"
)

// maxGoBits is the precision of the Go compiler's integer constants.
const maxGoBits = 512

// constantValue spells c for Go. A number that Go cannot hold becomes a string,
// which big.Int's SetString reads with base 0.
func constantValue(c *idl.Const) string {
	if c.Int == nil {
		return strconv.Quote(c.Text)
	}
	number := cmp.Or(c.Literal, c.Int.String())
	if c.Int.BitLen() > maxGoBits {
		return strconv.Quote(number)
	}
	return number
}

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
		decl := c.Decl
		if i == 0 {
			decl.Notes = nil // they stand above the block
		}
		g.item(&decl, g.name[&c.Decl]+" = "+constantValue(c))
	}
	return len(defs)
}
