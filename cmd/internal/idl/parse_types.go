package idl

var simpleTypes = map[string]Kind{
	"void": Void, "bool": Bool, "float": Float, "double": Double, "quadruple": Quadruple,
	"string": String, "opaque": Opaque,
}

// typeSpecifier parses a type, up to where a * or a name may follow.
func (p *parser) typeSpecifier() *Type {
	first := p.peek()
	t := &Type{Decl: Decl{Pos: first.pos}}
	if kind, ok := simpleTypes[first.text]; ok {
		p.next()
		t.Kind = kind
		return t
	}
	switch first.text {
	case "enum", "struct", "union":
		return p.compound()
	case "signed", "unsigned", "int", "hyper", "char", "short", "long":
		t.Kind = p.integer()
		return t
	}
	if !p.atName() {
		p.unexpected("a type")
	}
	t.Kind, t.Name = reference, p.qualifiedName().text
	return t
}

// integer parses XDR's integer types and C's. Only hyper and long long take 8 bytes.
func (p *parser) integer() Kind {
	unsigned := p.accept("unsigned")
	if !unsigned {
		p.accept("signed")
	}
	wide := p.accept("hyper")
	if !wide && p.accept("long") {
		wide = p.accept("long")
	}
	if wide || !p.accept("char") {
		p.accept("short")
		p.accept("int")
	}
	switch {
	case wide && unsigned:
		return Uhyper
	case wide:
		return Hyper
	case unsigned:
		return Uint
	}
	return Int
}

// compound parses an enum, struct or union: a reference to one, or a definition
// with or without a name.
func (p *parser) compound() *Type {
	keyword := p.next()
	t := &Type{Decl: Decl{Pos: keyword.pos}, anonymous: true}
	if next := p.peek().text; next != "{" && next != "switch" {
		p.declare(&t.Decl)
		t.anonymous = false
	}
	if next := p.peek().text; next != "{" && next != "switch" {
		t.Kind = reference
		return t
	}
	p.defs = append(p.defs, t)
	switch keyword.text {
	case "enum":
		p.enumBody(t)
	case "struct":
		p.structBody(t)
	default:
		p.unionBody(t)
	}
	return t
}

func (p *parser) enumBody(t *Type) {
	t.Kind = Enum
	p.block(&t.Decl, func() {
		v := &EnumValue{Decl: p.above()}
		p.declare(&v.Decl)
		switch n := len(t.Values); {
		case p.accept("="):
			v.Value.expr = p.expr()
		case n == 0:
			v.Value.expr = number("0", v.Pos)
		default:
			previous := &expr{token: token{kind: tokName, text: t.Values[n-1].Name, pos: v.Pos}}
			v.Value.expr = &expr{token{kind: tokSymbol, text: "+", pos: v.Pos}, []*expr{previous, number("1", v.Pos)}}
		}
		if p.peek().text != "}" {
			p.expect(",")
		}
		p.beside(&v.Decl)
		t.Values = append(t.Values, v)
	})
	if len(t.Values) == 0 {
		fail(t.Pos, "an enum needs at least one value")
	}
}

func (p *parser) structBody(t *Type) {
	t.Kind = Struct
	p.block(&t.Decl, func() {
		if f := p.member(p.above()); f.Type.Kind != Void {
			t.Fields = append(t.Fields, f)
		}
	})
}

func (p *parser) unionBody(t *Type) {
	t.Kind = Union
	p.expect("switch")
	p.expect("(")
	t.Discriminant = p.declaration(Decl{})
	p.expect(")")
	p.block(&t.Decl, func() { p.arm(t) })
	if len(t.Arms) == 0 && t.Default == nil {
		fail(t.Pos, "a union needs at least one case")
	}
}

func (p *parser) arm(union *Type) {
	decl, arm, isDefault := p.above(), &Arm{}, false
	for {
		if label := p.peek(); p.accept("case") {
			arm.Cases = append(arm.Cases, Value{expr: p.expr()})
		} else if p.accept("default") {
			if isDefault || union.Default != nil {
				fail(label.pos, "the union already has a default")
			}
			isDefault = true
		} else {
			break
		}
		p.expect(":")
	}
	if len(arm.Cases) == 0 && !isDefault {
		p.unexpected("case or default")
	}
	if f := p.member(decl); f.Type.Kind == Void {
		arm.Void = f.Decl
	} else {
		arm.Field = f
	}
	if isDefault {
		union.Default = arm
	} else {
		union.Arms = append(union.Arms, arm)
	}
}

func (p *parser) member(decl Decl) *Field {
	f := p.declaration(decl)
	p.expect(";")
	p.beside(&f.Decl)
	return f
}
