package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/hapax-rpc/hapax/oncrpc"
)

// Observe counts a call. Every label comes from a fixed set, so no peer can
// make the series grow.
func (m *Metrics) Observe(e *oncrpc.Exchange) {
	procedure := procedureOf(e.Proc).name
	m.calls.WithLabelValues(procedure, statusOf(e), outcomeOf(e)).Inc()
	if e.Reply != nil {
		m.latency.WithLabelValues(procedure).Observe(e.Answered.Sub(e.Received).Seconds())
	}
}

// Closed does nothing: the server itself counts connections.
func (*Metrics) Closed(oncrpc.Peer) {}

func newCalls() *prometheus.CounterVec {
	return prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "hapax_calls_total",
		Help: "Calls, copies included, by procedure, the reply's status and what the server did.",
	}, []string{"procedure", "status", "outcome"})
}

func newLatency() *prometheus.HistogramVec {
	return prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name:    "hapax_call_duration_seconds",
		Help:    "Time from reading a call to having its reply.",
		Buckets: []float64{1e-6, 5e-6, 25e-6, 100e-6, 250e-6, 1e-3, 2.5e-3, 10e-3, 25e-3, 0.1, 0.25, 1, 5},
	}, []string{"procedure"})
}
