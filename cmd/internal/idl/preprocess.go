package idl

import (
	"slices"
	"strings"
)

// A preprocessor does the part of cpp's work that .x files rely on.
type preprocessor struct {
	expander
	sources  *sources
	open     []*source // the chain of includes
	includes int
	size     int
	out      []token
	cDefines map[string][]*macro // from %#define lines
	cHeaders []token             // the file names of %#include lines
}

// A conditional is an #if whose #endif is yet to come.
type conditional struct {
	pos     Pos
	active  bool // the current branch is being read
	settled bool // no later branch will be
	sawElse bool
}

func newPreprocessor(s *sources, defines []string) *preprocessor {
	p := &preprocessor{sources: s, cDefines: map[string][]*macro{}}
	p.macros = map[string]*macro{}
	for _, flag := range defines {
		m := parseMacro(newLexer(&source{"-D", defineLine(flag)}).line())
		p.macros[m.name] = m
	}
	return p
}

func (p *preprocessor) run(files []*source) {
	var end Pos
	for _, src := range files {
		end = p.file(src, Pos{src.name, 1, 1})
	}
	p.out = append(p.out, token{kind: tokEnd, text: "the end of the file", pos: end})
}

// file reads src, which is asked for at from, and returns where it ends.
func (p *preprocessor) file(src *source, from Pos) Pos {
	p.size += len(src.text)
	if p.size > maxSource {
		fail(from, "the files add up to more than %d MiB, the limit for a spec", maxSource>>20)
	}
	p.open = append(p.open, src)
	var conds []conditional
	for lex := newLexer(src); ; {
		switch t := lex.next(); {
		case t.kind == tokEnd:
			if len(conds) > 0 {
				fail(conds[len(conds)-1].pos, "this #if is never closed: add #endif")
			}
			p.open = p.open[:len(p.open)-1]
			return t.pos
		case t.kind == tokDirective:
			conds = p.directive(t.pos, lex.line(), conds)
		case t.kind == tokNewline || !reading(conds):
		case t.kind == tokPassthrough:
			p.passthrough(t)
		default:
			p.out = p.expand(p.out, t)
		}
	}
}

func reading(conds []conditional) bool { return len(conds) == 0 || conds[len(conds)-1].active }

func (p *preprocessor) directive(pos Pos, line []token, conds []conditional) []conditional {
	if len(line) == 0 || line[0].kind == tokNumber { // cpp's own line markers
		return conds
	}
	p.count(len(line), pos)
	name, args := line[0].text, line[1:]
	switch name {
	case "if", "ifdef", "ifndef":
		active := reading(conds) && p.holds(pos, name, args)
		return append(conds, conditional{pos: pos, active: active, settled: active || !reading(conds)})
	case "elif", "else", "endif":
		if len(conds) == 0 {
			fail(pos, "#%s without #if", name)
		}
		if name == "endif" {
			return conds[:len(conds)-1]
		}
		c := &conds[len(conds)-1]
		if c.sawElse {
			fail(pos, "#%s after #else", name)
		}
		c.sawElse = name == "else"
		c.active = !c.settled && (c.sawElse || p.holds(pos, name, args))
		c.settled = c.settled || c.active
	default:
		if reading(conds) {
			p.command(pos, line[0], args)
		}
	}
	return conds
}

func (p *preprocessor) command(pos Pos, name token, args []token) {
	switch name.text {
	case "define":
		p.macros[macroName(pos, name.text, args)] = parseMacro(args)
	case "undef":
		delete(p.macros, macroName(pos, name.text, args))
	case "include":
		p.include(pos, args)
	case "error":
		fail(pos, "#error %.200q", spell(args, " "))
	case "pragma", "ident", "line", "warning":
	default:
		fail(pos, "unknown directive %v: comments are written /* so */ or // so", name)
	}
}

func macroName(pos Pos, directive string, args []token) string {
	if len(args) == 0 || args[0].kind != tokName {
		fail(pos, "#%s needs a name", directive)
	}
	return args[0].text
}

func (p *preprocessor) include(pos Pos, args []token) {
	name := spell(args, "")
	if len(name) < 3 || !slices.Contains([]string{`""`, "<>"}, name[:1]+name[len(name)-1:]) {
		fail(pos, `#include needs a "file" or a <file>`)
	}
	src := p.sources.include(name[1:len(name)-1], pos)

	// Files with guards may include each other, so only a second return is a loop.
	if first := slices.Index(p.open, src); first >= 0 {
		if n := slices.Index(p.open[first+1:], src); n >= 0 {
			var loop []string
			for _, s := range p.open[first : first+n+2] {
				loop = append(loop, s.name)
			}
			fail(pos, "include loop: %s", strings.Join(loop, " includes "))
		}
	}
	if len(p.open) == maxIncludeDepth {
		fail(pos, "includes are nested more than %d deep", maxIncludeDepth)
	}
	p.includes++
	if p.includes > maxIncludes {
		fail(pos, "more than %d includes", maxIncludes)
	}
	p.file(src, pos)
}

// holds evaluates the condition of an #if, #elif, #ifdef or #ifndef.
func (p *preprocessor) holds(pos Pos, directive string, args []token) bool {
	if directive == "ifdef" || directive == "ifndef" {
		return (p.macros[macroName(pos, directive, args)] != nil) == (directive == "ifdef")
	}
	var tokens []token
	for i, t := range args {
		// The operand of "defined" is not expanded.
		if i > 0 && args[i-1].text == "defined" || i > 1 && args[i-2].text == "defined" && args[i-1].text == "(" {
			tokens = append(tokens, t)
		} else {
			tokens = p.expand(tokens, t)
		}
	}
	condition := parseLine(tokens, pos, func(name string) bool { return p.macros[name] != nil })
	return condition.eval(undefinedIsZero).Sign() != 0
}

// passthrough notes a %#define or a %#include. All other % lines are C, for rpcgen to copy.
func (p *preprocessor) passthrough(t token) {
	var line []token
	lex := &lexer{rest: t.text[1:] + "\n*/", pos: t.pos} // its comment may go on in the next % line
	lex.pos.Column++
	if lex.next().kind == tokDirective {
		line = lex.line()
	}
	if len(line) > 1 && line[0].text == "include" && len(p.cHeaders) < maxIncludes {
		p.cHeaders = append(p.cHeaders, token{text: strings.Trim(spell(line[1:], ""), `"<>`), pos: t.pos})
	}
	if len(line) < 3 || line[0].text != "define" {
		return
	}
	p.count(len(line), t.pos)
	m := parseMacro(line[1:])
	// Two definitions that differ are enough to know that the name is ambiguous.
	known := p.cDefines[m.name]
	if len(known) == 0 || len(known) == 1 && spell(known[0].body, " ") != spell(m.body, " ") {
		p.cDefines[m.name] = append(known, m)
	}
}
