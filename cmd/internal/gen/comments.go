package gen

import (
	"fmt"
	"strings"
	"unicode"

	"github.com/hapax-rpc/hapax/cmd/internal/idl"
)

// comment writes the paragraphs that are not empty as one comment.
func (g *generator) comment(paragraphs ...string) {
	started := false
	for _, text := range paragraphs {
		if text == "" {
			continue
		}
		if started {
			g.line("//")
		}
		started = true
		for line := range strings.SplitSeq(text, "\n") {
			g.line("// %s", printable(line))
		}
	}
}

// notes writes comments that belong to no declaration.
func (g *generator) notes(notes []string) {
	for _, note := range notes {
		g.comment(note)
		g.line("")
	}
}

// doc writes a doc comment: a summary of ours, then the file's words.
func (g *generator) doc(d *idl.Decl, summary string, args ...any) {
	g.comment(fmt.Sprintf(summary, args...), d.Doc, d.Comment)
}

// item writes one line of a struct or a const block, with its comments where they were.
func (g *generator) item(d *idl.Decl, code string) {
	if d.Doc != "" || len(d.Notes) > 0 {
		g.gap()
	}
	g.notes(d.Notes)
	if d.Comment == "" || strings.Contains(d.Comment, "\n") {
		g.comment(d.Doc, d.Comment)
		g.line("%s", code)
		return
	}
	g.comment(d.Doc)
	g.line("%s // %s", code, printable(d.Comment))
}

// gap writes a blank line, except at the start of a block.
func (g *generator) gap() {
	if b := g.out.Bytes(); b[len(b)-2] != '{' && b[len(b)-2] != '(' {
		g.line("")
	}
}

// printable makes a line of the user's text safe after "// ". That space
// disarms every directive but +build.
func printable(line string) string {
	line = strings.Map(func(r rune) rune {
		if r == '\t' || unicode.IsGraphic(r) {
			return r
		}
		return ' '
	}, line)
	return strings.ReplaceAll(line, "+build", "+ build")
}
