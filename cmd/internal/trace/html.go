package trace

import (
	"cmp"
	_ "embed"
	"fmt"
	"html/template"
	"io"
	"slices"

	"github.com/hapax-rpc/hapax/cmd/internal/sequence"
	"github.com/hapax-rpc/hapax/cmd/internal/terminal"
	"github.com/hapax-rpc/hapax/cmd/internal/wellknown"
	"github.com/hapax-rpc/hapax/oncrpc"
)

// Limits on a page, which a browser must still open.
const (
	maxDiagrams = 500
	maxPageRows = 200
	labelValue  = 60 // characters
)

//go:embed page.html
var pageSource string

var page = template.Must(template.New("").Parse(pageSource))

type card struct {
	Heading, Details string
	Diagram          template.HTML
}

type section struct {
	Heading, Note string
	Table         table
	More          int // rows that are left out
}

// WriteHTML writes the report as a page that needs nothing else.
func (r *Report) WriteHTML(w io.Writer, title string) error {
	retried := r.gravest()
	drawn := min(r.Harmful+r.Verdicts[Suspect], maxDiagrams)
	var cards []card
	for _, retry := range first(retried, drawn) {
		if retry.Verdict == Harmful || retry.Verdict == Suspect {
			cards = append(cards, card{
				Heading: fmt.Sprintf("%s: %s", retry.Verdict.label(), shorten(retry.brief(), labelValue)),
				Details: retry.Request.String(), Diagram: retry.diagram().HTML(),
			})
		}
	}
	newSection := func(heading, note string, t table) section {
		return section{heading, note, first(t, 1+maxPageRows), max(0, len(t)-1-maxPageRows)}
	}
	sections := []section{
		newSection("Clients", "The slowest comes first, by the calls that it did not retry. P50, P90 and P99 are percentiles of latency.", clientTable(r.slowestClients())),
		newSection("Procedures", "Calls include retries. Failed counts the replies that are no success.", procedureTable(r.Procedures)),
		newSection("The slowest calls", "Frame numbers are Wireshark's.", slowTable(r.Slowest)),
		newSection("Retried calls", "The gravest come first. The cause is that of the first retry.", retryTable(retried)),
	}
	return page.Execute(w, map[string]any{
		"Title": shorten(terminal.Safe(title), longValue), "Summary": r.summary(), "Alarm": drawn > 0,
		"Totals": r.totals(), "Warnings": r.Warnings, "Period": r.timeline.length,
		"Latency": r.plotLatency(), "Retries": r.plotRetries(),
		"Cards": cards, "Undrawn": r.Harmful + r.Verdicts[Suspect] - len(cards),
		"Sections": slices.DeleteFunc(sections, func(s section) bool { return len(s.Table) == 1 }),
	})
}

// diagram draws the messages in the order of the capture. A capture shows no run, so a run
// is drawn before each reply that is neither a refusal nor the same as an earlier one.
func (r *Retry) diagram() sequence.Diagram {
	const client, network, server = "client", "network", "server"
	d := sequence.Diagram{Title: r.brief(), Lanes: []sequence.Lane{
		{Name: client, Hint: r.Calls[0].Client.Addr().String()}, {Name: network, Network: true}, {Name: server, Hint: r.Server.Addr().String()},
	}}
	steps := inOrder(r.Calls, r.Replies)
	var results []*pastReply
	for i, s := range steps {
		when := fmt.Sprintf(" (%s, +%s)", s.place(), micros(int64(max(0, s.Time-steps[0].Time)*1e6)))
		arrow := sequence.Step{Kind: sequence.Call, From: client, To: server, Label: shorten(r.brief(), labelValue) + when}
		if s.Cause != "" {
			d.Steps = append(d.Steps, sequence.Step{Kind: sequence.Banner, Label: "sent again; likely cause: " + s.Cause.label()})
		}
		if s.isReply {
			arrow = sequence.Step{Kind: sequence.Reply, From: server, To: client, Label: r.replyLabel(s.Message) + when}
		}
		if s.isReply && s.outcome != wellknown.Refused && !slices.ContainsFunc(results, func(seen *pastReply) bool { return !seen.differsFrom(&s.compared) }) {
			run := sequence.Step{Kind: sequence.Run, From: server, Label: "ran"}
			switch {
			case r.Verdict == Suspect:
				run.Label = "may have run again"
				run.Harmful = true
			case len(results) > 0:
				if r.Copies == 1 {
					d.Steps = append(d.Steps, sequence.Step{Kind: sequence.Banner, Label: "a second copy arrived, which the capture does not show"})
				}
				run.Label = "ran again"
				run.Harmful = true
			}
			results = append(results, &s.compared)
			d.Steps = append(d.Steps, run)
		}
		if commentSays(s.Comment, oncrpc.Dropped) || s.isReply && i+1 < len(steps) && steps[i+1].Cause == ReplyLost {
			arrow.Fault = "lost"
			arrow.Stopped = true
		}
		d.Steps = append(d.Steps, arrow)
	}
	return d
}

// replyLabel shows where a reply's values differ from another's, if it has values.
func (r *Retry) replyLabel(m Message) string {
	result := string(m.Result)
	if i := slices.IndexFunc(r.Replies, func(other Message) bool { return other.compared.differsFrom(&m.compared) }); i >= 0 {
		result, _ = fromDifference(result, string(r.Replies[i].Result))
	}
	if m.ProgramStatus != "" && result != "" {
		return m.ProgramStatus + " " + shorten(result, labelValue)
	}
	return cmp.Or(shorten(result, labelValue), m.status())
}
