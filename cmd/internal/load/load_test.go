package load

import (
	"context"
	"math/rand/v2"
	"net"
	"reflect"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hapax-rpc/hapax/cmd/internal/history"
	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/kvprog/kvserver"
	"github.com/hapax-rpc/hapax/oncrpc"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// serve runs a real store, and calls before ahead of each version 1 PUT.
func serve(t *testing.T, before func() error) Config {
	store, err := kvserver.Open(kvserver.Config{})
	check(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	server := new(oncrpc.Server)
	server.Handle(kvprog.KV_PROG, kvprog.KV_V1, oncrpc.HandlerFunc(func(ctx context.Context, call *oncrpc.Call) error {
		if call.Proc.Procedure == kvprog.KV_PUT {
			if err := before(); err != nil {
				return err
			}
		}
		return store.ServeRPC(ctx, call)
	}))
	go server.Serve(listener)
	t.Cleanup(func() { server.Close(); store.Close() })
	return Config{Addresses: []string{listener.Addr().String()}, Dialer: kvprog.Dialer{Scheme: kvprog.SchemeDRC}}
}

func TestStallCountsAgainstEveryCallThatWasDue(t *testing.T) {
	var calls atomic.Int64
	config := serve(t, func() error {
		if calls.Add(1) == 1 {
			time.Sleep(200 * time.Millisecond)
		}
		return nil
	})
	config.Rate, config.Calls = 1000, 100
	result, err := Run(t.Context(), config)
	check(t, err)
	if result.Calls != 100 || result.Latency.P50 < 100e3 {
		t.Errorf("all were due in the first half of the stall, yet:\n%v", result)
	}
}

func TestStallThatOutlastsTheRunCounts(t *testing.T) {
	config := serve(t, func() error { time.Sleep(250 * time.Millisecond); return nil })
	config.Rate, config.Duration = 1000, 200*time.Millisecond
	result, err := Run(t.Context(), config)
	check(t, err)
	if result.Calls+result.Missed != 200 || result.Missed < 198 || result.Latency.P50 < 95e3 || result.Latency.P50 > 110e3 {
		t.Errorf("200 calls were due, evenly over the stall, yet:\n%v", result)
	}
}

func TestRateHoldsCallsBack(t *testing.T) {
	config := serve(t, func() error { return nil })
	config.Rate, config.Duration, config.Depth = 100, 200*time.Millisecond, 4
	result, err := Run(t.Context(), config)
	check(t, err)
	if result.Calls > 20 || result.Rate > 100 {
		t.Errorf("100 calls a second for 200 ms gave:\n%v", result)
	}
}

func TestErrorsAreCountedApart(t *testing.T) {
	var calls atomic.Int64
	config := serve(t, func() error { return []error{nil, oncrpc.ErrSystem, oncrpc.ErrAuthTooWeak}[calls.Add(1)%3] })
	config.Calls, config.Dialer.RPC.Retransmit = 9, time.Hour
	result, err := Run(t.Context(), config)
	check(t, err)
	if result.Calls != 3 || result.Unknown != 3 || result.Failed != 3 {
		t.Errorf("want three of each:\n%v", result)
	}
}

func TestHistogram(t *testing.T) {
	tally := newTally()
	for _, microseconds := range []time.Duration{12, 19, 21, 150} {
		tally.add(microseconds*time.Microsecond, nil)
	}
	if got, want := tally.result(time.Second, nil).Histogram, []Bucket{{20, 2}, {50, 1}, {100, 0}, {200, 1}}; !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestMix(t *testing.T) {
	mix, err := ParseMix("GET = 3, id,put=0")
	check(t, err)
	drawn, pick := Mix{}, mix.picker(rand.New(rand.NewPCG(1, 2)))
	for range 4000 {
		drawn[pick()]++
	}
	if len(drawn) != 2 || drawn[history.ID] < 900 || drawn[history.ID] > 1100 {
		t.Errorf("%v drew %v", mix, drawn)
	}
	for _, text := range []string{"", "get=0", "get=-1", "get=", "scan", "get,,put"} {
		if mix, err := ParseMix(text); err == nil {
			t.Errorf("ParseMix(%q) = %v", text, mix)
		}
	}
}

func FuzzParseMix(f *testing.F) {
	f.Add("get=9, PUT,get=65535")
	f.Fuzz(func(t *testing.T, text string) {
		if mix, err := ParseMix(text); err == nil {
			if kind := mix.picker(rand.New(rand.NewPCG(1, 2)))(); mix[kind] == 0 {
				t.Errorf("%v drew %s", mix, kind)
			}
		}
	})
}
