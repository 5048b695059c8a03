package audit

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
)

// A Verdict is the outcome of a check or of a measure.
type Verdict string

// The verdicts.
const (
	Replayed Verdict = "replayed" // of a check: the second call got the first one's reply
	Ran      Verdict = "ran"      // of a check: it got a reply of its own
	Measured Verdict = "measured" // of a measure: the cache forgets at Value
	Outlasts Verdict = "outlasts" // of a measure: the cache had not forgotten at Value
	Untested Verdict = "untested"
)

// A Finding is the outcome of one step of an audit.
type Finding struct {
	Name    string
	Verdict Verdict
	Reason  string  // why it is Untested
	Value   float64 // of a measure: calls, or seconds
	Replies int     // of "running": the fewest replies that a burst of copies got
}

// A Report holds a finding for every step.
type Report struct {
	Findings []Finding
	Began    bool  // the server took a write
	Complete bool  // no step was cut off
	Left     error // what could not be removed from the server
}

func (r *Report) add(f Finding) { r.Findings = append(r.Findings, f) }

// finish marks as untested the steps that err has cut off.
func (r *Report) finish(err error) {
	r.Complete = err == nil
	reason := fmt.Sprint("the audit ended early: ", err)
	if errors.Is(err, context.Canceled) {
		reason = "the audit was interrupted"
	}
	for _, step := range steps[len(r.Findings):] {
		r.add(Finding{Name: step.name, Verdict: Untested, Reason: reason})
	}
}

func (r *Report) find(name string) Finding {
	return r.Findings[slices.IndexFunc(r.Findings, func(f Finding) bool { return f.Name == name })]
}

// Faults names the checks in which a copy ran again, or a different call got a replay.
func (r *Report) Faults() []string {
	var names []string
	for _, f := range r.Findings {
		if meaning, ok := meanings[f.Name]; ok && f.Verdict == meaning.fault {
			names = append(names, f.Name)
		}
	}
	return names
}

// Decided reports whether the audit saw what the server does with a plain copy.
func (r *Report) Decided() bool { return r.find(checkCopy).Verdict != Untested }

// MarshalJSON writes what docs/audit.md describes.
func (r *Report) MarshalJSON() ([]byte, error) {
	out := struct {
		Checks   map[string]Verdict `json:"checks"`
		Capacity *int64             `json:"capacity"`
		Lifetime *float64           `json:"lifetime_s"`
		Replies  *int               `json:"running_replies"`
		Reasons  map[string]string  `json:"reasons"`
		Complete bool               `json:"complete"`
	}{Checks: map[string]Verdict{}, Reasons: map[string]string{}, Complete: r.Complete}
	for _, f := range r.Findings {
		key := f.Name
		if f.Name == measureLifetime {
			key = "lifetime_s"
		}
		if _, isCheck := meanings[f.Name]; isCheck {
			out.Checks[key] = f.Verdict
		}
		switch {
		case f.Verdict == Untested:
			out.Reasons[key] = f.Reason
		case f.Verdict == Outlasts:
			out.Reasons[key] = "it is " + f.Result()
		case f.Name == measureCapacity:
			out.Capacity = new(int64(f.Value))
		case f.Name == measureLifetime:
			out.Lifetime = new(f.Value)
		case f.Name == checkRunning:
			out.Replies = new(f.Replies)
		}
	}
	return json.Marshal(out)
}

// meanings says what each verdict of a check costs a user, and which one is a fault.
var meanings = map[string]struct {
	fault         Verdict
	replayed, ran string
}{
	checkCopy: {Ran,
		"A retry after a lost reply is safe.",
		"Every lost reply makes a write run twice."},
	checkRunning: {Ran,
		"A retry that comes before the reply does not run.",
		"A write that is slower than the client's timer runs twice."},
	checkReconnect: {Ran,
		"A retry after a broken connection is safe, if the client keeps its port.",
		"A broken connection makes a write run twice, even if the client keeps its port."},
	checkNewPort: {"",
		"A retry from a new port is safe, but two clients on one host can get each other's replies.",
		"A write runs twice if its client, or a NAT, changes port before the retry."},
	checkOtherArguments: {Replayed,
		"Any write that reuses an XID is reported as done, and never runs.",
		"A new write that reuses an XID is not taken for a retry."},
	checkSwappedWords: {Replayed,
		"A write that reuses an XID is lost if its arguments have the same sum.",
		"The order of the arguments' words counts in a match."},
	checkOtherTail: {Replayed,
		"A long write that reuses an XID is lost if it begins like the earlier one.",
		"Arguments past byte 256 count in a match."},
	checkOtherProcedure: {Replayed,
		"A call that reuses an XID can get another procedure's reply, and never run.",
		"A call of another procedure is not taken for a retry."},
	checkOtherUser: {"",
		"Users who share a socket can get each other's replies.",
		"One user does not get another's reply."},
}

// Result returns the verdict of a check, or the value of a measure.
func (f Finding) Result() string {
	amount := humanize.Comma(int64(f.Value)) + " calls"
	if f.Name == measureLifetime {
		amount = humanize.Ftoa(f.Value) + " s"
	}
	switch f.Verdict {
	case Measured:
		return amount
	case Outlasts:
		return "over " + amount
	}
	return string(f.Verdict)
}

// Cost says in a sentence what the finding means for a user.
func (f Finding) Cost() string {
	switch {
	case f.Verdict == Untested:
		return strings.ToUpper(f.Reason[:1]) + f.Reason[1:] + "."
	case f.Verdict == Ran:
		return meanings[f.Name].ran
	case f.Verdict == Replayed && f.Name == checkRunning && f.Replies < burstCopies:
		return fmt.Sprintf("A retry that comes before the reply does not run, but only %d of %d copies got a reply.", f.Replies, burstCopies)
	case f.Verdict == Replayed:
		return meanings[f.Name].replayed
	case f.Verdict == Outlasts && f.Name == measureCapacity:
		return "A retry is safe after this many other calls; --max-calls looks further."
	case f.Verdict == Outlasts:
		return "A retry is safe after this long a silence; --max-wait looks further."
	case f.Value == 0:
		return "The server remembers no reply to this call."
	case f.Name == measureCapacity:
		return "A retry runs again if about this many other calls come before it."
	}
	return "A retry runs again if it comes about this long after the reply."
}
