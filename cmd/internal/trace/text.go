package trace

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
)

// What the short report shows, so that it fits a screen.
const (
	shortRetries    = 5
	shortProcedures = 5
	shortClients    = 3
	shortSlowest    = 3
	shortCall       = 48 // characters
	shortReply      = 28
	longValue       = 300
)

// WriteText writes the report, less its warnings, for people to read.
// Unless all is set, it shows only the first few rows of each table.
func (r *Report) WriteText(w io.Writer, all bool) error {
	out := bufio.NewWriter(w)
	for _, sentence := range r.summary() {
		fmt.Fprintln(out, sentence)
	}
	if r.Calls+r.Replies == 0 {
		return out.Flush()
	}
	retried, procedures, clients, slowest := r.gravest(), r.Procedures, r.slowestClients(), r.Slowest
	if !all {
		retried = first(retried, shortRetries)
		procedures = pick(procedures, shortProcedures, func(a, b Row) int {
			return cmp.Or(cmp.Compare(b.retries(), a.retries()), cmp.Compare(b.Calls, a.Calls))
		})
		clients = withMostRetried(clients, shortClients)
		slowest = first(slowest, shortSlowest)
		writeTable(out, retryTable(retried))
	}
	writeTable(out, procedureTable(procedures))
	writeTable(out, clientTable(clients))
	writeTable(out, slowTable(slowest))
	if all {
		r.writeRetries(out)
	}
	fmt.Fprintf(out, "\n%s\n", r.totals())
	if more := r.leftOut(len(procedures), len(clients)); !all && more != nil {
		fmt.Fprintf(out, "--all shows %s.\n", strings.Join(more, ", and "))
	}
	return out.Flush()
}

// leftOut says what a short report with so many rows lacks.
func (r *Report) leftOut(procedures, clients int) (more []string) {
	if n := len(r.judged()) + len(r.doubtful()); n > 0 {
		more = append(more, "the messages of "+count(n, "retried call"))
	}
	if len(r.Procedures) > procedures {
		more = append(more, "all "+count(len(r.Procedures), "procedure"))
	}
	if len(r.Clients) > clients {
		more = append(more, "all "+count(len(r.Clients), "client"))
	}
	return more
}

// judged returns the retried calls that the verdicts count, in the order of the capture.
func (r *Report) judged() []*Retry {
	list := slices.DeleteFunc(slices.Concat(r.Retried, r.Reissued), func(retry *Retry) bool { return retry.Partial })
	slices.SortStableFunc(list, func(a, b *Retry) int { return cmp.Compare(a.Calls[0].order, b.Calls[0].order) })
	return list
}

// doubtful returns the possible retries that no slot has shown to be reissues.
func (r *Report) doubtful() []PossibleRetry {
	return slices.DeleteFunc(slices.Clone(r.Possible), func(p PossibleRetry) bool { return p.Slot != nil })
}

func first[T any](list []T, n int) []T { return list[:min(len(list), n)] }

// pick returns the n rows that sort first, in the order in which they stood.
func pick(rows []Row, n int, compare func(a, b Row) int) []Row {
	best := first(slices.SortedStableFunc(slices.Values(rows), compare), n)
	return slices.DeleteFunc(slices.Clone(rows), func(row Row) bool {
		return !slices.ContainsFunc(best, func(b Row) bool { return b.Name == row.Name })
	})
}

func (r *Report) gravest() []*Retry {
	return slices.SortedStableFunc(slices.Values(r.judged()), func(a, b *Retry) int {
		return cmp.Compare(slices.Index(verdicts, a.Verdict), slices.Index(verdicts, b.Verdict))
	})
}

// slowestClients goes by the calls that were not retried, so that a lossy client does not pass for a slow one.
func (r *Report) slowestClients() []Client {
	median := func(c Client) int64 { return cmp.Or(c.Unretried, c.Latency, new(Latency)).P50 }
	return slices.SortedStableFunc(slices.Values(r.Clients), func(a, b Client) int { return cmp.Compare(median(b), median(a)) })
}

func mostRetried(clients []Client) Client {
	return slices.MaxFunc(clients, func(a, b Client) int { return cmp.Compare(a.retries(), b.retries()) })
}

// withMostRetried returns the first n clients, with the one that retried most in the last place if need be.
func withMostRetried(clients []Client, n int) []Client {
	if len(clients) <= n {
		return clients
	}
	most := mostRetried(clients)
	if slices.Contains(clients[:n], most) {
		return clients[:n]
	}
	return append(clients[:n-1:n-1], most)
}

// A table is rows of cells under a row of headings. The terminal and the page show the same ones.
type table [][]string

func writeTable(out io.Writer, t table) {
	if len(t) == 1 {
		return
	}
	fmt.Fprintln(out)
	columns := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, row := range t {
		fmt.Fprintln(columns, strings.TrimRight(strings.Join(row, "\t"), "\t"))
	}
	columns.Flush()
}

func retryTable(retried []*Retry) table {
	t := table{{"VERDICT", "FRAME", "CLIENT", "CALL", "CAUSE", "REPLIES"}}
	for _, r := range retried {
		t = append(t, []string{
			r.Verdict.label(), r.Calls[0].frameCell(), r.Calls[0].Client.Addr().String(),
			shorten(r.brief(), shortCall), r.Cause.label(), r.briefReplies(),
		})
	}
	return t
}

var numberHeadings = []string{"CALLS", "RETRIES", "UNANSWERED", "P50", "P90", "P99", "MAX"}

func (n Numbers) retries() int { return n.Retransmissions + n.Reissues }

func (n Numbers) cells() []string {
	cells := []string{fmt.Sprint(n.Calls), fmt.Sprint(n.retries()), fmt.Sprint(n.Unanswered)}
	if l := n.Latency; l != nil {
		return append(cells, micros(l.P50), micros(l.P90), micros(l.P99), micros(l.Max))
	}
	return append(cells, "-", "-", "-", "-")
}

func procedureTable(rows []Row) table {
	t := table{slices.Concat([]string{"PROGRAM", "VERSION", "PROCEDURE"}, numberHeadings, []string{"FAILED"})}
	for _, row := range rows {
		name := []string{row.program(), fmt.Sprint(row.Version), cmp.Or(row.ProcedureName, fmt.Sprint(row.Procedure))}
		t = append(t, slices.Concat(name, row.cells(), []string{failureCell(row.Failures)}))
	}
	return t
}

// failureCell names the commonest status.
func failureCell(failures map[string]int) string {
	if len(failures) == 0 {
		return "0"
	}
	statuses := byCount(failures)
	cell := fmt.Sprint(failures[statuses[0]], " ", statuses[0])
	others := 0
	for _, status := range statuses[1:] {
		others += failures[status]
	}
	if others > 0 {
		cell += fmt.Sprintf(", %d other", others)
	}
	return cell
}

func byCount[K ~string](counts map[K]int) []K {
	return slices.SortedFunc(maps.Keys(counts), func(a, b K) int { return cmp.Or(cmp.Compare(counts[b], counts[a]), cmp.Compare(a, b)) })
}

func clientTable(clients []Client) table {
	t := table{slices.Concat([]string{"CLIENT"}, numberHeadings, []string{"P50 UNRETRIED"})}
	for _, c := range clients {
		unretried := "-"
		if c.Unretried != nil {
			unretried = micros(c.Unretried.P50)
		}
		t = append(t, slices.Concat([]string{c.Host}, c.cells(), []string{unretried}))
	}
	return t
}

func slowTable(calls []SlowCall) table {
	t := table{{"SLOWEST", "FRAME", "CLIENT", "SENT", "CALL"}}
	for _, s := range calls {
		t = append(t, []string{micros(s.Latency), s.Call.frameCell(), s.Call.Client.Addr().String(), times(s.Copies), shorten(s.brief(), shortCall)})
	}
	return t
}

func (r *Report) writeRetries(out io.Writer) {
	for _, retry := range r.gravest() {
		fmt.Fprintf(out, "\n%s: sent %s, %s\n", retry.Request, count(retry.Copies, "time"), retry.conclusion())
		writeMessages(out, retry.Request, retry.Calls, retry.Replies)
		if more := retry.Copies + retry.Answers - len(retry.Calls) - len(retry.Replies); more > 0 {
			fmt.Fprintf(out, "  and %d more\n", more)
		}
	}
	for _, p := range r.doubtful() {
		fmt.Fprintf(out, "\n%s: possible retry from another port, not counted\n", p.Request)
		writeMessages(out, p.Request, p.Calls, p.Replies)
	}
}

// A step is a message among the others of its call.
type step struct {
	Message
	isReply bool
}

func inOrder(calls, replies []Message) (steps []step) {
	for _, m := range calls {
		steps = append(steps, step{m, false})
	}
	for _, m := range replies {
		steps = append(steps, step{m, true})
	}
	slices.SortStableFunc(steps, func(a, b step) int { return cmp.Compare(a.order, b.order) })
	return steps
}

func writeMessages(out io.Writer, request Request, calls, replies []Message) {
	steps := inOrder(calls, replies)
	width := 0
	for _, s := range steps {
		width = max(width, len(s.frameCell()))
	}
	for _, s := range steps {
		kind, other := "call from", ""
		if s.isReply {
			kind = "reply to "
		}
		if s.XID != request.XID || s.Server != request.Server {
			other = fmt.Sprintf(", xid 0x%08x at %s", s.XID, s.Server)
		}
		fmt.Fprintf(out, "  frame %*s  %.6f  %s %s %s%s%s\n", width, s.frameCell(), s.Time, kind, s.Transport, s.Client, other, s.detail())
	}
}
