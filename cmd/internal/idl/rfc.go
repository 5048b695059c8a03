package idl

import (
	"regexp"
	"strings"
	"unicode"
)

var (
	// rfcFurniture matches a page's footer and header, and the lines around an RFC's code.
	rfcFurniture = regexp.MustCompile(`(?m)^(?:` +
		`\pL.*\pZ\[Page\pZ\d+\]|` +
		`\f?RFC\pZ\d+\pZ\pZ.*\pZ\w+\pZ\d{4}|` +
		`\pZ*<CODE\pZ(?:BEGINS|ENDS)>(?: file "[^"\n]*")?` +
		`)[\pZ\t]*$`)
	// Since NFSv4.1, RFCs start each line of their XDR with a marker, for a script to cut it out.
	markedDefinition = regexp.MustCompile(`(?m)^[\pZ\t]*///[\pZ\t]*(?:const|typedef|enum|struct|union|program)\b.*[;{]`)
	unmarkedLine     = regexp.MustCompile(`(?m)^[\pZ\t]*(?:[^/\s\pZ]|/[^/]|//[^/])`)
)

// cutFromRFC blanks what comes along with XDR that is copied from an RFC's text.
// Lines and columns stay where they were.
func cutFromRFC(text string) string {
	cut := rfcFurniture.ReplaceAllString(text, "")
	// In an ordinary file, /// starts a comment.
	ordinary := len(cut) == len(text) && unmarkedLine.MatchString(text)
	if ordinary || !markedDefinition.MatchString(cut) {
		return cut
	}
	lines := strings.Split(cut, "\n")
	for i, line := range lines {
		code, marked := strings.CutPrefix(strings.TrimLeftFunc(line, unicode.IsSpace), "///")
		lines[i] = ""
		if marked {
			lines[i] = strings.Repeat(" ", len(line)-len(code)) + code
		}
	}
	return strings.Join(lines, "\n")
}

// nestingComment returns the length of the comment at the start of s, if it is one in which
// RFC 8276 encloses lines that end in comments of their own. Otherwise it returns 0.
// Both markers stand alone on their lines, and C would refuse the second.
func nestingComment(s string) int {
	rest, alone := strings.CutPrefix(strings.TrimLeft(s[len("/*"):], " \t"), "\n")
	if !alone {
		return 0
	}
	n := len(s) - len(rest)
	for line := range strings.Lines(rest) {
		text := strings.TrimSpace(line)
		if text == "*/" {
			return n + strings.Index(line, "*/") + len("*/")
		}
		if text != "" && !(strings.Contains(text, "/*") && strings.HasSuffix(text, "*/")) {
			return 0
		}
		n += len(line)
	}
	return 0
}
