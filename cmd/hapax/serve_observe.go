package main

import (
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/spf13/cobra"

	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/kvprog/kvserver"
	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/oncrpc/calllog"
	"github.com/hapax-rpc/hapax/oncrpc/metrics"
	"github.com/hapax-rpc/hapax/xdr"
)

// maxMetricsConns keeps the metrics port from using up the server's descriptors.
const maxMetricsConns = 64

// observe starts what watches the server. With nothing to start, the server has
// no observer, and does not even read the clock for a call.
func (s *serve) observe(cmd *cobra.Command, store *kvserver.Server) error {
	if s.metrics != "" {
		m := metrics.New(&s.rpc, kvprog.KVProgProcedures)
		m.Status = kvStatusOf
		pages := http.NewServeMux()
		pages.Handle("GET /metrics", m.Handler(append(s.collectors(store), counterCollector(store))...))
		pages.Handle("GET /healthz", healthPage(func() error { return health(store) }))
		if err := s.serveMetrics(pages); err != nil {
			return err
		}
		s.rpc.AddObserver(m)
	}
	if s.logCalls {
		calls := calllog.New(s.log, kvprog.KVProgProcedures)
		calls.Status = kvStatusOf
		s.atExit(calls.Close)
		s.rpc.AddObserver(calls)
	}
	capture, err := s.capture.open(cmd, s.log)
	if err != nil {
		return err
	}
	if capture != nil {
		s.atExit(capture.Close)
		s.rpc.AddObserver(capture)
	}
	return nil
}

// kvStatusOf names the kv_status that a reply's results begin with, if they do.
func kvStatusOf(e *oncrpc.Exchange) string {
	stats := oncrpc.Proc{Program: kvprog.KV_PROG, Version: kvprog.KV_V1, Procedure: kvprog.KV_STATS}
	var status kvprog.KVStatus
	if e.Proc.Program != kvprog.KV_PROG || e.Proc == stats || xdr.Unmarshal(e.Results, &status) != nil {
		return ""
	}
	return status.String()
}

func counterCollector(store *kvserver.Server) prometheus.Collector {
	return prometheus.CollectorFunc(func(out chan<- prometheus.Metric) {
		for _, counter := range store.Counters() {
			out <- metricOf(counter)
		}
	})
}

// metricOf follows Prometheus's conventions: seconds, and _total on a counter.
func metricOf(c kvserver.Counter) prometheus.Metric {
	name, help, value := "hapax_"+c.Name, c.Help, float64(c.Value)
	if stem, ok := strings.CutSuffix(name, "_ms"); ok {
		name = stem + "_seconds"
		help = strings.ReplaceAll(help, "milliseconds", "seconds")
		value /= 1e3
	}
	kind := prometheus.GaugeValue
	if !c.Gauge {
		name += "_total"
		kind = prometheus.CounterValue
	}
	return prometheus.MustNewConstMetric(prometheus.NewDesc(name, help, nil, nil), kind, value)
}

func healthPage(check func() error) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		if err := check(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	}
}

func (s *serve) serveMetrics(handler http.Handler) error {
	listener, err := net.Listen("tcp", s.metrics)
	if err != nil {
		return listenError("--metrics", s.metrics, err)
	}
	var conns atomic.Int64
	web := &http.Server{
		ConnState: func(conn net.Conn, state http.ConnState) {
			if state == http.StateNew && conns.Add(1) > maxMetricsConns {
				conn.Close()
			} else if state == http.StateClosed {
				conns.Add(-1)
			}
		},
		Handler:        handler,
		ReadTimeout:    10 * time.Second,
		WriteTimeout:   10 * time.Second,
		IdleTimeout:    2 * time.Minute,
		MaxHeaderBytes: 16 << 10,
		ErrorLog:       slog.NewLogLogger(s.log.Handler(), slog.LevelWarn),
	}
	go web.Serve(listener)
	s.atExit(func() { web.Close() })
	fmt.Fprintf(s.out, "metrics at http://%s/metrics, and health at /healthz\n", listener.Addr())
	return nil
}
