package idl

import (
	"math"
	"math/big"
	"strconv"
)

// A constant is anything whose name can stand for a number.
type constant struct {
	exprs []*expr // several when procedures of several versions share the name
	value *big.Int
	busy  bool
}

// A repetition is a later declaration of a constant, which must give it the same value.
type repetition struct {
	*Decl
	expr *expr
}

func (r *resolver) declareConstant(d *Decl, e *expr) {
	declareIn(r.declared, d)
	r.constants[d.Name] = &constant{exprs: []*expr{e}}
}

// declareOrRepeat is declareConstant for a name that may be given again with the
// same value, and reports whether it is new.
func (r *resolver) declareOrRepeat(d *Decl, e *expr) bool {
	if first := r.constants[d.Name]; first != nil && first.exprs[0].kind != tokString && e.kind != tokString {
		r.repetitions = append(r.repetitions, repetition{d, e})
		return false
	}
	r.declareConstant(d, e)
	return true
}

func (r *resolver) checkRepetitions() {
	for _, again := range r.repetitions {
		if again.expr.eval(r.valueOf).Cmp(r.valueOf(token{text: again.Name, pos: again.Pos})) != 0 {
			fail(again.Pos, "duplicate name %s: it is already defined at %v, with another value", again.Name, r.declared[again.Name].Pos)
		}
	}
}

// adoptCDefines keeps the %#defines whose names the spec leaves undefined.
func (r *resolver) adoptCDefines() {
	r.cMacros.macros = map[string]*macro{}
	for name, macros := range r.cDefines {
		if r.constants[name] == nil && r.types[name] == nil && len(macros) == 1 {
			r.cMacros.macros[name] = macros[0]
		}
	}
}

func (r *resolver) lookupConstant(name token) *constant {
	if c := r.constants[name.text]; c != nil {
		return c
	}
	if n, ok := cConstants[name.text]; ok && r.cMacros.macros[name.text] == nil {
		return &constant{value: big.NewInt(n)}
	}
	switch macros := r.cDefines[name.text]; {
	case r.types[name.text] != nil:
		fail(name.pos, "%s is a type, not a constant", name.text)
	case len(macros) == 0:
		fail(name.pos, "undefined constant %s: %sgive its value with -D %[1]s=VALUE, or name the .x file that defines it too%[3]s",
			name.text, r.otherCase(name.text), r.undefinedHints(name.text))
	case len(macros) > 1:
		fail(name.pos, "%s has different values at %v and %v: choose with -D %[1]s=VALUE", name.text, macros[0].pos, macros[1].pos)
	}
	m := r.cMacros.macros[name.text]
	def := &Const{Decl: Decl{Name: m.name, Pos: m.pos}}
	if err := catch(func() { def.expr = parseLine(r.cMacros.expand(nil, name), name.pos, nil) }); err != nil {
		fail(name.pos, "cannot use the %%#define of %s at %v (%s): give its value with -D %[1]s=VALUE", m.name, m.pos, err.(*Error).Cause)
	}
	r.declareConstant(&def.Decl, def.expr)
	r.spec.Defs = append(r.spec.Defs, def)
	return r.constants[m.name]
}

// valueOf computes a constant when it is first used, so the order of definitions is free.
func (r *resolver) valueOf(name token) *big.Int {
	c := r.lookupConstant(name)
	if c.value != nil {
		return c.value
	}
	if c.busy {
		fail(name.pos, "%s is defined in terms of itself", name.text)
	}
	c.busy = true
	if c.exprs[0].kind == tokString {
		fail(name.pos, "%s is a string, not a number", name.text)
	}
	value := c.exprs[0].eval(r.valueOf)
	for _, e := range c.exprs[1:] {
		if other := e.eval(r.valueOf); other.Cmp(value) != 0 {
			fail(name.pos, "%s is ambiguous: it is %v at %v and %v at %v", name.text, value, c.exprs[0].pos, other, e.pos)
		}
	}
	c.value = value
	return value
}

func (r *resolver) resolveConst(c *Const) {
	if c.expr.kind != tokString {
		c.Int = r.valueOf(token{text: c.Name, pos: c.Pos})
		c.Literal = c.expr.literal()
		return
	}
	text, err := strconv.Unquote(c.expr.text)
	if err != nil {
		fail(c.expr.pos, "the string has an unknown escape sequence")
	}
	c.Text = text
}

// value computes a number that must fit 32 bits, signed or unsigned.
func (r *resolver) value(e *expr) Value {
	n := e.eval(r.valueOf)
	if !n.IsInt64() || n.Int64() < math.MinInt32 || n.Int64() > math.MaxUint32 {
		fail(e.pos, "%.40s does not fit 32 bits", n.String())
	}
	return Value{N: n.Int64(), Name: e.name(), Literal: e.literal(), expr: e}
}

// bound computes what stands between < and >. No length on the wire can pass a
// bound of over 32 bits.
func (r *resolver) bound(e *expr) Value {
	if e == nil || e.eval(r.valueOf).Cmp(big.NewInt(Unbounded)) > 0 {
		return Value{N: Unbounded, expr: e}
	}
	return r.unsigned(e, "a size")
}

func (r *resolver) unsigned(e *expr, what string) Value {
	v := r.value(e)
	if v.N < 0 {
		fail(e.pos, "%s cannot be negative, and this is %d", what, v.N)
	}
	return v
}
