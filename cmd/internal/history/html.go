package history

import (
	"cmp"
	_ "embed"
	"fmt"
	"html/template"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// How much a page draws, so that a browser can open that of any history. The
// operations that a verdict lists are drawn besides.
const (
	drawnParts = 50
	drawnOps   = 120
	openParts  = 3 // a linearizable part after these starts folded
)

//go:embed page.html
var pageSource string

var page = template.Must(template.New("").Parse(pageSource))

// A timeline draws a part, with a row for each operation. Its groups of rows
// share one axis of time. The browser sets the text, so any script fits.
type timeline struct {
	Part
	ID     string
	Folded bool
	Groups []group
	Drawn  int
	Fault  *row // its time is shaded in all rows

	rows map[*Op]*row
}

type group struct {
	Title string
	Rows  []*row
}

type row struct {
	*Op
	ID, Class, Tag string
	Text           template.HTML
	Left, Right    float64 // of its bar, in percent from each side

	weight int // of its call and its return on the axis
}

// WriteHTML draws the report as a page that needs no network and no script.
func (r Report) WriteHTML(w io.Writer) error {
	var timelines []*timeline
	for i, p := range r.Parts[:min(len(r.Parts), drawnParts)] {
		t := draw(p, fmt.Sprint("part-", i+1))
		t.Folded = p.Verdict == Linearizable && (i >= openParts || r.Verdict != Linearizable)
		timelines = append(timelines, t)
	}
	hasPuts := slices.ContainsFunc(r.Parts, func(p Part) bool {
		return slices.ContainsFunc(p.Ops, func(o *Op) bool { return o.Kind == Put })
	})
	return page.Execute(w, map[string]any{
		"Report": r, "Timelines": timelines, "Omitted": len(r.Parts) - len(timelines), "PutsMayHide": hasPuts && r.Verdict == Linearizable,
	})
}

func draw(p Part, id string) *timeline {
	t := &timeline{Part: p, ID: id, rows: map[*Op]*row{}}
	if p.Misfit == nil {
		t.addGroup("", p.Ops[:min(len(p.Ops), drawnOps)])
	} else {
		first := max(0, slices.Index(p.Ops, p.Misfit)-drawnOps/2)
		t.addGroup("The fault", p.story())
		t.addGroup("Bystanders: they wait for the reply that does not fit", p.bystanders())
		t.addGroup("Other operations of that time", p.Ops[first:min(len(p.Ops), first+drawnOps)])
		t.Fault = t.rows[p.AtFault()]
	}
	t.Drawn = len(t.rows)
	t.label()
	t.placeInTime()
	return t
}

// story returns the operations that it takes to see a violation: first those
// that were ordered, in that order.
func (p Part) story() []*Op {
	ops := append(slices.Clone(p.lastOrdered()), p.source(), p.Misfit)
	if p.Repeat != nil {
		ops = append(ops, p.Repeat.Write, p.Repeat.Witness)
	}
	ordered := slices.DeleteFunc(slices.Clone(p.Order), func(o *Op) bool { return !slices.Contains(ops, o) })
	return append(ordered, slices.DeleteFunc(ops, func(o *Op) bool { return o == nil })...)
}

// addGroup adds a row for each of ops that has none yet.
func (t *timeline) addGroup(title string, ops []*Op) {
	g := group{Title: title}
	for _, o := range ops {
		if t.rows[o] == nil {
			t.rows[o] = &row{Op: o, ID: fmt.Sprint(t.ID, "-line-", o.Line), Class: "unreached", weight: 1}
			g.Rows = append(g.Rows, t.rows[o])
		}
	}
	if g.Rows != nil {
		t.Groups = append(t.Groups, g)
	}
}

// label gives each row its text and says what part it plays.
func (t *timeline) label() {
	q := quoter{}
	maps.Copy(q, t.quoter)
	q.tellApart(textsOf(slices.Collect(maps.Keys(t.rows))))
	for o, r := range t.rows {
		r.Text = t.Markup(o.describe(q))
		if o.Pending() {
			r.Class = "pending"
		}
	}
	for place, o := range t.Order {
		if r := t.rows[o]; r != nil {
			r.Class = "ordered"
			r.Tag = fmt.Sprint("#", place+1)
		}
	}
	for _, o := range t.Stuck {
		t.rows[o].Class = "bystander"
	}
	if t.Fault == nil {
		return
	}
	t.rows[t.Misfit].Class = "misfit"
	t.rows[t.Misfit].Tag = "does not fit"
	t.Fault.Class = "stuck"
	t.Fault.Tag = "at fault"
	if t.Repeat != nil {
		t.Fault.Tag = "ran twice"
	}
}

// Has reports whether a row is of a class, and so whether the legend needs it.
func (t *timeline) Has(class string) bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(t.rows)), func(r *row) bool { return r.Class == class })
}

// placeInTime keeps the order of all calls and returns, but not their distances.
// Those of the first group get most of the width.
func (t *timeline) placeInTime() {
	type edge struct {
		time  int64
		isEnd int
		row   *row
	}
	for _, r := range t.Groups[0].Rows {
		r.weight = 1 + 2*(t.Drawn-1)/len(t.Groups[0].Rows)
	}
	var edges []edge
	total := 0
	for _, g := range t.Groups {
		for _, r := range g.Rows {
			edges = append(edges, edge{r.Call, 0, r})
			total += r.weight
			if !r.Pending() {
				edges = append(edges, edge{r.Return, 1, r})
				total += r.weight
			}
		}
	}
	slices.SortStableFunc(edges, func(a, b edge) int { return cmp.Or(cmp.Compare(a.time, b.time), a.isEnd-b.isEnd) })
	passed := 0
	for _, e := range edges {
		x := 100 * (float64(passed) + float64(e.row.weight)/2) / float64(total)
		passed += e.row.weight
		if e.isEnd == 0 {
			e.row.Left = x
		} else {
			e.row.Right = 100 - x
		}
	}
}

// token matches a quoted text, or a reference to a line.
var token = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|\bline \d+`)

// Markup turns a sentence of the verdict into HTML. Each quoted text is isolated,
// so that a right-to-left script keeps its place, and each line leads to its row.
func (t *timeline) Markup(sentence string) template.HTML {
	var html strings.Builder
	written := 0
	for _, match := range token.FindAllStringIndex(sentence, -1) {
		html.WriteString(template.HTMLEscapeString(sentence[written:match[0]]))
		text := sentence[match[0]:match[1]]
		if line, ok := strings.CutPrefix(text, "line "); ok {
			fmt.Fprintf(&html, `<a href="#%s-line-%s">%s</a>`, t.ID, line, text)
		} else {
			fmt.Fprintf(&html, `<bdi>%s</bdi>`, template.HTMLEscapeString(text))
		}
		written = match[1]
	}
	html.WriteString(template.HTMLEscapeString(sentence[written:]))
	return template.HTML(html.String())
}
