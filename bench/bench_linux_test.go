package main

import (
	"bytes"
	"context"
	"encoding/json"
	"net"
	"reflect"
	"runtime"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/hapax-rpc/hapax/internal/testenv"
	"github.com/hapax-rpc/hapax/oncrpc"
)

func needPeers(t *testing.T) {
	for _, tool := range []string{"cc", "rpcgen", "pkg-config", "redis-server", "taskset"} {
		testenv.Tool(t, tool)
	}
	if _, err := output(t.Context(), "", "pkg-config", "--exists", "libtirpc", "libntirpc"); err != nil {
		testenv.Missing(t, "libtirpc or libntirpc is not installed: %v", err)
	}
}

func TestTheCHasNoWarningsAndTheLoadChecksReplies(t *testing.T) {
	needPeers(t)
	programs, err := buildPeers(t.Context(), t.TempDir(), testenv.Root(t), "-Wall", "-Wextra", "-Werror")
	if err != nil {
		t.Fatal(err)
	}

	// This server says KV_OK to everything, and its values are all zeros.
	var server oncrpc.Server
	var size atomic.Int64
	server.Handle(0x20004B56, 1, oncrpc.HandlerFunc(func(_ context.Context, call *oncrpc.Call) error {
		value := []byte{}
		if call.Proc.Procedure == 1 {
			value = make([]byte, size.Load())
		} else {
			size.Store(int64(len(call.Args.Rest()) - 24))
		}
		call.Reply.Uint32(0)
		call.Reply.Uint64(1)
		call.Reply.Uint32(uint32(len(value)))
		call.Reply.FixedOpaque(value)
		return nil
	}))
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	go server.Serve(l)
	defer server.Close()

	load := []string{programs["rpcload"], "--port", strconv.Itoa(l.Addr().(*net.TCPAddr).Port), "--transport", "tcp", "--op", "get"}
	for _, argv := range [][]string{load, append(load, "--large")} {
		if _, err := output(t.Context(), "", argv...); err == nil || !strings.Contains(err.Error(), "wrong value") {
			t.Errorf("%v: %v", argv, err)
		}
	}
}

func TestLongEveryWorkloadRunsAgainstEveryPeer(t *testing.T) {
	testenv.Long(t)
	needPeers(t)
	if runtime.NumCPU() < 2 {
		testenv.Missing(t, "two cores are needed")
	}
	hapax := testenv.Hapax(t)
	o, err := parseFlags([]string{"--hapax", hapax, "--before", hapax, "--json", "--rounds=1", "--turns=2", "--seconds=0.01", "--warmup=0.01"})
	if err != nil {
		t.Fatal(err)
	}
	var out bytes.Buffer
	if err := run(t.Context(), o, &out); err != nil {
		t.Fatal(err)
	}

	var got struct{ Workloads map[string]result }
	if err := json.Unmarshal(out.Bytes(), &got); err != nil {
		t.Fatal(err)
	}
	for _, w := range workloads {
		r := got.Workloads[w.name]
		for _, rival := range append([]string{"before"}, w.rivals...) {
			if s := r.Servers[rival]; r.Ratios[rival] <= 0 || s.CallsPerSecond <= 0 || s.PeakRSS <= 0 {
				t.Errorf("%s against %s: %+v", w.name, rival, r)
			}
		}
	}
}

func TestARatioIsThatOfTheMedianRound(t *testing.T) {
	turns := func(rates ...float64) (all []figures) {
		for _, rate := range rates {
			all = append(all, figures{CallsPerSecond: rate, P50: rate, PeakRSS: rate, Retransmits: 1, Busy: 0.95})
		}
		return all
	}
	got := resultOf([]round{
		{"hapax": turns(80, 100), "redis": turns(10, 10)},
		{"hapax": turns(10, 10), "redis": turns(10, 30)},
		{"hapax": turns(30, 10), "redis": turns(10, 10)},
	})
	want := figures{CallsPerSecond: 40, P50: 20, PeakRSS: 100, Retransmits: 6, Busy: 0.95, GeneratorBound: true}
	if got.Servers["hapax"] != want || !reflect.DeepEqual(got.Rounds, map[string][]float64{"redis": {0.5, 2, 9}}) || got.Ratios["redis"] != 2 {
		t.Errorf("%+v", got)
	}
}

func TestBadFlagsAreNamed(t *testing.T) {
	for args, want := range map[string]string{
		"--only tcp-1,tpc-deep":        `"tpc-deep"`,
		"--xids down":                  "--xids",
		"--turns 0":                    "--turns",
		"tcp-1":                        "--only",
		"--before a --before-commit b": "not both",
	} {
		if _, err := parseFlags(strings.Fields(args)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", args, err)
		}
	}
}
