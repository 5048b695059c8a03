package load

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/hapax-rpc/hapax/cmd/internal/terminal"
)

const barWidth = 40

// String is the report for people.
func (r *Result) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "rate      %s calls/s (%s calls in %.1f s)\n", humanize.Comma(int64(r.Rate+0.5)), humanize.Comma(r.Calls), r.Seconds)
	l := r.Latency
	fmt.Fprintf(&text, "latency   p50 %s  p90 %s  p99 %s  p99.9 %s  max %s\n", short(l.P50), short(l.P90), short(l.P99), short(l.P999), short(l.Max))
	text.WriteString("replies ")
	for _, status := range slices.Sorted(maps.Keys(r.Statuses)) {
		fmt.Fprintf(&text, "  %s %s", status, humanize.Comma(r.Statuses[status]))
	}
	fmt.Fprintf(&text, "\nnetwork   retransmissions %d  retries %d  redials %d  failovers %d\n", r.Retransmissions, r.Retries, r.Redials, r.Failovers)
	switch {
	case r.Doubt != nil:
		fmt.Fprintf(&text, "doubled   cannot tell: %s\n", terminal.Safe(r.Doubt.Error()))
	case r.Estimated:
		fmt.Fprintf(&text, "doubled   about %s of the writes ran more than once, if no other client wrote; --mix append gives a count\n", humanize.Comma(*r.Doubled))
	case r.Doubled != nil:
		fmt.Fprintf(&text, "doubled   %s of the writes ran more than once\n", humanize.Comma(*r.Doubled))
	}
	if r.Missed > 0 {
		fmt.Fprintf(&text, "missed    %s calls were due and had not begun at the end\n", humanize.Comma(r.Missed))
	}
	if r.FirstError != "" {
		fmt.Fprintf(&text, "errors    unknown %d  failed %d  first: %s\n", r.Unknown, r.Failed, terminal.Safe(r.FirstError))
	}

	text.WriteString("\n")
	most := int64(1)
	for _, b := range r.Histogram {
		most = max(most, b.Calls)
	}
	for _, b := range r.Histogram {
		bar := strings.Repeat("#", int((b.Calls*barWidth+most-1)/most))
		fmt.Fprintf(&text, "  < %6s  %-*s  %s\n", short(float64(b.Below)), barWidth, bar, humanize.Comma(b.Calls))
	}
	return text.String()
}

// short writes microseconds to three digits.
func short(microseconds float64) string {
	d, unit := time.Duration(microseconds*1e3), time.Duration(1)
	for d/unit >= 1000 {
		unit *= 10
	}
	return d.Round(unit).String()
}
