package idl

import (
	"strings"
)

type comment struct {
	token
	before int // the index of the token that follows it
}

func (c comment) lastLine() int { return c.pos.Line + strings.Count(c.text, "\n") }

// above claims the comments before the next token for a new declaration.
func (p *parser) above() Decl {
	var d Decl
	var group []string
	for len(p.comments) > 0 && p.comments[0].before <= p.at {
		c := p.comments[0]
		p.comments = p.comments[1:]
		group = append(group, commentText(c.text))
		next := p.peek()
		if len(p.comments) > 0 && p.comments[0].before <= p.at {
			next = p.comments[0].token
		}
		if next.kind == tokEnd || next.pos.File != c.pos.File || next.pos.Line > c.lastLine()+1 {
			d.Notes = append(d.Notes, strings.Join(group, "\n"))
			group = nil
		}
	}
	d.Doc = strings.Join(group, "\n")
	return d
}

// beside claims for d the comments inside it and those that end its last line.
func (p *parser) beside(d *Decl) {
	texts := []string{d.Comment}
	for len(p.comments) > 0 {
		c := p.comments[0]
		if c.before > p.at || c.before == p.at && c.first {
			break
		}
		texts = append(texts, commentText(c.text))
		p.comments = p.comments[1:]
	}
	d.Comment = strings.Trim(strings.Join(texts, "\n"), "\n")
}

// commentText strips a comment of its markers, its margin of stars and its indentation.
func commentText(raw string) string {
	raw = strings.ReplaceAll(raw, "\u00a0", " ") // as pasted from a web page
	if text, ok := strings.CutPrefix(raw, "//"); ok {
		return strings.TrimRight(strings.TrimPrefix(strings.TrimLeft(text, "/"), " "), " \t")
	}
	passed := raw[0] == '%'
	_, raw, _ = strings.Cut(raw, "/*")
	lines := strings.Split(strings.Trim(strings.TrimSuffix(raw, "*/"), "*"), "\n")
	for i, line := range lines {
		line = strings.TrimSpace(line)
		if passed && i > 0 {
			line = strings.TrimSpace(strings.TrimPrefix(line, "%"))
		}
		if i > 0 && strings.HasPrefix(line, "*") {
			line = strings.TrimLeft(line, "*")
			if line != "" && (line[0] == ' ' || line[0] == '\t') {
				line = line[1:]
			}
		}
		lines[i] = line
	}
	return strings.Trim(strings.Join(lines, "\n"), "\n")
}
