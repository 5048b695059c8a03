package trace

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hapax-rpc/hapax/cmd/internal/terminal"
	"github.com/hapax-rpc/hapax/cmd/internal/wellknown"
)

// summary returns the sentences that open a report: the verdict, the other retried calls, the causes and the clients.
func (r *Report) summary() []string {
	switch {
	case r.Calls+r.Replies == 0 && r.filtered:
		return []string{fmt.Sprintf("No RPC message in %s passes the filter.", count(r.Frames, "frame"))}
	case r.Calls+r.Replies == 0:
		return []string{fmt.Sprintf("No RPC messages in %s.", count(r.Frames, "frame"))}
	}
	var sentences []string
	say := func(n int, format string) {
		if n > 0 {
			sentences = append(sentences, fmt.Sprintf(format, count(n, "call")))
		}
	}
	say(r.Harmful, "HARMFUL: %s changed something, ran again and answered differently.")
	say(r.Verdicts[Suspect], "SUSPECT: %s may have run twice. A reply is missing, and the one seen is what a second run gets.")
	say(r.Verdicts[Unjudged], "CANNOT JUDGE: %s ran again and answered differently. Say what the procedure does with --changes or --reads.")
	say(r.Verdicts[Unreadable], "CANNOT JUDGE: %s may have run twice, but the replies are encrypted or cut short.")
	switch {
	case r.Retransmissions+r.Reissues+r.Differing == 0:
		sentences = append(sentences, "No retry was seen.")
	case len(sentences) == 0 && r.Verdicts[Equal] > 0:
		sentences = append(sentences, "No harmful retry was seen. Equal replies prove nothing: a second run may answer the same.")
	case len(sentences) == 0:
		sentences = append(sentences, "No harmful retry was seen.")
	}
	say(len(r.doubtful()), "Not counted: %s like an earlier one from another port, perhaps another client's.")

	var kinds, causes []string
	for _, verdict := range verdicts {
		if n := r.Verdicts[verdict]; n > 0 {
			kinds = append(kinds, fmt.Sprint(n, " ", verdict.countLabel()))
		}
	}
	for _, cause := range byCount(r.Causes) {
		if n := r.Causes[cause]; n > 0 {
			causes = append(causes, fmt.Sprint(n, " ", cause.label()))
		}
	}
	if kinds != nil {
		sentences = append(sentences, "Retried calls: "+strings.Join(kinds, ", ")+".")
	}
	if causes != nil {
		sentences = append(sentences, "Likely causes, one for each retry: "+strings.Join(causes, ", ")+".")
	}
	if len(r.Clients) > 1 {
		sentences = append(sentences, r.who())
	}
	return sentences
}

func (r *Report) who() string {
	var parts []string
	if slowest := r.slowestClients()[0]; slowest.Latency != nil {
		parts = append(parts, fmt.Sprintf("Slowest client: %s, with a median of %s.", slowest.Host, micros(cmp.Or(slowest.Unretried, slowest.Latency).P50)))
	}
	if most := mostRetried(r.Clients); most.retries() > 0 {
		parts = append(parts, fmt.Sprintf("Most retries: %s, with %d.", most.Host, most.retries()))
	}
	return cmp.Or(strings.Join(parts, " "), "No client got a reply.")
}

func (r *Report) totals() string {
	text := fmt.Sprintf("calls %d, replies %d, retransmissions %d, differing %d, unanswered %d, orphans %d, gaps %d",
		r.Calls, r.Replies, r.Retransmissions, r.Differing, r.Unanswered, r.Orphans, r.Gaps)
	if r.Reissues > 0 {
		text += fmt.Sprint(", reissues ", r.Reissues)
	}
	if r.Echoes > 0 {
		text += fmt.Sprint(", echoes ", r.Echoes)
	}
	return text
}

func (v Verdict) label() string {
	return map[Verdict]string{
		Harmful: "HARMFUL", Suspect: "SUSPECT", Unjudged: "unjudged", Unreadable: "unreadable",
		Reread: "read again", Refusal: "refused", Equal: "equal replies", OneReply: "one reply", Unanswered: "no reply",
	}[v]
}

// countLabel reads well after a number of calls.
func (v Verdict) countLabel() string {
	if v == Equal || v == OneReply || v == Unanswered {
		return "with " + v.label()
	}
	return strings.ToLower(v.label())
}

func (r *Retry) conclusion() string {
	switch r.Verdict {
	case Harmful:
		return "REPLIES DIFFER: HARMFUL"
	case Suspect:
		return "SUSPECT: it failed as a second run would"
	case Unjudged:
		return "REPLIES DIFFER: cannot judge, since its effect is unknown"
	case Unreadable:
		return "cannot judge: the replies are encrypted or cut short"
	case Reread:
		return "replies differ, but it changes nothing"
	case Refusal:
		return "replies differ, but only because a copy was refused"
	case Equal:
		return "replies equal"
	}
	return r.Verdict.label()
}

func (c Cause) label() string {
	return map[Cause]string{
		CallLost: "call lost", ReplyLost: "reply lost", Lost: "call or reply lost", ServerSlow: "server slow", TimerEarly: "timer early",
		ConnectionBroken: "connection broke", CopyRefused: "after a refusal", Duplicated: "duplicated on the way",
	}[c]
}

func (n Name) program() string { return cmp.Or(n.ProgramName, fmt.Sprint(n.Program)) }

func (n Name) procedure() string {
	return cmp.Or(n.ProcedureName, fmt.Sprint("procedure ", n.Procedure))
}

func (n Name) String() string { return fmt.Sprintf("%s v%d %s", n.program(), n.Version, n.procedure()) }

func (r Request) String() string {
	return fmt.Sprintf("%s%s, xid 0x%08x to %s", r.Name, r.Details.text(), r.XID, r.Server)
}

// brief says what a call does in a few words. Of a COMPOUND it leaves out what only sets the scene.
func (r Request) brief() string {
	words := []string{r.procedure()}
	if r.ProcedureName == "" {
		words = []string{r.Name.String()}
	}
	telling := slices.DeleteFunc(slices.Clone(r.Operations), func(op string) bool {
		return slices.Contains([]string{"SEQUENCE", "PUTFH", "SAVEFH", "RESTOREFH", "GETFH", "GETATTR"}, op)
	})
	if len(telling) == 0 {
		telling = r.Operations
	}
	if len(telling) > 0 {
		words = append(words, strings.Join(telling, ","))
	}
	words = append(words, r.values(len(r.Names) == 0)...)
	if r.Misfit != "" {
		words = append(words, "(misfit)")
	}
	return strings.Join(words, " ")
}

// values returns the decoded arguments if they are wanted and known, and otherwise the names.
func (d Details) values(decoded bool) (words []string) {
	if decoded && d.Arguments != nil {
		for _, arg := range d.Arguments {
			words = append(words, shorten(string(arg), longValue))
		}
		return words
	}
	for _, name := range d.Names {
		words = append(words, shorten(strconv.Quote(name), longValue))
	}
	return words
}

// text returns all the details, after a space.
func (d Details) text() string {
	var words []string
	if len(d.Operations) > 0 {
		words = append(words, strings.Join(d.Operations, ","))
	}
	words = append(words, d.values(true)...)
	if s := d.Slot; s != nil {
		words = append(words, fmt.Sprintf("(%s %.8s slot %d seq %d)", s.Kind, s.Session, s.Number, s.Sequence))
	}
	if d.Encrypted {
		words = append(words, "(encrypted)")
	}
	if d.Misfit != "" {
		words = append(words, "(the arguments do not fit the spec "+d.Misfit+")")
	}
	return strings.Join(append([]string{""}, words...), " ")
}

// tellingReplies returns the first reply, and the first that differs from it or nil.
// If the call ran again, they are the replies of its two runs.
func (r *Retry) tellingReplies() (one, other *Message) {
	if r.Verdict == Harmful || r.Verdict == Unjudged || r.Verdict == Reread {
		runs := slices.DeleteFunc(slices.Clone(r.Replies), func(m Message) bool { return m.outcome == wellknown.Refused })
		if i := slices.IndexFunc(runs, func(m Message) bool { return runs[0].compared.differsFrom(&m.compared) }); i >= 0 {
			return &runs[0], &runs[i]
		}
	}
	if i := slices.IndexFunc(r.Replies, func(m Message) bool { return m.Differs }); i >= 0 {
		return &r.Replies[0], &r.Replies[i]
	}
	return &r.Replies[0], nil
}

// briefReplies shows the telling replies. It shows values where the statuses are alike.
func (r *Retry) briefReplies() string {
	if len(r.Replies) == 0 {
		return "none"
	}
	one, other := r.tellingReplies()
	switch {
	case other == nil && r.Encrypted && one.outcome == wellknown.Succeeded:
		return "encrypted" // RPC's SUCCESS would pass for the program's
	case other == nil:
		return one.status()
	case one.status() != other.status():
		return one.status() + ", then " + other.status()
	case one.Result != nil && other.Result != nil:
		a, b := fromDifference(string(one.Result), string(other.Result))
		return shorten(a, shortReply) + ", then " + shorten(b, shortReply)
	}
	return one.status() + ", then other results"
}

// fromDifference drops the members that two long JSON texts begin with alike.
func fromDifference(a, b string) (string, string) {
	same := 0
	for same < min(len(a), len(b)) && a[same] == b[same] {
		same++
	}
	start := strings.LastIndexAny(a[:same], ",{[") + 1
	if max(len(a), len(b)) <= shortReply || start <= 1 {
		return a, b
	}
	return "..." + a[start:], "..." + b[start:]
}

// status falls back on the outcome, which is all that is left of a reply once the journal has moved on.
func (m Message) status() string {
	outcomes := map[wellknown.Outcome]string{wellknown.Succeeded: "a success", wellknown.Refused: "a refusal"}
	return cmp.Or(m.ProgramStatus, m.Status, outcomes[m.outcome], "a failure")
}

func (m Message) frameCell() string {
	if m.File == "" {
		return strconv.Itoa(m.Frame)
	}
	return fmt.Sprintf("%s:%d", terminal.Safe(filepath.Base(m.File)), m.Frame)
}

func (m Message) place() string { return "frame " + m.frameCell() }

// detail returns what is known of m beyond its place, after two spaces.
func (m Message) detail() (text string) {
	result := string(m.Result)
	switch {
	case result == "":
		result = cmp.Or(m.ProgramStatus, m.Status)
	case !strings.Contains(result, m.ProgramStatus):
		result = m.ProgramStatus + " " + result
	}
	if result != "" {
		text += "  " + shorten(result, longValue)
	}
	if m.Misfit != "" {
		text += "  (the results do not fit the spec " + m.Misfit + ")"
	}
	if m.Differs {
		text += "  (differs)"
	}
	if m.Cause != "" {
		text += "  (" + m.Cause.label() + ")"
	}
	if m.Comment != "" {
		text += "  [" + terminal.Safe(m.Comment) + "]"
	}
	return text
}

// String returns the line as `hapax trace --messages` prints it.
func (l *Line) String() string {
	m, arrow, text := l.Message, "<", "reply (no call)"
	switch {
	case l.Type == "call":
		arrow = ">"
		text = "call  " + l.Name.String() + Details{l.Arguments, l.Operations, l.Names, l.Slot, l.Encrypted, m.Misfit}.text()
		m.Misfit = ""
	case l.Name != nil:
		text = "reply " + l.Name.String()
	}
	text += m.detail()
	switch {
	case l.Retransmission:
		text += "  (retransmission)"
	case l.Reissue:
		text += "  (reissue)"
	case l.Latency != nil && l.Encrypted:
		text += " (encrypted)  " + micros(*l.Latency)
	case l.Latency != nil:
		text += "  " + micros(*l.Latency)
	}
	return fmt.Sprintf("%6s %10.6f %s %s %s %s 0x%08x %s", m.frameCell(), m.Time, m.Transport, m.Client, arrow, m.Server, m.XID, text)
}

// shorten keeps text to some characters; the JSON report has all of it.
func shorten(text string, most int) string {
	if short := fmt.Sprintf("%.*s", most, text); short != text {
		return short + "..."
	}
	return text
}

// micros writes a latency with about three digits.
func micros(n int64) string {
	unit := time.Microsecond
	for rest := n; rest >= 1000; rest /= 10 {
		unit *= 10
	}
	return (time.Duration(n) * time.Microsecond).Round(unit).String()
}

func times(n int) string {
	if n == 1 {
		return "once"
	}
	return count(n, "time")
}

func count[T int | uint64](n T, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}
