package idl

import (
	"slices"
	"strings"
)

func parse(tokens []token) (defs []Definition, trailer []string) {
	p := newParser(tokens)
	for p.peek().kind != tokEnd {
		p.definition()
	}
	p.flattenNamespaces()
	return p.defs, p.above().Notes
}

func (p *parser) definition() {
	firstToken, firstDef := p.at, len(p.defs)
	switch p.peek().text {
	case ";":
		p.next()
	case "namespace":
		p.namespace()
		return
	case "pragma":
		p.pragma()
	case "const":
		p.constant()
	case "typedef":
		p.typedef()
	case "enum", "struct", "union":
		p.typeDefinition()
	case "program":
		p.program()
	default:
		p.unexpected("const, typedef, enum, struct, union or program")
	}
	// An RFC that holds two protocols gives their common definitions twice.
	spelling := fullPath(p.scope, plainSpelling(p.tokens[firstToken:p.at]))
	if p.spellings[spelling] {
		p.defs = p.defs[:firstDef]
	}
	p.spellings[spelling] = true
}

// plainSpelling joins the tokens of a definition, without those that may be left out.
func plainSpelling(tokens []token) string {
	var words []string
	for i, t := range tokens {
		implied := t.text == "int" && slices.Contains([]string{"unsigned", "hyper", "long", "short"}, tokens[max(i-1, 0)].text)
		if !implied && t.text != ";" {
			words = append(words, t.text)
		}
	}
	return strings.Join(words, " ")
}

// pragma skips a directive of Linux's xdrgen. These choose how its C code looks, not the wire.
func (p *parser) pragma() {
	p.next()
	line := p.name().pos.Line
	for p.peek().kind == tokName && p.peek().pos.Line == line {
		p.next()
	}
	p.expect(";")
}

func (p *parser) namespace() {
	defer p.nest()()
	p.next()
	outer := p.scope
	p.scope = slices.Concat(outer, p.qualifiedName())
	if len(p.scope) > maxNesting {
		fail(p.peek().pos, "nested more than %d deep", maxNesting)
	}
	p.expect("{")
	for p.peek().kind != tokEnd && p.peek().text != "}" {
		p.definition()
	}
	p.expect("}")
	p.scope = outer
}

func (p *parser) constant() {
	c := &Const{Decl: p.above()}
	p.next()
	p.declare(&c.Decl)
	c.expr = p.assignment(&c.Decl)
	p.define(c)
}

// assignment parses the "= value;" that ends d.
func (p *parser) assignment(d *Decl) *expr {
	p.expect("=")
	e := p.expr()
	p.semicolon()
	p.beside(d)
	return e
}

func (p *parser) typeDefinition() {
	decl := p.above()
	if p.lookAhead(1).text == "{" || p.lookAhead(1).text == "switch" {
		fail(p.peek().pos, "this %s needs a name", p.peek().text)
	}
	if p.lookAhead(1).text == "*" {
		p.optionalDefinition(decl)
		return
	}
	t := p.compound()
	if t.Kind != reference && p.atName() && p.lookAhead(1).text == ";" {
		p.next() // a variable, as after RFC 5531's reply_body
	}
	p.semicolon()
	if t.Kind != reference { // "struct foo;" only announces foo
		t.Notes = decl.Notes
		t.Doc = decl.Doc
		p.beside(&t.Decl)
	}
}

// optionalDefinition parses "struct *list {...};", by which the older RFCs make
// list an optional struct (RFC 1014 section 3.18).
func (p *parser) optionalDefinition(decl Decl) {
	keyword := p.next()
	p.next()
	p.declare(&decl)
	elem := &Type{Decl: Decl{Pos: keyword.pos}, anonymous: true}
	p.body(keyword, elem)
	p.semicolon()
	p.beside(&decl)
	p.define(&Type{Decl: decl, Kind: Typedef, Elem: wrap(Optional, elem)})
}

func (p *parser) typedef() {
	decl := p.above()
	p.next()
	tagged := keywords[p.peek().text]
	f := p.declaration(decl)
	if f.Name == "" {
		p.unexpected("a name")
	}
	p.semicolon()
	p.beside(&f.Decl)
	switch t := f.Type; {
	case t.Kind == Void:
		p.define(&Type{Decl: f.Decl, Kind: Struct})
	case t.anonymous, t.Kind != reference && t.Name == f.Name: // typedef struct {...} foo;
		t.Decl = f.Decl
		t.anonymous = false
	case t.Name == f.Name && tagged: // C's typedef struct foo foo;
	default:
		p.define(&Type{Decl: f.Decl, Kind: Typedef, Elem: t})
	}
}

func (p *parser) program() {
	prog := &Program{Decl: p.above()}
	p.next()
	p.declare(&prog.Decl)
	p.block(&prog.Decl, func() { prog.Versions = append(prog.Versions, p.version()) })
	prog.number = p.assignment(&prog.Decl)
	p.define(prog)
}

func (p *parser) version() *Version {
	v := &Version{Decl: p.above()}
	p.expect("version")
	p.declare(&v.Decl)
	p.block(&v.Decl, func() { v.Procedures = append(v.Procedures, p.procedure()) })
	v.number = p.assignment(&v.Decl)
	return v
}

func (p *parser) procedure() *Procedure {
	proc := &Procedure{Decl: p.above()}
	proc.Result = p.signatureType(false)
	p.declare(&proc.Decl)
	p.expect("(")
	for more := p.peek().text != ")"; more; more = p.accept(",") {
		arg := p.signatureType(true)
		if arg.Kind != Void {
			proc.Args = append(proc.Args, arg)
		} else if len(proc.Args) > 0 || p.peek().text == "," {
			fail(arg.Pos, "void must be the only argument")
		}
	}
	p.expect(")")
	proc.number = p.assignment(&proc.Decl)
	return proc
}

// block parses the braces of d, and the items between them.
func (p *parser) block(d *Decl, item func()) {
	defer p.nest()()
	open := p.peek()
	p.expect("{")
	p.beside(d)
	for !p.accept("}") {
		if p.peek().kind == tokEnd {
			fail(open.pos, "this brace is never closed: add }")
		}
		item()
	}
}
