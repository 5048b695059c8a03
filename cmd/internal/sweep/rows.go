package sweep

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/hapax-rpc/hapax/cmd/internal/load"
)

// A Row is one run: its settings, and what it measured.
type Row struct {
	Scheme string
	Point  Point
	Repeat int // from 1
	Figures
}

// Figures are what a run measured.
type Figures struct {
	Calls           int64        `json:"calls"`           // writes that were begun
	Doubled         int64        `json:"doubled"`         // those that ran more than once
	Unanswered      int64        `json:"unanswered"`      // those that the client gave up on
	Retransmissions uint64       `json:"retransmissions"` // less those discarded
	Early           uint64       `json:"early"`           // copies sent while another, or its reply, was on its way
	Discarded       uint64       `json:"discarded"`       // those that the proxy kept from the server: all or none
	Seconds         float64      `json:"seconds"`
	Goodput         float64      `json:"goodput"` // answered calls a second
	Latency         load.Latency `json:"latency_us"`
}

func figuresOf(r *load.Result, filter *earlyFilter) Figures {
	early, discarded := filter.counts()
	return Figures{
		Calls:           r.Calls + r.Unknown + r.Failed,
		Doubled:         *r.Doubled,
		Unanswered:      r.Unknown + r.Failed,
		Retransmissions: r.Retransmissions - min(discarded, r.Retransmissions),
		Early:           early,
		Discarded:       discarded,
		Seconds:         r.Seconds,
		Goodput:         r.Rate,
		Latency:         r.Latency,
	}
}

func (f Figures) perCall(count float64) float64 { return count / float64(max(f.Calls, 1)) }

func (r Row) name() string { return r.Scheme + " " + r.Point.String() }

// MarshalJSON gives each varied setting a field of its own, after the scheme.
func (r Row) MarshalJSON() ([]byte, error) {
	figures, err := json.Marshal(r.Figures)
	object := fmt.Appendf(nil, `{"scheme":%q,`, r.Scheme)
	for _, v := range r.Point {
		object = fmt.Appendf(object, `%q:%s,`, v.Name, decimal(v.Number))
	}
	object = fmt.Appendf(object, `"repeat":%d,`, r.Repeat)
	return append(object, bytes.TrimPrefix(figures, []byte("{"))...), err
}

// Rows are the runs of one sweep, by scheme, then point, then repeat.
type Rows []Row

// Discarded returns how many early copies the runs' proxies kept from their servers.
func (rows Rows) Discarded() (copies uint64) {
	for _, r := range rows {
		copies += r.Discarded
	}
	return copies
}

// heading names the columns that say which run a row is.
func (rows Rows) heading() []string {
	names := []string{"scheme"}
	for _, v := range rows[0].Point {
		names = append(names, v.Name)
	}
	return append(names, "repeat")
}

func (rows Rows) writeCSV(w io.Writer) error {
	records := [][]string{append(rows.heading(), "calls", "doubled", "unanswered", "retransmissions", "early", "discarded", "seconds", "goodput",
		"latency_p50_us", "latency_p90_us", "latency_p99_us", "latency_p999_us", "latency_max_us")}
	for _, r := range rows {
		record := []string{r.Scheme}
		for _, v := range r.Point {
			record = append(record, decimal(v.Number))
		}
		record = append(record, fmt.Sprint(r.Repeat), fmt.Sprint(r.Calls), fmt.Sprint(r.Doubled), fmt.Sprint(r.Unanswered), fmt.Sprint(r.Retransmissions), fmt.Sprint(r.Early), fmt.Sprint(r.Discarded))
		for _, x := range []float64{r.Seconds, r.Goodput, r.Latency.P50, r.Latency.P90, r.Latency.P99, r.Latency.P999, r.Latency.Max} {
			record = append(record, decimal(x))
		}
		records = append(records, record)
	}
	return csv.NewWriter(w).WriteAll(records)
}

// String is the table for people.
func (rows Rows) String() string {
	if len(rows) == 0 {
		return ""
	}
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, strings.Join(rows.heading(), "\t")+"\tcalls\tdoubled\tunanswered\tretransmissions\tearly\tdiscarded\tcalls/s\tp50 ms\tp99 ms")
	for _, r := range rows {
		fmt.Fprint(table, r.Scheme, "\t")
		for _, v := range r.Point {
			fmt.Fprint(table, v.format(v.Number), "\t")
		}
		fmt.Fprintf(table, "%d\t%d\t%d (%.1f%%)\t%d\t%d\t%d\t%d\t%.0f\t%.1f\t%.1f\n", r.Repeat, r.Calls, r.Doubled, 100*r.perCall(float64(r.Doubled)),
			r.Unanswered, r.Retransmissions, r.Early, r.Discarded, r.Goodput, r.Latency.P50/1e3, r.Latency.P99/1e3)
	}
	table.Flush()
	return text.String()
}
