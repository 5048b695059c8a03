package trace

import "time"

const maxPeriods = 200

// A timeline sums up calls by when they were sent. Its periods double in length as the capture goes on.
type timeline struct {
	origin  int64
	length  time.Duration // of a period
	periods []period
}

type period struct {
	retries, answered int
	total, slowest    time.Duration
}

// at returns the period of a time. Times before the first call fall in the first.
func (t *timeline) at(at int64) *period {
	if t.length == 0 {
		t.origin = at
		t.length = time.Millisecond
	}
	since := max(0, time.Duration(at-t.origin))
	for since/t.length >= maxPeriods {
		t.halve()
	}
	i := int(since / t.length)
	for len(t.periods) <= i {
		t.periods = append(t.periods, period{})
	}
	return &t.periods[i]
}

func (t *timeline) halve() {
	joined := make([]period, (len(t.periods)+1)/2, maxPeriods)
	for i, p := range t.periods {
		into := &joined[i/2]
		into.retries += p.retries
		into.answered += p.answered
		into.total += p.total
		into.slowest = max(into.slowest, p.slowest)
	}
	t.periods = joined
	t.length *= 2
}

func (p *period) addLatency(latency time.Duration) {
	p.answered++
	p.total += latency
	p.slowest = max(p.slowest, latency)
}
