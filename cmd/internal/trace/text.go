package trace

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/hapax-rpc/hapax/cmd/internal/terminal"
)

// WriteText writes the report, less its warnings, for people to read.
func (r *Report) WriteText(w io.Writer) error {
	out := bufio.NewWriter(w)
	if r.Calls+r.Replies == 0 {
		fmt.Fprintf(out, "No RPC messages in %s.\n", count(r.Frames, "frame"))
		return out.Flush()
	}
	r.writeTable(out)
	for _, retry := range r.Retried {
		verdict := "replies equal"
		switch {
		case retry.RepliesDiffer:
			verdict = "REPLIES DIFFER"
		case retry.Answers == 0:
			verdict = "no reply"
		case retry.Answers == 1:
			verdict = "one reply"
		}
		fmt.Fprintf(out, "\n%s: sent %s, %s\n", retry.Request, count(retry.Copies, "time"), verdict)
		writeMessages(out, retry.Calls, retry.Replies)
		if more := retry.Copies + retry.Answers - len(retry.Calls) - len(retry.Replies); more > 0 {
			fmt.Fprintf(out, "  and %d more\n", more)
		}
	}
	for _, p := range r.Possible {
		fmt.Fprintf(out, "\n%s: possible retry from another port, not counted\n", p.Request)
		writeMessages(out, p.Calls, p.Replies)
	}
	fmt.Fprintf(out, "\ncalls %d, replies %d, retransmissions %d, differing %d, unanswered %d, orphans %d, gaps %d\n",
		r.Calls, r.Replies, r.Retransmissions, r.Differing, r.Unanswered, r.Orphans, r.Gaps)
	if r.Differing > 0 {
		fmt.Fprintln(out, "Replies that differ are the sign that a call ran twice.")
	}
	if r.Retransmissions > 0 {
		fmt.Fprintln(out, "Equal replies prove nothing: a call that runs twice may answer the same both times.")
	}
	return out.Flush()
}

func (r *Report) writeTable(out io.Writer) {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "PROGRAM\tVERSION\tPROCEDURE\tCALLS\tRETRANS\tUNANSWERED\tP50\tP90\tP99\tMAX")
	for _, row := range r.Procedures {
		latency := "-\t-\t-\t-"
		if l := row.Latency; l != nil {
			latency = strings.Join([]string{micros(l.P50), micros(l.P90), micros(l.P99), micros(l.Max)}, "\t")
		}
		fmt.Fprintf(table, "%s\t%d\t%s\t%d\t%d\t%d\t%s\n", row.program(), row.Version,
			cmp.Or(row.ProcedureName, fmt.Sprint(row.Procedure)), row.Calls, row.Retransmissions, row.Unanswered, latency)
	}
	table.Flush()
}

func writeMessages(out io.Writer, calls, replies []Message) {
	type line struct {
		Message
		kind string
	}
	var lines []line
	for _, m := range calls {
		lines = append(lines, line{m, "call from"})
	}
	for _, m := range replies {
		lines = append(lines, line{m, "reply to "})
	}
	slices.SortStableFunc(lines, func(a, b line) int { return cmp.Compare(a.Frame, b.Frame) })
	width := len(fmt.Sprint(lines[len(lines)-1].Frame))
	for _, l := range lines {
		fmt.Fprintf(out, "  frame %*d  %.6f  %s %s %s%s\n", width, l.Frame, l.Time, l.kind, l.Transport, l.Client, detail(l.Message))
	}
}

// detail returns what is known of m beyond its place, after a space.
func detail(m Message) (text string) {
	if outcome := cmp.Or(string(m.Result), m.Status); outcome != "" {
		text += "  " + shorten(outcome)
	}
	if m.Differs {
		text += "  (differs)"
	}
	if m.Comment != "" {
		text += "  [" + terminal.Safe(m.Comment) + "]"
	}
	return text
}

func argumentsText(args []json.RawMessage) (text string) {
	for _, arg := range args {
		text += " " + shorten(string(arg))
	}
	return text
}

// shorten keeps a decoded value to a few lines; the JSON report has all of it.
func shorten(text string) string {
	if short := fmt.Sprintf("%.300s", text); short != text {
		return short + "..."
	}
	return text
}

func (n Name) program() string { return cmp.Or(n.ProgramName, fmt.Sprint(n.Program)) }

func (n Name) String() string {
	return fmt.Sprintf("%s v%d %s", n.program(), n.Version, cmp.Or(n.ProcedureName, fmt.Sprint("procedure ", n.Procedure)))
}

func (r Request) String() string {
	return fmt.Sprintf("%s%s, xid 0x%08x to %s", r.Name, argumentsText(r.Arguments), r.XID, r.Server)
}

// micros writes a latency with about three digits.
func micros(n int64) string {
	unit := time.Microsecond
	for rest := n; rest >= 1000; rest /= 10 {
		unit *= 10
	}
	return (time.Duration(n) * time.Microsecond).Round(unit).String()
}

func count[T int | uint64](n T, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}
