package history

import (
	"cmp"
	_ "embed"
	"fmt"
	"html/template"
	"io"
	"slices"
	"unicode/utf8"
)

// How much a page draws, so that a browser can open that of any history.
const (
	drawnParts = 50
	drawnOps   = 120
)

// A timeline's measures, in pixels.
const (
	laneHeight = 34
	charWidth  = 7.3
	minStep    = 14
)

//go:embed page.html
var pageSource string

var page = template.Must(template.New("").Parse(pageSource))

// A timeline draws a part with a lane for each client.
type timeline struct {
	Part
	First, Last   int // of the operations drawn, from 1
	Width, Height int
	Lanes         []lane
	Bars          []bar
}

type lane struct {
	Y, Client int
	busyUntil int
}

type bar struct {
	X, Y, Width        int
	Class, Label, Hint string
}

// WriteHTML draws the report as a page that needs no network and no script.
func (r Report) WriteHTML(w io.Writer) error {
	var timelines []timeline
	for _, p := range r.Parts[:min(len(r.Parts), drawnParts)] {
		timelines = append(timelines, draw(p))
	}
	return page.Execute(w, map[string]any{"Report": r, "Timelines": timelines, "Omitted": len(r.Parts) - len(timelines)})
}

func draw(p Part) timeline {
	first := 0
	if len(p.Stuck) > 0 {
		first = max(0, slices.IndexFunc(p.Ops, func(o *Op) bool { return slices.Contains(p.Stuck, o) })-8)
	}
	ops := p.Ops[first:min(len(p.Ops), first+drawnOps)]
	t := timeline{Part: p, First: first + 1, Last: first + len(ops), Bars: make([]bar, len(ops))}
	for i, o := range ops {
		b := bar{Class: "unreached", Label: o.String(), Hint: fmt.Sprintf("line %d, from %d to %d", o.Line, o.Call, o.Return)}
		switch place := slices.Index(p.Order, o); {
		case place >= 0:
			b.Class, b.Label = "ordered", fmt.Sprintf("%d. %s", place+1, o)
		case o.Pending():
			b.Class, b.Hint = "pending", fmt.Sprintf("line %d, from %d on", o.Line, o.Call)
		case slices.Contains(p.Stuck, o):
			b.Class = "stuck"
		}
		t.Bars[i] = b
	}
	t.placeInTime(ops)
	t.placeInLanes(ops)
	return t
}

// placeInTime keeps the order of all calls and returns, and stretches time
// until each label fits its bar.
func (t *timeline) placeInTime(ops []*Op) {
	type edge struct {
		time      int64
		isEnd, op int
	}
	var edges []edge
	for i, o := range ops {
		edges = append(edges, edge{o.Call, 0, i}, edge{o.Return, 1, i})
	}
	slices.SortStableFunc(edges, func(a, b edge) int { return cmp.Or(cmp.Compare(a.time, b.time), a.isEnd-b.isEnd) })
	x := 0
	for _, e := range edges {
		x += minStep
		if b := &t.Bars[e.op]; e.isEnd == 0 {
			b.X = x
		} else {
			x = max(x, b.X+int(charWidth*float64(utf8.RuneCountInString(b.Label)))+16)
			b.Width = x - b.X
		}
	}
	t.Width = x + minStep
}

// placeInLanes gives a client as many lanes as it had calls in flight.
func (t *timeline) placeInLanes(ops []*Op) {
	var clients []int
	for _, o := range ops {
		clients = append(clients, o.Client)
	}
	slices.Sort(clients)
	for _, client := range slices.Compact(clients) {
		for i, o := range ops {
			if o.Client != client {
				continue
			}
			b := &t.Bars[i]
			free := slices.IndexFunc(t.Lanes, func(l lane) bool { return l.Client == client && l.busyUntil < b.X })
			if free < 0 {
				free, t.Lanes = len(t.Lanes), append(t.Lanes, lane{Y: len(t.Lanes) * laneHeight, Client: client})
			}
			b.Y, t.Lanes[free].busyUntil = t.Lanes[free].Y, b.X+b.Width
		}
	}
	t.Height = len(t.Lanes) * laneHeight
}
