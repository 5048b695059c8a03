package idl

import (
	"regexp"
	"strings"
)

var (
	// rfcFurniture matches a page's footer and header, and the lines around an RFC's code.
	rfcFurniture = regexp.MustCompile(`(?m)^(?:\pL.*  \[Page \d+\]|\f?RFC \d+  .*  \w+ \d{4}| *<CODE (?:BEGINS|ENDS)>(?: file "[^"]*")?)[ \t]*$`)
	// Since NFSv4.1, RFCs start each line of their XDR with a marker, for a script to cut it out.
	markedDefinition = regexp.MustCompile(`(?m)^[ \t]*///[ \t]*(?:const|typedef|enum|struct|union|program)\s.*[;{]`)
	unmarkedLine     = regexp.MustCompile(`(?m)^[ \t]*(?:[^/\s]|/[^/]|//[^/])`)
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
		code, marked := strings.CutPrefix(strings.TrimLeft(line, " \t"), "///")
		lines[i] = ""
		if marked {
			lines[i] = strings.Repeat(" ", len(line)-len(code)) + code
		}
	}
	return strings.Join(lines, "\n")
}
