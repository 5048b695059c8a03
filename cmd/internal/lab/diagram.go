package lab

import (
	"slices"

	"github.com/hapax-rpc/hapax/cmd/internal/history"
	"github.com/hapax-rpc/hapax/cmd/internal/sequence"
)

// The lanes of a diagram with one client and one server.
const (
	clientLane  = "client"
	networkLane = "network"
	cacheLane   = "cache"
	storeLane   = "store"
)

// A step is a row of a diagram.
type step struct {
	sequence.Step
	about   string      // the value of its write
	replyOf *history.Op // the operation of the history whose reply it shows, if any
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
	first := slices.IndexFunc(d.steps, func(s step) bool { return s.Kind == sequence.Run })
	second := slices.IndexFunc(d.steps, func(s step) bool { return s.Kind == sequence.Good || s.Harmful })
	if first < 0 || second < first {
		return
	}
	ran := d.steps[first]
	d.steps[first] = d.steps[second]
	d.steps = slices.Insert(slices.Delete(d.steps, second, second+1), 1, ran)
}

// blame marks the step that shows a reply which the checker found at fault.
func (d *diagram) blame(report history.Report) {
	for _, part := range report.Failures() {
		for i, s := range d.steps {
			if s.replyOf != nil && part.Misfit != nil && s.replyOf.Client == part.Misfit.Client && s.replyOf.Call == part.Misfit.Call {
				d.steps[i].Harmful = true
			}
		}
	}
}

func (d diagram) lanes() []string {
	clients := slices.DeleteFunc(slices.Clone(d.clients), func(c string) bool {
		return !slices.ContainsFunc(d.steps, func(s step) bool { return s.From == c })
	})
	if d.servers == nil {
		return append(clients, networkLane, cacheLane, storeLane)
	}
	return slices.Concat(clients, []string{networkLane}, d.servers)
}

var cacheHolds = map[Scheme]string{None: "turned off", DRC: "of XIDs", Clerk: "of clerks", Session: "of slots", Stored: "of XIDs, on disk"}

// Diagram returns the run's diagram, ready to be drawn.
func (r Result) Diagram() sequence.Diagram {
	drawing := sequence.Diagram{Title: r.Name()}
	for _, name := range r.diagram.lanes() {
		lane := sequence.Lane{Name: name, Network: name == networkLane}
		if name == cacheLane {
			lane.Hint = cacheHolds[r.diagram.scheme]
		}
		drawing.Lanes = append(drawing.Lanes, lane)
	}
	for _, s := range r.diagram.steps {
		drawing.Steps = append(drawing.Steps, s.Step)
	}
	return drawing
}
