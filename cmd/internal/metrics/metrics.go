// Package metrics serves a KV server's figures to Prometheus, and its health.
package metrics

import (
	"fmt"
	"net/http"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/hapax-rpc/hapax/kvprog/kvserver"
)

// maxScrapes bounds the scrapes in progress. More get status 503.
const maxScrapes = 4

// Metrics is an [oncrpc.Observer], and the handler of /metrics and /healthz.
type Metrics struct {
	http.ServeMux
	calls   *prometheus.CounterVec
	latency *prometheus.HistogramVec
}

// New calls counters at each scrape, and health at each check.
func New(counters func() []kvserver.Counter, health func() error) *Metrics {
	m := &Metrics{calls: newCalls(), latency: newLatency()}
	registry := prometheus.NewRegistry()
	registry.MustRegister(
		m.calls,
		m.latency,
		prometheus.CollectorFunc(func(out chan<- prometheus.Metric) {
			for _, counter := range counters() {
				out <- metricOf(counter)
			}
		}),
		collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
	)
	m.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapes}))
	m.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		if err := health(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	return m
}

// metricOf follows Prometheus's conventions: seconds, and _total on a counter.
func metricOf(c kvserver.Counter) prometheus.Metric {
	name, help, value, kind := "hapax_"+c.Name, c.Help, float64(c.Value), prometheus.GaugeValue
	if stem, ok := strings.CutSuffix(name, "_ms"); ok {
		name, help, value = stem+"_seconds", strings.ReplaceAll(help, "milliseconds", "seconds"), value/1e3
	}
	if !c.Gauge {
		name, kind = name+"_total", prometheus.CounterValue
	}
	return prometheus.MustNewConstMetric(prometheus.NewDesc(name, help, nil, nil), kind, value)
}
