// Package sequence draws sequence diagrams as SVG. A diagram needs no script,
// font or style from elsewhere, and follows the reader's light or dark theme.
package sequence

import (
	_ "embed"
	"html/template"
	"strings"
)

// A Diagram has a column for each lane and a row for each step. All its text
// may come from strangers: it is escaped, and wrapped to fit.
type Diagram struct {
	Title string // for a screen reader
	Lanes []Lane
	Steps []Step
}

// A Lane is one party.
type Lane struct {
	Name    string // unique in its diagram
	Hint    string // small print under the name
	Network bool   // faults are drawn on this lane, or midway if there is none
}

// A Step is an arrow from one lane to another. If To is empty or the same as
// From, it is a remark on that lane.
type Step struct {
	Kind     Kind
	From, To string // names of lanes
	Label    string
	Fault    string // what the network did to an arrow
	Stopped  bool   // the arrow got no further than the network
	Harmful  bool   // it is drawn in red and marked with a cross, whatever its Kind
}

// A Kind decides how a step looks.
type Kind string

// The kinds of step.
const (
	Call   Kind = "call"   // solid
	Reply  Kind = "reply"  // dashed
	Run    Kind = "run"    // blue: a call takes effect
	Good   Kind = "good"   // green: a copy is recognised
	Note   Kind = "note"   // grey
	Banner Kind = "banner" // grey and across all lanes; From and To are ignored
)

// Widths, in pixels.
const (
	narrowWidth = 330 // what a card has on a phone
	wideWidth   = 540 // what each of two cards has on a laptop
)

//go:embed diagram.svg.tmpl
var source string

var drawing = template.Must(template.New("").Parse(source))

// SVG returns the diagram as the text of an image file.
func (d Diagram) SVG() string { return render("svg", d.layOut(wideWidth)) }

// HTML returns the diagram as a block for a page. The block holds a wide and a
// narrow drawing and shows the one that fits, so that a phone need not shrink the text.
func (d Diagram) HTML() template.HTML {
	return template.HTML(render("html", map[string]any{"Wide": d.layOut(wideWidth), "Narrow": d.layOut(narrowWidth)}))
}

func render(name string, data any) string {
	var text strings.Builder
	if err := drawing.ExecuteTemplate(&text, name, data); err != nil {
		panic(err) // The template is fixed, and a Builder cannot fail.
	}
	return text.String()
}
