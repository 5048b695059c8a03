package idl

import (
	"math/big"
	"regexp"
	"strings"
)

// An expr is a C integer expression, as in an #if, a %#define or a bound.
type expr struct {
	token    // a number, a string, a name or an operator
	operands []*expr
}

var precedence = map[string]int{
	"||": 1, "&&": 2, "|": 3, "^": 4, "&": 5, "==": 6, "!=": 6,
	"<": 7, ">": 7, "<=": 7, ">=": 7, "<<": 8, ">>": 8,
	"+": 9, "-": 9, "*": 10, "/": 10, "%": 10,
}

// parseLine parses tokens that are one expression. If defined is not nil, it
// answers for the operator of that name.
func parseLine(tokens []token, pos Pos, defined func(string) bool) *expr {
	p := newParser(append(tokens, token{kind: tokEnd, text: "the end of the line", pos: pos}))
	p.defined = defined
	e := p.expr()
	if p.peek().kind != tokEnd {
		p.unexpected("an operator")
	}
	return e
}

func (p *parser) expr() *expr {
	defer p.nest()()
	e := p.binary(1)
	if t := p.peek(); p.accept("?") {
		then := p.expr()
		p.expect(":")
		return &expr{t, []*expr{e, then, p.expr()}}
	}
	return e
}

// bound parses the expression between < and >, where > is no operator.
func (p *parser) bound() *expr { return p.binary(precedence["<<"]) }

func (p *parser) binary(least int) *expr {
	e := p.unary()
	for precedence[p.peek().text] >= least {
		op := p.next()
		e = &expr{op, []*expr{e, p.binary(precedence[op.text] + 1)}}
	}
	return e
}

func (p *parser) unary() *expr {
	t := p.peek()
	switch {
	case p.accept("-"), p.accept("+"), p.accept("~"), p.accept("!"):
		defer p.nest()()
		return &expr{t, []*expr{p.unary()}}
	case p.accept("("):
		e := p.expr()
		p.expect(")")
		return e
	case p.defined != nil && p.accept("defined"):
		parenthesized := p.accept("(")
		answer := truth(p.defined(p.name().text))
		if parenthesized {
			p.expect(")")
		}
		return number(answer.String(), t.pos)
	case t.kind == tokName, t.text == "::":
		e := &expr{token: t}
		e.kind = tokName
		p.refer(&e.text, p.qualifiedName()...)
		return e
	case t.kind != tokNumber && t.kind != tokString:
		p.unexpected("a number or a constant")
	}
	return &expr{token: p.next()}
}

func number(text string, pos Pos) *expr {
	return &expr{token: token{kind: tokNumber, text: text, pos: pos}}
}

var numberSyntax = regexp.MustCompile(`^(0[xX][0-9a-fA-F]+|0[0-7]*|[1-9][0-9]*)[uUlL]{0,3}$`)

// literal returns e as written, less C's suffixes, if it is a plain number.
func (e *expr) literal() string {
	if e.kind != tokNumber {
		return ""
	}
	return strings.TrimRight(e.text, "uUlL")
}

// name returns the name that e consists of, if it does.
func (e *expr) name() string {
	if e.kind != tokName {
		return ""
	}
	return e.text
}

func undefinedIsZero(token) *big.Int { return new(big.Int) }

// eval computes e exactly. Every step must fit maxBits.
func (e *expr) eval(lookup func(name token) *big.Int) *big.Int {
	n := e.compute(lookup)
	if n.BitLen() > maxBits {
		fail(e.pos, "the value has more than %d bits, the limit for a constant", maxBits)
	}
	return n
}

func (e *expr) compute(lookup func(token) *big.Int) *big.Int {
	switch e.kind {
	case tokName:
		return lookup(e.token)
	case tokString:
		fail(e.pos, "expected a number, found a string")
	case tokNumber:
		if len(e.text) > maxBits {
			fail(e.pos, "the number has more than %d digits", maxBits)
		}
		if !numberSyntax.MatchString(e.text) {
			fail(e.pos, "%v is not a decimal, octal or hexadecimal integer", e.token)
		}
		n, _ := new(big.Int).SetString(e.literal(), 0)
		return n
	}
	x := e.operands[0].eval(lookup)
	switch holds := x.Sign() != 0; {
	case len(e.operands) == 1:
		return applyUnary(e.text, x)
	case e.text == "?" && holds:
		return e.operands[1].eval(lookup)
	case e.text == "?":
		return e.operands[2].eval(lookup)
	case e.text == "&&" && !holds, e.text == "||" && holds:
		return truth(holds)
	}
	return applyBinary(e.token, x, e.operands[1].eval(lookup))
}

func applyUnary(op string, x *big.Int) *big.Int {
	switch op {
	case "-":
		return new(big.Int).Neg(x)
	case "~":
		return new(big.Int).Not(x)
	case "!":
		return truth(x.Sign() == 0)
	}
	return x
}

var arithmetic = map[string]func(z, x, y *big.Int) *big.Int{
	"+": (*big.Int).Add, "-": (*big.Int).Sub, "*": (*big.Int).Mul, "/": (*big.Int).Quo, "%": (*big.Int).Rem,
	"&": (*big.Int).And, "|": (*big.Int).Or, "^": (*big.Int).Xor,
	"<<": func(z, x, y *big.Int) *big.Int { return z.Lsh(x, uint(y.Uint64())) },
	">>": func(z, x, y *big.Int) *big.Int { return z.Rsh(x, uint(y.Uint64())) },
}

func applyBinary(op token, x, y *big.Int) *big.Int {
	switch op.text {
	case "&&", "||":
		return truth(y.Sign() != 0)
	case "==", "!=":
		return truth((x.Cmp(y) == 0) == (op.text == "=="))
	case "<", ">=":
		return truth((x.Cmp(y) < 0) == (op.text == "<"))
	case ">", "<=":
		return truth((x.Cmp(y) > 0) == (op.text == ">"))
	case "/", "%":
		if y.Sign() == 0 {
			fail(op.pos, "division by zero")
		}
	case "<<", ">>":
		if !y.IsUint64() || y.Uint64() > maxBits {
			fail(op.pos, "cannot shift by %.40s bits", y.String())
		}
	}
	return arithmetic[op.text](new(big.Int), x, y)
}

func truth(b bool) *big.Int {
	if b {
		return big.NewInt(1)
	}
	return new(big.Int)
}
