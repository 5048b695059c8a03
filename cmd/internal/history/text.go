package history

import (
	"fmt"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
)

// How much of a failing history String spells out.
const (
	namedParts = 5
	namedOrder = 3
	namedStuck = 10
)

// Summary gives the verdict in one sentence.
func (r Report) Summary() string {
	count := humanize.Comma(int64(r.Operations)) + " " + english.PluralWord(r.Operations, "operation", "")
	return fmt.Sprintf("%s: %s, %s pending. The verdict covers this history only.", r.Verdict, count, humanize.Comma(int64(r.Pending)))
}

// Failures returns the parts that were not found linearizable.
func (r Report) Failures() []Part {
	for i, p := range r.Parts {
		if p.Verdict == Linearizable {
			return r.Parts[:i]
		}
	}
	return r.Parts
}

// String gives the verdict, and names the operations that cannot be ordered.
func (r Report) String() string {
	var b strings.Builder
	fmt.Fprintln(&b, r.Summary())
	failures := r.Failures()
	for _, p := range failures[:min(len(failures), namedParts)] {
		if p.Verdict == Undecided {
			fmt.Fprintf(&b, "\n%s: undecided, with %d of %d operations ordered\n", p.Subject, len(p.Order), len(p.Ops))
			continue
		}
		fmt.Fprintf(&b, "\n%s:\n", p.Subject)
		if len(p.Order) > 0 {
			fmt.Fprintln(&b, "  the longest possible order ends with")
			list(&b, p.Order[max(0, len(p.Order)-namedOrder):])
		}
		fmt.Fprintf(&b, "  at that point %s, and these cannot be ordered:\n", p.State)
		list(&b, p.Stuck[:min(len(p.Stuck), namedStuck)])
		if more := len(p.Stuck) - namedStuck; more > 0 {
			fmt.Fprintf(&b, "    and %d more\n", more)
		}
		if p.Clue != "" {
			fmt.Fprintf(&b, "  %s\n", p.Clue)
		}
	}
	if more := len(failures) - namedParts; more > 0 {
		fmt.Fprintf(&b, "\nand %s\n", english.Plural(more, "more key", ""))
	}
	return b.String()
}

// clue shows how the first value seen departs from r, if that is easy to miss.
func clue(r register, stuck []*Op) string {
	want := r.value
	for _, o := range stuck {
		if o.Kind == Get && o.ok() && o.Result == "" && !r.exists {
			return fmt.Sprintf(`line %d saw an empty value; a get of a missing key has "status":"KV_NOENT"`, o.Line)
		}
		if !o.sawValue() || o.Result == want || max(len(want), len(o.Result)) <= 2*quotedEnd {
			continue
		}
		same := 0
		for same < min(len(want), len(o.Result)) && want[same] == o.Result[same] {
			same++
		}
		return fmt.Sprintf("from byte %d on, line %d saw %s and not %s", same, o.Line, Quote(o.Result[same:]), Quote(want[same:]))
	}
	return ""
}

func list(b *strings.Builder, ops []*Op) {
	for _, o := range ops {
		fmt.Fprintf(b, "    line %d, client %d: %s\n", o.Line, o.Client, o)
	}
}
