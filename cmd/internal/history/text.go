package history

import (
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
)

// How much of a failing history String spells out.
const (
	namedParts      = 5
	namedOrder      = 3
	namedBystanders = 9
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
		p.writeViolation(&b)
	}
	if more := len(failures) - namedParts; more > 0 {
		fmt.Fprintf(&b, "\nand %s\n", english.Plural(more, "more key", ""))
	}
	return b.String()
}

func (p Part) writeViolation(b *strings.Builder) {
	list := func(ops ...*Op) {
		for _, o := range ops {
			fmt.Fprintf(b, "    line %d, client %d: %s\n", o.Line, o.Client, o.describe(p.quoter))
		}
	}
	fmt.Fprintf(b, "\n%s:\n", p.Subject)
	if len(p.Order) > 0 {
		fmt.Fprintln(b, "  the longest possible order ends with")
		list(p.lastOrdered()...)
	}
	fmt.Fprintf(b, "  at that point %s, and these cannot be ordered:\n", p.State)
	bystanders := p.bystanders()
	list(p.Misfit)
	list(bystanders[:min(len(bystanders), namedBystanders)]...)
	if more := len(bystanders) - namedBystanders; more > 0 {
		fmt.Fprintf(b, "    and %d more\n", more)
	}
	if len(bystanders) > 0 {
		fmt.Fprintf(b, "  the reply of line %d does not fit, and the rest wait for it\n", p.Misfit.Line)
	}
	for _, clue := range p.Clues {
		fmt.Fprintf(b, "  %s\n", clue)
	}
	if p.Repeat != nil {
		fmt.Fprintf(b, "  %s\n", p.Repeat)
		if w := p.Repeat.Write; w != p.Misfit && !slices.Contains(p.lastOrdered(), w) {
			list(w)
		}
	}
}

func (p Part) lastOrdered() []*Op { return p.Order[max(0, len(p.Order)-namedOrder):] }

func (p Part) bystanders() []*Op {
	return slices.DeleteFunc(slices.Clone(p.Stuck), func(o *Op) bool { return o == p.Misfit })
}
