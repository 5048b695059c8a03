package idl

// declaration parses void, or a type and a name with its *, [] or <>.
func (p *parser) declaration(decl Decl) *Field {
	f := &Field{Decl: decl, Type: p.typeSpecifier()}
	f.Pos = f.Type.Pos
	if f.Type.Kind == Void {
		if p.atName() { // as after -D NAME=void
			p.declare(&f.Decl)
		}
		return f
	}
	if next := p.peek().text; f.Type.anonymous && (next == ";" || next == "}" || next == "case" || next == "default") {
		return f // member gives it a name
	}
	if p.atStar(f.Type) {
		f.Type = wrap(Optional, f.Type)
		p.declare(&f.Decl)
		return f
	}
	p.declare(&f.Decl)
	if next := p.peek().text; isBytes(f.Type) && next != "<" && next != "[" {
		fail(f.Pos, "%s needs a size: write %[1]s<MAX>, or %[1]s<> for no bound", f.Name)
	}
	f.Type = p.dimension(f.Type)
	return f
}

// signatureType parses a result or an argument. There string needs no <>, and
// an argument may have a name, which means nothing.
func (p *parser) signatureType(isArg bool) *Type {
	t := p.typeSpecifier()
	if t.Kind == Void {
		return t
	}
	optional := p.atStar(t)
	if isArg && p.atName() {
		p.next()
	}
	if optional {
		return wrap(Optional, t)
	}
	return p.dimension(t)
}

func (p *parser) atStar(t *Type) bool {
	if isBytes(t) && p.peek().text == "*" {
		fail(p.peek().pos, "an optional string or opaque needs a typedef to give its size")
	}
	return p.accept("*")
}

// dimension parses the [] or <> that may follow a name.
func (p *parser) dimension(t *Type) *Type {
	switch open := p.peek(); {
	case p.accept("["):
		switch t.Kind {
		case String:
			fail(open.pos, "a string has a bound, not a length: write <...>")
		case Opaque:
			t.Kind = FixedOpaque
		default:
			t = wrap(FixedArray, t)
		}
		t.Len.expr = p.expr()
		p.expect("]")
	case p.accept("<"):
		if !isBytes(t) {
			t = wrap(Array, t)
		}
		if p.peek().text != ">" {
			t.Len.expr = p.bound()
		}
		p.expect(">")
	}
	return t
}

func isBytes(t *Type) bool { return t.Kind == String || t.Kind == Opaque }

func wrap(kind Kind, elem *Type) *Type {
	return &Type{Decl: Decl{Pos: elem.Pos}, Kind: kind, Elem: elem}
}
