package trace

import (
	"hash/maphash"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"
)

const (
	maxLatency = time.Hour
	maxSamples = 6000
	maxClients = 2048 // rows in the table; the rest share one
	maxPaths   = 16384
)

// A tally gathers the numbers of one row of a table.
type tally struct {
	calls, retransmissions, reissues, unanswered int
	sentOnce, sentAgain                          latencies // before the first reply
	slowest                                      time.Duration
}

func (t *tally) addCall() {
	t.calls++
	t.unanswered++
}

func (t *tally) addCopy() {
	t.calls++
	t.retransmissions++
}

func (t *tally) addLatency(latency time.Duration, copies int32) {
	t.unanswered--
	t.slowest = max(t.slowest, latency)
	if copies == 1 {
		t.sentOnce.add(latency)
	} else {
		t.sentAgain.add(latency)
	}
}

// numbers overwrites h, which all rows use in turn.
func (t *tally) numbers(h *hdrhistogram.Histogram) Numbers {
	n := Numbers{Calls: t.calls, Retransmissions: t.retransmissions, Reissues: t.reissues, Unanswered: t.unanswered}
	h.Reset()
	t.sentOnce.addTo(h)
	n.Unretried = percentiles(h, min(h.Max(), t.slowest.Microseconds()))
	t.sentAgain.addTo(h)
	n.Latency = percentiles(h, t.slowest.Microseconds())
	return n
}

func percentiles(h *hdrhistogram.Histogram, slowest int64) *Latency {
	if h.TotalCount() == 0 {
		return nil
	}
	at := func(percent float64) int64 { return min(h.ValueAtPercentile(percent), slowest) }
	return &Latency{P50: at(50), P90: at(90), P99: at(99), Max: slowest}
}

// latencies are in microseconds. They are a list until that is as large as a histogram.
type latencies struct {
	samples []uint32
	counts  *hdrhistogram.Histogram
}

func (l *latencies) add(latency time.Duration) {
	micros := min(latency, maxLatency).Microseconds()
	if l.counts != nil {
		l.counts.RecordValue(micros)
		return
	}
	l.samples = append(l.samples, uint32(micros))
	if len(l.samples) == maxSamples {
		counts := newHistogram()
		l.addTo(counts)
		l.counts = counts
		l.samples = nil
	}
}

func newHistogram() *hdrhistogram.Histogram { return hdrhistogram.New(1, maxLatency.Microseconds(), 2) }

func (l *latencies) addTo(h *hdrhistogram.Histogram) {
	if l.counts != nil {
		h.Merge(l.counts)
	}
	for _, micros := range l.samples {
		h.RecordValue(int64(micros))
	}
}

type ends struct {
	client netip.Addr
	server netip.AddrPort
}

// A path is shared by the calls from one host to one server.
type path struct {
	ends
	hash  uint64
	row   *tally // the client's, once a call has been counted
	usual recent
}

type clients struct {
	seed  maphash.Seed
	paths map[ends]*path // only a cache
	rows  map[netip.Addr]*tally
	other *tally
}

func (t *clients) path(e ends) *path {
	p := t.paths[e]
	if p == nil {
		if len(t.paths) == maxPaths {
			clear(t.paths)
		}
		p = &path{ends: e, hash: maphash.Comparable(t.seed, e)}
		t.paths[e] = p
	}
	return p
}

func (t *clients) row(p *path) *tally {
	if p.row != nil {
		return p.row
	}
	p.row = t.rows[p.client]
	switch {
	case p.row != nil:
	case len(t.rows) < maxClients:
		p.row = new(tally)
		t.rows[p.client] = p.row
	case t.other == nil:
		t.other = new(tally)
		fallthrough
	default:
		p.row = t.other
	}
	return p.row
}

func (t *clients) table() []Client {
	rows, scratch := []Client{}, newHistogram()
	for _, host := range slices.SortedFunc(maps.Keys(t.rows), netip.Addr.Compare) {
		rows = append(rows, Client{host.String(), t.rows[host].numbers(scratch)})
	}
	if t.other != nil {
		rows = append(rows, Client{othersName, t.other.numbers(scratch)})
	}
	return rows
}
