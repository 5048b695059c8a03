package load

import (
	"cmp"
	"errors"
	"sync"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"

	"github.com/hapax-rpc/hapax/kvprog"
)

// A Result is what a run measured. Its JSON form is that of "hapax bench --json".
type Result struct {
	Seconds float64 `json:"seconds"`
	Calls   int64   `json:"calls"` // answered, with KV_OK or a verdict
	Rate    float64 `json:"calls_per_s"`

	Statuses   map[string]int64 `json:"statuses"`
	Unknown    int64            `json:"unknown"` // writes that may have run
	Failed     int64            `json:"failed"`
	Missed     int64            `json:"missed"` // due at a fixed rate, and not begun by the end
	FirstError string           `json:"first_error,omitempty"`

	// Doubled counts the writes that ran more than once. It is nil if that cannot be told.
	Doubled *int64 `json:"doubled"`
	// Estimated says that Doubled is an estimate.
	Estimated bool `json:"doubled_estimated"`
	// Cached says that the server's duplicate-request cache saw calls during the run.
	Cached bool `json:"-"`
	// Doubt is why Doubled is nil.
	Doubt error `json:"-"`

	Retransmissions uint64 `json:"retransmissions"`
	Retries         uint64 `json:"retries"`
	Redials         uint64 `json:"redials"`
	Failovers       uint64 `json:"failovers"`

	// Latency counts every call, those that timed out or were missed too.
	Latency   Latency  `json:"latency_us"`
	Histogram []Bucket `json:"histogram"`
}

// Latency holds percentiles in microseconds.
type Latency struct {
	P50  float64 `json:"p50"`
	P90  float64 `json:"p90"`
	P99  float64 `json:"p99"`
	P999 float64 `json:"p999"`
	Max  float64 `json:"max"`
}

// A Bucket counts the calls that took less than its bound, and no less than the bound before.
type Bucket struct {
	Below int64 `json:"below_us"`
	Calls int64 `json:"calls"`
}

const longestLatency = 24 * time.Hour

type tally struct {
	mu       sync.Mutex
	latency  *hdrhistogram.Histogram
	statuses map[kvprog.KVStatus]int64
	counts   Result
}

func newTally() *tally {
	return &tally{latency: hdrhistogram.New(1, int64(longestLatency), 3), statuses: map[kvprog.KVStatus]int64{}}
}

func (t *tally) add(latency time.Duration, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.latency.RecordValue(int64(min(latency, longestLatency)))
	if status, verdict := err.(kvprog.KVStatus); verdict || err == nil {
		t.statuses[status]++
		t.counts.Calls++
		return
	}
	if errors.Is(err, kvprog.ErrUnknownOutcome) {
		t.counts.Unknown++
	} else {
		t.counts.Failed++
	}
	t.counts.FirstError = cmp.Or(t.counts.FirstError, err.Error())
}

func (t *tally) miss(late time.Duration, calls int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.latency.RecordValues(int64(min(late, longestLatency)), calls)
	t.counts.Missed += calls
}

func (t *tally) answered() int64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.counts.Calls
}

// result must be called after the last add.
func (t *tally) result(elapsed time.Duration, clients []*kvprog.Client) *Result {
	r := t.counts
	r.Seconds = elapsed.Seconds()
	r.Rate = float64(r.Calls) / elapsed.Seconds()
	r.Statuses = map[string]int64{}
	for status, calls := range t.statuses {
		r.Statuses[status.String()] = calls
	}
	for _, client := range clients {
		stats := client.Stats()
		r.Retransmissions += stats.Retransmissions
		r.Retries += stats.Retries
		r.Redials += stats.Redials
		r.Failovers += stats.Failovers
	}
	at := func(percentile float64) float64 { return float64(t.latency.ValueAtPercentile(percentile)) / 1e3 }
	r.Latency = Latency{at(50), at(90), at(99), at(99.9), at(100)}
	r.Histogram = buckets(t.latency)
	return &r
}

// buckets have the bounds 1, 2, 5, 10, 20... µs, from the first that has a call to the last.
func buckets(latency *hdrhistogram.Histogram) []Bucket {
	all, step := []Bucket{{Below: 1}}, 0
	for _, bar := range latency.Distribution() {
		for bar.Count > 0 && bar.From >= all[len(all)-1].Below*1e3 {
			last := all[len(all)-1]
			if len(all) == 1 && last.Calls == 0 {
				all = all[:0]
			}
			all = append(all, Bucket{Below: last.Below * [...]int64{4, 5, 4}[step%3] / 2})
			step++
		}
		all[len(all)-1].Calls += bar.Count
	}
	return all
}
