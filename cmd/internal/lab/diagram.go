package lab

import (
	_ "embed"
	"html/template"
	"slices"
	"strings"
	"unicode/utf8"
)

// The lanes of a diagram with one client and one server.
const (
	clientLane  = "client"
	networkLane = "network"
	cacheLane   = "cache"
	storeLane   = "store"
)

// A style is a kind of step, and its class in the SVG.
type style string

const (
	callStyle   style = "call"
	replyStyle  style = "reply"
	runStyle    style = "run"  // a write runs
	badStyle    style = "bad"  // it runs again
	goodStyle   style = "good" // a copy is recognised
	noteStyle   style = "note"
	bannerStyle style = "banner"
)

// A step is a row of a diagram: an arrow, or a remark if it stays on one lane.
type step struct {
	style    style
	from, to string
	label    string
	fault    string // what the network did to it
	stopped  bool   // it got no further than the network
	about    string // the value of its write
}

// A diagram is a sequence diagram of what the network saw.
type diagram struct {
	scheme  Scheme
	clients []string
	servers []string // if none, there is one, drawn as its cache and its store
	steps   []step
}

func (d *diagram) add(s step, actor string) {
	d.steps = append(d.steps, s)
	if !slices.Contains(slices.Concat(d.clients, d.servers, []string{networkLane, cacheLane, storeLane}), actor) {
		d.clients = append(d.clients, actor)
	}
}

// runAtOnce redraws two copies of a write that were in the server together. The
// network learnt of each one's fate from its reply, but the first ran on arrival.
func (d *diagram) runAtOnce() {
	first := slices.IndexFunc(d.steps, func(s step) bool { return s.style == runStyle })
	second := slices.IndexFunc(d.steps, func(s step) bool { return s.style == goodStyle || s.style == badStyle })
	if first < 0 || second < first {
		return
	}
	ran := d.steps[first]
	d.steps[first] = d.steps[second]
	d.steps = slices.Insert(slices.Delete(d.steps, second, second+1), 1, ran)
}

func (d diagram) lanes() []string {
	clients := slices.DeleteFunc(slices.Clone(d.clients), func(c string) bool {
		return !slices.ContainsFunc(d.steps, func(s step) bool { return s.from == c })
	})
	if d.servers == nil {
		return append(clients, networkLane, cacheLane, storeLane)
	}
	return slices.Concat(clients, []string{networkLane}, d.servers)
}

// Measures, in pixels.
const (
	minWidth  = 560
	minLane   = 112
	headerEnd = 58
	arrowRow  = 38
	remarkRow = 30
	charWidth = 7.3
)

type shape struct {
	Class        style
	Y, X1, X2    int
	Label, Fault string
	LabelX       int
	Anchor       string
	Width        int // of a remark, or of the fault's tag
	Arrow, Head  bool
	Back         int // from an arrow's tip to the base of its head
}

//go:embed diagram.svg.tmpl
var diagramSource string

var diagramTemplate = template.Must(template.New("").Funcs(template.FuncMap{
	"left": func(center, width int) int { return center - width/2 },
}).Parse(diagramSource))

var cacheHolds = map[Scheme]string{None: "turned off", DRC: "of XIDs", Clerk: "of clerks", Session: "of slots"}

// Diagram draws the run as an SVG image that needs nothing else.
func (r Result) Diagram() template.HTML {
	type lane struct {
		X          int
		Name, Hint string
	}
	d, names := r.diagram, r.diagram.lanes()
	pitch := max(minLane, minWidth/len(names))
	x := map[string]int{}
	var lanes []lane
	for i, name := range names {
		x[name] = pitch/2 + i*pitch
		lanes = append(lanes, lane{X: x[name], Name: name})
		if name == cacheLane {
			lanes[i].Hint = cacheHolds[d.scheme]
		}
	}
	width, y := pitch*len(names), headerEnd
	var shapes []shape
	for _, s := range d.steps {
		sh := shape{Class: s.style, X1: x[s.from], X2: x[s.to], Label: s.label, Fault: s.fault, Width: textWidth(s.label)}
		switch {
		case s.style == bannerStyle:
			sh.X1, sh.Width = width/2, width-24
			fallthrough
		case s.from == s.to:
			sh.Y, y = y+remarkRow/2+4, y+remarkRow+2
		default:
			sh.Y, y = y+arrowRow-12, y+arrowRow
			sh.aim(s, x[networkLane])
		}
		shapes = append(shapes, sh)
	}
	var svg strings.Builder
	err := diagramTemplate.Execute(&svg, map[string]any{
		"Title": r.Name(), "Width": width, "Height": y + 12, "Lanes": lanes, "Network": x[networkLane], "Shapes": shapes,
	})
	if err != nil {
		panic(err) // The template is fixed, and a Builder cannot fail.
	}
	return template.HTML(svg.String())
}

// aim makes sh an arrow, with its label at its tail.
func (sh *shape) aim(s step, network int) {
	sh.Arrow, sh.Head, sh.Width = true, !s.stopped, textWidth(s.fault)
	sh.Back, sh.LabelX, sh.Anchor = -9, sh.X1+8, "start"
	if sh.X2 < sh.X1 {
		sh.Back, sh.LabelX, sh.Anchor = 9, sh.X1-8, "end"
	}
	if s.stopped {
		sh.X2 = network
	}
}

func textWidth(text string) int { return int(charWidth*float64(utf8.RuneCountInString(text))) + 16 }
