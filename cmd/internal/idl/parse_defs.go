package idl

func parse(tokens []token) (defs []Definition, trailer []string) {
	p := newParser(tokens)
	for p.peek().kind != tokEnd {
		p.definition()
	}
	return p.defs, p.above().Notes
}

func (p *parser) definition() {
	switch p.peek().text {
	case ";":
		p.next()
	case "namespace":
		p.namespace()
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
}

func (p *parser) namespace() {
	defer p.nest()()
	p.next()
	p.qualifiedName()
	p.expect("{")
	for p.peek().kind != tokEnd && p.peek().text != "}" {
		p.definition()
	}
	p.expect("}")
}

func (p *parser) constant() {
	c := &Const{Decl: p.above()}
	p.next()
	p.declare(&c.Decl)
	c.expr = p.assignment(&c.Decl)
	p.defs = append(p.defs, c)
}

// assignment parses the "= value;" that ends d.
func (p *parser) assignment(d *Decl) *expr {
	p.expect("=")
	e := p.expr()
	p.expect(";")
	p.beside(d)
	return e
}

func (p *parser) typeDefinition() {
	decl := p.above()
	if p.lookAhead(1).text == "{" || p.lookAhead(1).text == "switch" {
		fail(p.peek().pos, "this %s needs a name", p.peek().text)
	}
	t := p.compound()
	p.expect(";")
	if t.Kind != reference { // "struct foo;" only announces foo
		t.Notes, t.Doc = decl.Notes, decl.Doc
		p.beside(&t.Decl)
	}
}

func (p *parser) typedef() {
	decl := p.above()
	p.next()
	f := p.declaration(decl)
	if f.Type.Kind == Void {
		fail(f.Pos, "void cannot be given a name")
	}
	p.expect(";")
	p.beside(&f.Decl)
	switch t := f.Type; {
	case t.anonymous, t.Kind != reference && t.Name == f.Name: // typedef struct {...} foo;
		t.Decl, t.anonymous = f.Decl, false
	case t.Name == f.Name && p.tokens[p.at-4].text != "typedef": // C's typedef struct foo foo;
	default:
		p.defs = append(p.defs, &Type{Decl: f.Decl, Kind: Typedef, Elem: t})
	}
}

func (p *parser) program() {
	prog := &Program{Decl: p.above()}
	p.next()
	p.declare(&prog.Decl)
	p.block(&prog.Decl, func() { prog.Versions = append(prog.Versions, p.version()) })
	prog.number = p.assignment(&prog.Decl)
	p.defs = append(p.defs, prog)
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
