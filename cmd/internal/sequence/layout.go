package sequence

import (
	"slices"
	"strings"

	"github.com/rivo/uniseg"

	"github.com/hapax-rpc/hapax/cmd/internal/terminal"
)

// Measures, in pixels.
const (
	margin     = 4
	padding    = 7 // between a box and its text
	lineHeight = 15
	charWidth  = 7.3 // of a column of text
	headLength = 9
)

// A picture is a diagram at one width.
type picture struct {
	Title         string
	Width, Height int
	Headings      []shape
	Lifelines     []int
	Top           int // of the lifelines
	Network       *box
	Shapes        []shape

	x map[string]int // of each lane
}

// A shape is a step or a heading, in its place.
type shape struct {
	Class string
	Lines []line
	Box   *box
	Arrow *arrow
	Fault *shape
}

// A line of text is centred on X.
type line struct {
	X, Y int
	Text string
}

type box struct{ X, Y, Width, Height int }

type arrow struct {
	From, To, Y int
	Head        int // from its tip to the base of its head; 0 if it has none
}

// layOut places everything from the top down. Height is how far it has got.
func (d Diagram) layOut(width int) *picture {
	p := &picture{Title: terminal.Safe(d.Title), Width: width, Height: 2 * margin, x: map[string]int{}}
	p.placeLanes(d.Lanes)
	network := slices.IndexFunc(d.Lanes, func(l Lane) bool { return l.Network })
	for _, s := range d.Steps {
		s.Label = terminal.Safe(s.Label)
		s.Fault = terminal.Safe(s.Fault)
		class := string(s.Kind)
		if s.Harmful {
			class += " harmful"
			s.Label = "✗ " + s.Label
		}
		from, to := p.x[s.From], p.x[s.To]
		switch {
		case s.Kind == Banner:
			p.placeBanner(class, s.Label)
		case s.To == "" || s.To == s.From:
			p.placeRemark(class, s.Label, from)
		case network < 0:
			p.placeArrow(class, s, (from+to)/2)
		default:
			p.placeArrow(class, s, p.Lifelines[network])
		}
	}
	p.Height += 3 * margin
	if network >= 0 {
		band := min(64, width/len(d.Lanes)*2/3)
		p.Network = &box{p.Lifelines[network] - band/2, p.Top, band, p.Height - p.Top}
	}
	return p
}

// placeLanes puts the headings in two staggered rows if one is too tight.
func (p *picture) placeLanes(lanes []Lane) {
	pitch := p.Width / max(1, len(lanes))
	for i, l := range lanes {
		p.x[l.Name] = pitch/2 + i*pitch
		p.Lifelines = append(p.Lifelines, p.x[l.Name])
	}
	rows := 1
	if slices.ContainsFunc(lanes, func(l Lane) bool { return textWidth(l.Name) > pitch-margin }) {
		rows = 2
	}
	for row := range rows {
		top := p.Height
		for i := row; i < len(lanes); i += rows {
			x, limit := p.Lifelines[i], min(rows*pitch, pitch*3/2)-margin
			name, around := p.text(terminal.Safe(lanes[i].Name), x, top, limit)
			hint, _ := p.text(terminal.Safe(lanes[i].Hint), x, top+around.Height, limit)
			p.Headings = append(p.Headings, shape{Class: "name", Lines: name}, shape{Class: "hint", Lines: hint})
			p.Height = max(p.Height, top+lineHeight*(len(name)+len(hint)))
		}
	}
	p.Height += margin
	p.Top = p.Height
}

func (p *picture) placeBanner(class, label string) {
	p.placeRemark(class, label, p.Width/2)
	across := p.Shapes[len(p.Shapes)-1].Box
	across.X = margin
	across.Width = p.Width - 2*margin
}

func (p *picture) placeRemark(class, label string, x int) {
	remark := p.boxed(class, label, x, p.Height+2*margin, margin)
	p.Shapes = append(p.Shapes, remark)
	p.Height = remark.Box.Y + remark.Box.Height
}

// placeArrow puts the label above the arrow's tail, and the fault at network.
func (p *picture) placeArrow(class string, s Step, network int) {
	a := &arrow{From: p.x[s.From], To: p.x[s.To], Head: -headLength}
	reach := textWidth(s.Label)/2 + padding
	if a.To < a.From {
		a.Head = headLength
		reach = -reach
	}
	if s.Stopped {
		a.To = network
		a.Head = 0
	}
	lines, around := p.text(s.Label, a.From+reach, p.Height+3*margin, p.Width-2*margin)
	a.Y = around.Y + around.Height + margin
	p.Height = a.Y + margin
	drawn := shape{Class: class, Lines: lines, Arrow: a}
	if s.Fault != "" {
		a.Y += margin + 1
		// A tag that is wider than its arrow would hide it, and so goes underneath.
		top := a.Y - lineHeight/2
		if half := textWidth(s.Fault)/2 + padding; half+headLength > abs(a.From-network) || !s.Stopped && half+headLength > abs(a.To-network) {
			top = a.Y + margin
		}
		tag := p.boxed("fault", s.Fault, network, top, 0)
		drawn.Fault = &tag
		p.Height = tag.Box.Y + tag.Box.Height
	}
	p.Shapes = append(p.Shapes, drawn)
}

func abs(n int) int { return max(n, -n) }

// boxed returns text in a box whose top is at y.
func (p *picture) boxed(class, text string, x, y, verticalPadding int) shape {
	half := min(textWidth(text)/2+padding+margin, p.Width/2)
	x = min(max(x, half), p.Width-half)
	lines, b := p.text(text, x, y+verticalPadding, p.Width-2*(margin+padding))
	return shape{Class: class, Lines: lines, Box: &box{b.X - padding, y, b.Width + 2*padding, b.Height + 2*verticalPadding}}
}

// text wraps text at limit, and centres it as near to x as the picture's edges allow.
func (p *picture) text(text string, x, y, limit int) ([]line, box) {
	wrapped := wrap(text, limit)
	width := 0
	for _, part := range wrapped {
		width = max(width, textWidth(part))
	}
	x = min(max(x, margin+width/2), p.Width-margin-width/2)
	var lines []line
	for i, part := range wrapped {
		lines = append(lines, line{x, y + (i+1)*lineHeight - margin, pinQuotes(part)})
	}
	return lines, box{x - width/2, y, width, len(lines) * lineHeight}
}

// wrap breaks text after a space or, if a word is too long, between characters.
func wrap(text string, limit int) (lines []string) {
	for text != "" {
		end, afterSpace := 0, 0
		for characters := uniseg.NewGraphemes(text); characters.Next(); {
			_, next := characters.Positions()
			if end > 0 && textWidth(text[:next]) > limit {
				break
			}
			end = next
			if characters.Str() == " " {
				afterSpace = end
			}
		}
		if end < len(text) && afterSpace > 0 {
			end = afterSpace
		}
		lines = append(lines, text[:end])
		text = text[end:]
	}
	return lines
}

func textWidth(text string) int { return int(charWidth * float64(uniseg.StringWidth(text))) }

// pinQuotes keeps quoted texts in a right-to-left script from changing places,
// by a left-to-right mark after each quotation mark.
func pinQuotes(text string) string {
	if !strings.ContainsFunc(text, func(r rune) bool { return r >= '\u0590' }) {
		return text
	}
	return strings.ReplaceAll(text, `"`, "\"\u200e")
}
