package idl

import (
	"cmp"
	"strings"
)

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
	if !p.atName() && first.text != "::" {
		p.unexpected("a type")
	}
	t.Kind = reference
	p.refer(&t.Name, p.qualifiedName()...)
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
	// RFC 1094 has a union without the word switch.
	if next := p.peek().text; next != "{" && next != "switch" && (next != "(" || keyword.text != "union") {
		t.Kind = reference
		p.refer(&t.Name, t.Name)
		return t
	}
	p.body(keyword, t)
	return t
}

func (p *parser) body(keyword token, t *Type) {
	p.define(t)
	switch keyword.text {
	case "enum":
		p.enumBody(t)
	case "struct":
		p.structBody(t)
	default:
		p.unionBody(t)
	}
}

func (p *parser) enumBody(t *Type) {
	t.Kind = Enum
	elided := false
	p.block(&t.Decl, func() {
		if p.accept("...") { // an RFC leaves out the values of an earlier one
			p.accept(",")
			elided = true
			return
		}
		v := &EnumValue{Decl: p.above()}
		p.declare(&v.Decl)
		valued := p.accept("=")
		switch n := len(t.Values); {
		case valued:
			v.Value.expr = p.expr()
		case elided:
			fail(v.Pos, `%s needs a value, since "..." hides the one before it`, v.Name)
		case n == 0:
			v.Value.expr = number("0", v.Pos)
		default:
			previous := &expr{token: token{kind: tokName, pos: v.Pos}}
			p.refer(&previous.text, t.Values[n-1].Name)
			v.Value.expr = &expr{token{kind: tokSymbol, text: "+", pos: v.Pos}, []*expr{previous, number("1", v.Pos)}}
		}
		elided = false
		// Between "= value" and "NAME =", a missing comma leaves no doubt.
		plain := valued && p.atName() && p.lookAhead(1).text == "="
		if next := p.peek().text; next != "}" && next != "..." && !plain {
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
	p.accept("switch")
	p.expect("(")
	t.Discriminant = p.declaration(Decl{})
	if t.Discriminant.Name == "" && t.Discriminant.Type.Kind != Void {
		p.unexpected("a name")
	}
	p.expect(")")
	p.block(&t.Decl, func() { p.arm(t) })
	if len(t.Arms) == 0 && t.Default == nil {
		fail(t.Pos, "a union needs at least one case")
	}
}

func (p *parser) arm(union *Type) {
	decl := p.above()
	arm := &Arm{}
	isDefault := false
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
	f := p.member(decl)
	if f.Type.Kind != Void && !p.atEndOfArm() {
		f = p.severalMembers(arm, f)
	}
	if f.Type.Kind == Void {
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

func (p *parser) atEndOfArm() bool {
	next := p.peek()
	return next.kind == tokEnd || next.text == "case" || next.text == "default" || next.text == "}"
}

// severalMembers makes a struct of an arm that goes on after its first member, as in
// RFC 1094. The struct is named after the arm's first label.
func (p *parser) severalMembers(arm *Arm, first *Field) *Field {
	t := &Type{Decl: Decl{Pos: first.Pos}, Kind: Struct, Fields: []*Field{first}, anonymous: true}
	p.define(t)
	for !p.atEndOfArm() {
		if p.peek().text == "void" {
			p.unexpected("case or default")
		}
		t.Fields = append(t.Fields, p.member(p.above()))
	}
	name := "default_arm"
	if len(arm.Cases) > 0 {
		label := arm.Cases[0].expr
		name = cmp.Or(strings.ToLower(label.name()), first.Name+"_arm")
	}
	return &Field{Decl{Name: name, Pos: first.Pos}, t}
}

func (p *parser) member(decl Decl) *Field {
	f := p.declaration(decl)
	f.Name = cmp.Or(f.Name, "body") // RFC 2203 has a union that is a member without a name
	p.semicolon()
	p.beside(&f.Decl)
	return f
}
