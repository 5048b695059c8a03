package idl

import "slices"

// A parser turns tokens into definitions whose names and values are not yet resolved.
type parser struct {
	tokens   []token // ends with a tokEnd
	at       int
	comments []comment // those that no declaration has claimed yet
	depth    int
	defs     []Definition
	defined  func(macro string) bool // only in an #if

	spellings map[string]bool // of the definitions so far
	scope     []string        // the namespaces that are open
	scopes    map[Definition][]string
	uses      []use
}

func newParser(tokens []token) *parser {
	p := &parser{tokens: make([]token, 0, len(tokens)), spellings: map[string]bool{}, scopes: map[Definition][]string{}}
	for _, t := range tokens {
		if t.kind == tokComment {
			p.comments = append(p.comments, comment{t, len(p.tokens)})
		} else {
			p.tokens = append(p.tokens, t)
		}
	}
	return p
}

func (p *parser) peek() token { return p.tokens[p.at] }

func (p *parser) lookAhead(n int) token { return p.tokens[min(p.at+n, len(p.tokens)-1)] }

func (p *parser) next() token {
	t := p.peek()
	if t.kind != tokEnd {
		p.at++
	}
	return t
}

func (p *parser) accept(text string) bool {
	if p.peek().text != text {
		return false
	}
	p.at++
	return true
}

func (p *parser) expect(text string) {
	if p.accept(text) {
		return
	}
	// A missing semicolon belongs to the line that lacks it, not to the next one.
	if last := p.tokens[max(p.at-1, 0)]; text == ";" && last.pos.Line != p.peek().pos.Line {
		last.pos.Column += len(last.text)
		fail(last.pos, `expected ";" after %v`, last)
	}
	p.unexpected(`"` + text + `"`)
}

// semicolon ends a member or a definition. The RFCs leave it out beside a closing
// brace and after a string, where nothing else could be meant.
func (p *parser) semicolon() {
	last := p.tokens[p.at-1]
	if last.text == "}" || last.kind == tokString || p.peek().text == "}" {
		p.accept(";")
		return
	}
	p.expect(";")
}

func (p *parser) unexpected(want string) {
	fail(p.peek().pos, "expected %s, found %v", want, p.peek())
}

// keywords leaves out program, version and namespace, which are fine names for fields.
var keywords = map[string]bool{
	"bool": true, "case": true, "char": true, "const": true, "default": true, "double": true,
	"enum": true, "float": true, "hyper": true, "int": true, "long": true, "opaque": true,
	"quadruple": true, "short": true, "string": true, "struct": true, "switch": true,
	"typedef": true, "union": true, "unsigned": true, "void": true,
}

func (p *parser) atName() bool { return p.peek().kind == tokName && !keywords[p.peek().text] }

func (p *parser) name() token {
	if !p.atName() {
		p.unexpected("a name")
	}
	if len(p.peek().text) > maxName {
		fail(p.peek().pos, "the name is longer than %d bytes", maxName)
	}
	return p.next()
}

// qualifiedName returns the parts of a::b::c. After a leading :: the first is "".
func (p *parser) qualifiedName() []string {
	path := []string{""}
	if p.peek().text != "::" {
		path[0] = p.name().text
	}
	for p.accept("::") {
		path = append(path, p.name().text)
	}
	return path
}

// refer stores in name what path refers to, which flattenNamespaces may yet change.
func (p *parser) refer(name *string, path ...string) {
	*name = path[len(path)-1]
	p.uses = append(p.uses, use{name, path, slices.Clip(p.scope)})
}

func (p *parser) define(def Definition) {
	p.defs = append(p.defs, def)
	p.scopes[def] = p.scope
}

func (p *parser) declare(d *Decl) {
	t := p.name()
	d.Name = t.text
	d.Pos = t.pos
}

// nest counts a level of recursion, until the function that it returns is called.
func (p *parser) nest() func() {
	p.depth++
	if p.depth > maxNesting {
		fail(p.peek().pos, "nested more than %d deep", maxNesting)
	}
	return func() { p.depth-- }
}
