// Package metrics gives a server's calls and load to Prometheus.
//
//	hapax_calls_total{procedure,status,outcome}  calls, copies included
//	hapax_call_duration_seconds{procedure}       from reading a call to having its reply
//	hapax_connections                            open connections
//	hapax_calls_waiting                          calls that are detached
//	hapax_buffered_bytes                         unfinished records and unsent replies
package metrics

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/oncrpc/internal/label"
)

// maxScrapes bounds the scrapes in progress. More get status 503.
const maxScrapes = 4

// Metrics is an [oncrpc.Observer] that counts calls. It is also a
// [prometheus.Collector], for a program that has a registry. A program that has
// none serves [Metrics.Handler].
type Metrics struct {
	// Status, unless it is nil, names the program's own status in the results of a
	// successful call. "" stands for SUCCESS. Each name makes new series, so the
	// names must be few. Set it before the server starts.
	Status func(*oncrpc.Exchange) string

	names   map[oncrpc.Proc]string
	calls   *prometheus.CounterVec
	latency *prometheus.HistogramVec
	all     []prometheus.Collector
}

// New returns the metrics of server. To have them count calls, pass them to
// [oncrpc.Server.AddObserver].
//
// The generator writes a table of names for each program. Every procedure that is
// in none of them counts as "other", so no client can make the series grow.
func New(server *oncrpc.Server, names ...map[oncrpc.Proc]string) *Metrics {
	m := &Metrics{names: label.Merge(names)}
	m.calls = prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "hapax_calls_total",
		Help: "Calls, copies included, by procedure, the reply's status and what the server did.",
	}, []string{"procedure", "status", "outcome"})
	m.latency = prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name:    "hapax_call_duration_seconds",
		Help:    "Time from reading a call to having its reply.",
		Buckets: []float64{1e-6, 5e-6, 25e-6, 100e-6, 250e-6, 1e-3, 2.5e-3, 10e-3, 25e-3, 0.1, 0.25, 1, 5},
	}, []string{"procedure"})
	m.all = []prometheus.Collector{
		m.calls,
		m.latency,
		gauge("hapax_connections", "Open connections.", func() int { return server.Stats().Conns }),
		gauge("hapax_calls_waiting", "Calls whose handlers run or wait on goroutines of their own.", func() int { return server.Stats().Calls }),
		gauge("hapax_buffered_bytes", "Bytes of unfinished calls and unsent replies.", func() int { return server.Stats().Buffered }),
	}
	return m
}

func gauge(name, help string, value func() int) prometheus.Collector {
	return prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 { return float64(value()) })
}

// Observe counts a call.
func (m *Metrics) Observe(e *oncrpc.Exchange) {
	procedure, known := m.names[e.Proc]
	if !known {
		procedure = "other"
	}
	m.calls.WithLabelValues(procedure, label.Status(e, m.Status), label.Outcome(e)).Inc()
	if e.Reply != nil {
		m.latency.WithLabelValues(procedure).Observe(e.Answered.Sub(e.Received).Seconds())
	}
}

// Closed does nothing: the server itself counts connections.
func (*Metrics) Closed(oncrpc.Peer) {}

// Describe implements [prometheus.Collector].
func (m *Metrics) Describe(out chan<- *prometheus.Desc) {
	for _, c := range m.all {
		c.Describe(out)
	}
}

// Collect implements [prometheus.Collector].
func (m *Metrics) Collect(out chan<- prometheus.Metric) {
	for _, c := range m.all {
		c.Collect(out)
	}
}

// Handler returns the page that Prometheus scrapes. It has these metrics, those of
// Go and of the process, and any more that are given. It panics if two have one name.
func (m *Metrics) Handler(more ...prometheus.Collector) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(m, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	registry.MustRegister(more...)
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapes})
}
