// Package terminal keeps other people's text from steering a terminal.
package terminal

import (
	"io"
	"os"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/term"
)

// Is reports whether w is a terminal.
func Is(w io.Writer) bool { return Width(w) >= 0 }

// Width returns the number of columns of w: 0 if it does not say, and -1 if
// it is no terminal.
func Width(w io.Writer) int {
	file, ok := w.(*os.File)
	if !ok {
		return -1
	}
	columns, _, err := term.GetSize(int(file.Fd()))
	if err != nil {
		return -1
	}
	return columns
}

// Safe returns text as one printable line: control characters, marks that
// reorder text and bytes that are not UTF-8 become Go escapes.
func Safe(text string) string { return escape(text, "") }

// SafeLines is like [Safe], but keeps newlines and tabs.
func SafeLines(text string) string { return escape(text, "\n\t") }

func escape(text, keep string) string {
	var safe strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		char := text[:size]
		text = text[size:]
		invalid := r == utf8.RuneError && size == 1
		steers := unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
		if invalid || steers && !strings.ContainsRune(keep, r) {
			char = strings.Trim(strconv.QuoteToASCII(char), `"`)
		}
		safe.WriteString(char)
	}
	return safe.String()
}
