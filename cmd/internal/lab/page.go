package lab

import (
	"bytes"
	_ "embed"
	"html/template"
	"slices"

	"github.com/hapax-rpc/hapax/cmd/internal/sequence"
)

// ReportFile is the name of the page in [Config.Out].
const ReportFile = "index.html"

var (
	//go:embed report.html
	reportSource string
	//go:embed terms.html
	termsSource string

	reportTemplate = template.Must(template.New("").Parse(reportSource + termsSource))
)

func (rs Results) writeReport(config Config) error {
	table, all := rs.chapters()
	var page bytes.Buffer
	err := reportTemplate.Execute(&page, map[string]any{"Results": rs, "Table": table, "Chapters": all, "Seed": config.Seed, "Key": key})
	if err != nil {
		return err
	}
	return config.writeFile(ReportFile, page.Bytes())
}

// A card is a run on the page.
type card struct {
	Result
	Cure    *Result // its name only; nil unless the run goes wrong
	CureRan bool    // --scheme may have left it out
}

// Census is empty unless Sent and Executed are of one write on one store.
func (c card) Census() string {
	if c.census.packets == 0 || c.Experiment == quorumRead.name {
		return ""
	}
	return c.census.String()
}

// ran also counts the copies that ran and changed nothing, as the capture and the checker do.
func (c card) ran() int { return c.Executed + c.census.subject.declined }

// Counts says what became of the write under study.
func (c card) Counts() string {
	sent := "sent " + times(c.Sent)
	switch {
	case c.Sent == 0:
		return "never arrived"
	case c.ran() == 0:
		return sent + ", never ran"
	case c.ran() == c.Executed:
		return sent + ", ran " + times(c.ran())
	}
	return sent + ", ran " + times(c.ran()) + ", changed the key " + times(c.Executed)
}

// A pairing puts the runs that go wrong beside their cure, which is first in Right.
type pairing struct{ Wrong, Right []card }

// A spread is a chapter's cards in their places.
type spread struct {
	Pairings []pairing
	Others   []card
}

// Spread pairs the runs that go wrong with their cures. Other sound runs fill
// the space under a cure, and then follow.
func (c chapter) Spread() spread {
	var s spread
	for _, r := range c.Results {
		next := c.card(r)
		if !next.CureRan {
			s.Others = append(s.Others, next)
			continue
		}
		i := slices.IndexFunc(s.Pairings, func(p pairing) bool { return p.Wrong[0].Cure.Name() == next.Cure.Name() })
		if i < 0 {
			i = len(s.Pairings)
			s.Pairings = append(s.Pairings, pairing{})
		}
		s.Pairings[i].Wrong = append(s.Pairings[i].Wrong, next)
	}
	for i, p := range s.Pairings {
		cure := slices.IndexFunc(s.Others, func(other card) bool { return other.Name() == p.Wrong[0].Cure.Name() })
		s.Pairings[i].Right = []card{s.Others[cure]}
		s.Others = slices.Delete(s.Others, cure, cure+1)
	}
	for i, p := range s.Pairings {
		n := min(len(p.Wrong)-1, len(s.Others))
		s.Pairings[i].Right = append(p.Right, s.Others[:n]...)
		s.Others = s.Others[n:]
	}
	return s
}

func (c chapter) card(r Result) card {
	trials := c.experiment.trials
	own := trials[slices.IndexFunc(trials, func(t trial) bool { return t.scheme == r.Scheme && t.variant == r.Variant })]
	t, wrong := c.experiment.cureOf(own)
	if !wrong {
		return card{Result: r}
	}
	cure := &Result{Experiment: r.Experiment, Scheme: t.scheme, Variant: t.variant}
	return card{r, cure, slices.ContainsFunc(c.Results, func(other Result) bool { return other.Name() == cure.Name() })}
}

// key is a diagram that explains the others.
var key = sequence.Diagram{
	Title: "How to read a diagram",
	Lanes: []sequence.Lane{{Name: clientLane}, {Name: networkLane, Network: true}, {Name: cacheLane, Hint: "its memory"}, {Name: storeLane, Hint: "its keys"}},
	Steps: []sequence.Step{
		{Kind: sequence.Call, From: clientLane, To: cacheLane, Label: "a call"},
		{Kind: sequence.Run, From: cacheLane, To: storeLane, Label: "a write runs"},
		{Kind: sequence.Reply, From: cacheLane, To: clientLane, Label: "a reply", Fault: "a fault", Stopped: true},
		{Kind: sequence.Banner, Label: "an event for everyone"},
		{Kind: sequence.Good, From: cacheLane, Label: "a copy is recognised"},
		{Kind: sequence.Note, From: cacheLane, Label: "a step that does harm", Harmful: true},
	},
}
