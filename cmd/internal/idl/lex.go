package idl

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

type tokenKind uint8

const (
	tokEnd tokenKind = iota
	tokNewline
	tokName
	tokNumber
	tokString
	tokSymbol      // an operator, or any character that starts no other token
	tokComment     // with its markers
	tokDirective   // the # that starts a line
	tokPassthrough // the rest of a line that starts with %
)

type token struct {
	kind  tokenKind
	first bool // nothing stands before it on its line
	text  string
	pos   Pos
	macro string // the macro that it came from
}

// String describes the token for a message.
func (t token) String() string {
	switch {
	case t.kind == tokEnd:
		return t.text
	case t.macro != "":
		return fmt.Sprintf("%.40q (from the macro %s)", t.text, t.macro)
	}
	return fmt.Sprintf("%.40q", t.text)
}

// A lexer splits text into tokens. It refuses only an open comment, because
// anything may stand in a branch that the preprocessor skips.
type lexer struct {
	rest    string
	pos     Pos
	midLine bool
}

func newLexer(src *source) *lexer { return &lexer{rest: src.text, pos: Pos{src.name, 1, 1}} }

func (l *lexer) next() token {
	l.skipSpace()
	t := token{pos: l.pos, first: !l.midLine}
	var n int
	t.kind, n = l.scan()
	t.text = l.take(n)
	if t.kind != tokComment {
		l.midLine = t.kind != tokNewline
	}
	return t
}

// line returns the tokens up to the end of the line, without comments.
func (l *lexer) line() []token {
	var tokens []token
	for t := l.next(); t.kind != tokNewline && t.kind != tokEnd; t = l.next() {
		if len(tokens) == maxTokens {
			fail(t.pos, "the line has more than %d tokens", maxTokens)
		}
		if t.kind != tokComment {
			tokens = append(tokens, t)
		}
	}
	return tokens
}

func (l *lexer) scan() (tokenKind, int) {
	s := l.rest
	switch {
	case s == "":
		return tokEnd, 0
	case s[0] == '\n':
		return tokNewline, 1
	case s[0] == '#' && !l.midLine:
		return tokDirective, 1
	case s[0] == '%' && !l.midLine:
		if n := passedComment(s); n > 0 {
			return tokComment, n
		}
		return tokPassthrough, continuedLine(s)
	case strings.HasPrefix(s, "//"):
		return tokComment, lineLength(s)
	case strings.HasPrefix(s, "/*"):
		if n := nestingComment(s); n > 0 {
			return tokComment, n
		}
		n := strings.Index(s[2:], "*/")
		if n < 0 {
			fail(l.pos, "this comment is never closed: add */")
		}
		return tokComment, n + 4
	case '0' <= s[0] && s[0] <= '9':
		return tokNumber, wordLength(s)
	case isWordByte(s[0]):
		return tokName, wordLength(s)
	case s[0] == '"':
		return scanString(s)
	}
	if strings.HasPrefix(s, "...") {
		return tokSymbol, 3
	}
	switch s[:min(2, len(s))] {
	case "<<", ">>", "<=", ">=", "==", "!=", "&&", "||", "::":
		return tokSymbol, 2
	}
	_, n := utf8.DecodeRuneInString(s)
	return tokSymbol, n
}

func (l *lexer) skipSpace() {
	for {
		r, n := utf8.DecodeRuneInString(l.rest)
		if r == '\\' {
			after := strings.TrimLeft(l.rest[1:], " \t")
			if !strings.HasPrefix(after, "\n") {
				return
			}
			n = len(l.rest) - len(after) + 1
		} else if r == '\n' || !unicode.IsSpace(r) {
			return
		}
		l.take(n)
	}
}

func (l *lexer) take(n int) string {
	text := l.rest[:n]
	l.rest = l.rest[n:]
	if i := strings.LastIndexByte(text, '\n'); i >= 0 {
		l.pos.Line += strings.Count(text, "\n")
		l.pos.Column = n - i
	} else {
		l.pos.Column += n
	}
	return text
}

func isWordByte(c byte) bool {
	return c == '_' || '0' <= c && c <= '9' || 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z'
}

func wordLength(s string) int {
	n := 0
	for n < len(s) && isWordByte(s[n]) {
		n++
	}
	return n
}

func lineLength(s string) int {
	line, _, _ := strings.Cut(s, "\n")
	return len(line)
}

// continuedLine returns the length of a line with those that backslashes join to it.
func continuedLine(s string) int {
	n := lineLength(s)
	for n < len(s) && strings.HasSuffix(strings.TrimRight(s[:n], " \t"), `\`) {
		n += 1 + lineLength(s[n+1:])
	}
	return n
}

// passedComment returns the length of the comment that fills the % lines at the
// start of s, or 0. Some files keep their licence and all their prose in those.
func passedComment(s string) int {
	n := 0
	for line := range strings.Lines(s) {
		text, ok := strings.CutPrefix(strings.TrimSpace(line), "%")
		if !ok || strings.HasPrefix(strings.TrimSpace(text), "/*") != (n == 0) {
			return 0
		}
		if _, after, closed := strings.Cut(text, "*/"); closed {
			if after != "" {
				return 0
			}
			return n + strings.Index(line, "*/") + 2
		}
		n += len(line)
	}
	return 0
}

// scanString takes a string that is never closed, to the end of its line, for a symbol.
func scanString(s string) (tokenKind, int) {
	n := 1
	for ; n < len(s) && s[n] != '\n'; n++ {
		if s[n] == '"' {
			return tokString, n + 1
		}
		if s[n] == '\\' && n+1 < len(s) {
			n++
		}
	}
	return tokSymbol, n
}
