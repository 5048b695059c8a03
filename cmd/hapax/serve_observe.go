package main

import (
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"

	"github.com/hapax-rpc/hapax/cmd/internal/metrics"
	"github.com/hapax-rpc/hapax/kvprog/kvserver"
	"github.com/hapax-rpc/hapax/oncrpc"
)

// maxMetricsConns keeps the metrics port from using up the server's descriptors.
const maxMetricsConns = 64

// observe starts what watches the server. With nothing to start, the server has
// no Observer, and does not even read the clock for a call.
func (s *serve) observe(cmd *cobra.Command, store *kvserver.Server) error {
	var all observers
	if s.metrics != "" {
		m := metrics.New(func() []kvserver.Counter { return append(store.Counters(), s.transportCounters()...) }, func() error { return health(store) })
		if err := s.serveMetrics(m); err != nil {
			return err
		}
		all = append(all, m)
	}
	if s.logCalls {
		calls := metrics.NewCallLog(s.log)
		s.atExit(calls.Close)
		all = append(all, calls)
	}
	capture, err := s.capture.open(cmd, s.log)
	if err != nil {
		return err
	} else if capture != nil {
		s.atExit(capture.Close)
		all = append(all, capture)
	}
	if len(all) > 0 {
		s.rpc.Observer = all
	}
	return nil
}

func (s *serve) transportCounters() []kvserver.Counter {
	stats := s.rpc.Stats()
	return []kvserver.Counter{
		{Name: "connections", Help: "Open connections.", Value: uint64(stats.Conns), Gauge: true},
		{Name: "calls_waiting", Help: "Calls that wait for the disk, the cluster or an earlier copy.", Value: uint64(stats.Calls), Gauge: true},
		{Name: "buffered_bytes", Help: "Bytes of unfinished calls and unsent replies.", Value: uint64(stats.Buffered), Gauge: true},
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

type observers []oncrpc.Observer

func (all observers) Observe(e *oncrpc.Exchange) {
	for _, o := range all {
		o.Observe(e)
	}
}

func (all observers) Closed(peer oncrpc.Peer) {
	for _, o := range all {
		o.Closed(peer)
	}
}
