package idl

import (
	"slices"
	"strings"
)

type macro struct {
	name      string
	pos       Pos
	body      []token
	hasParams bool
}

// parseMacro reads what follows the word define.
func parseMacro(line []token) *macro {
	name := line[0]
	m := &macro{name: name.text, pos: name.pos, body: line[1:]}
	m.hasParams = len(line) > 1 && line[1].text == "(" && line[1].pos.Column == name.pos.Column+len(name.text)
	return m
}

// An expander replaces macros by their bodies.
type expander struct {
	macros map[string]*macro
	active []*macro
	steps  int
}

// expand appends t, or what it stands for, to out. The tokens of a body take
// the position of the macro's use.
func (x *expander) expand(out []token, t token) []token {
	x.count(1, t.pos)
	m := x.macros[t.text]
	if m == nil || slices.Contains(x.active, m) {
		return append(out, t)
	}
	if m.hasParams {
		fail(t.pos, "%s is a macro with parameters, which are not supported: write its value, or run cpp first", m.name)
	}
	if len(x.active) == maxNesting {
		fail(t.pos, "macros are nested more than %d deep", maxNesting)
	}
	x.active = append(x.active, m)
	for _, b := range m.body {
		b.pos = t.pos
		b.macro = x.active[0].name
		out = x.expand(out, b)
	}
	x.active = x.active[:len(x.active)-1]
	return out
}

func (x *expander) count(tokens int, pos Pos) {
	x.steps += tokens
	if x.steps > maxTokens {
		fail(pos, "the spec has more than %d tokens once its macros are expanded", maxTokens)
	}
}

func spell(tokens []token, separator string) string {
	texts := make([]string, len(tokens))
	for i, t := range tokens {
		texts[i] = t.text
	}
	return strings.Join(texts, separator)
}
