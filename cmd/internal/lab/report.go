package lab

import (
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"
)

// A chapter is an experiment with its results.
type chapter struct {
	Name, Title string
	InTable     bool
	Results     Results

	experiment experiment
}

func (rs Results) chapters() (table, all []chapter) {
	for _, e := range experiments {
		own := slices.DeleteFunc(slices.Clone(rs), func(r Result) bool { return r.Experiment != e.name })
		if len(own) == 0 {
			continue
		}
		all = append(all, chapter{e.name, e.title, e.inTable, own, e})
		if e.inTable {
			table = append(table, all[len(all)-1])
		}
	}
	return table, all
}

var headings = map[Scheme]string{None: "no cache", DRC: "v1, cache", Clerk: "v2, clerk", Session: "v3, session", Stored: "v1, stored"}

// Heading names the run among those of its experiment.
func (r Result) Heading() string {
	if r.Variant != "" {
		return r.Variant
	}
	return headings[r.Scheme]
}

// Verdict is the checker's, in words.
func (r Result) Verdict() string {
	if r.Linearizable {
		return "linearizable"
	}
	return "not linearizable"
}

// Summary says whether the runs ended as expected.
func (rs Results) Summary() string {
	surprises := slices.DeleteFunc(slices.Clone(rs), func(r Result) bool { return r.AsExpected })
	return fmt.Sprintf("%d of %d runs ended as expected.", len(rs)-len(surprises), len(rs))
}

// String gives the table, and a line for each other run. For a single
// experiment, it also says why each run ended as it did.
func (rs Results) String() string {
	var b strings.Builder
	w := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
	table, all := rs.chapters()
	for i, row := range table {
		if i == 0 {
			fmt.Fprint(w, "Times a write runs when…")
			for _, r := range row.Results {
				fmt.Fprint(w, "\t", r.Heading())
			}
			fmt.Fprintln(w)
		}
		fmt.Fprintf(w, "%s (%s)", row.Title, row.Name)
		for _, r := range row.Results {
			fmt.Fprint(w, "\t", r.Executed)
			if r.Unknown {
				fmt.Fprint(w, ", and is told it can't know")
			}
		}
		fmt.Fprintln(w)
	}
	for _, c := range all {
		if c.InTable && len(all) > 1 && c.Results.AsExpected() {
			continue
		}
		fmt.Fprintf(w, "\n%s: %s\n", c.Name, c.Title)
		for _, r := range c.Results {
			fmt.Fprintf(w, "  %s\t%s\t%s\n", r.Heading(), r.Verdict(), r.Observed)
			if len(all) == 1 || !r.AsExpected {
				fmt.Fprintf(w, "\t\t%s\n", r.Why)
			}
		}
	}
	fmt.Fprintf(w, "\n%s\n", rs.Summary())
	w.Flush()
	return strings.TrimLeft(b.String(), "\n")
}
