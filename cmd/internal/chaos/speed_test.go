//go:build unix

package chaos

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hapax-rpc/hapax/cmd/internal/history"
	"github.com/hapax-rpc/hapax/cmd/internal/load"
	"github.com/hapax-rpc/hapax/cmd/internal/process"
	"github.com/hapax-rpc/hapax/internal/testenv"
)

// BenchmarkThreeBesideOne gives the rate of one durable server, and as shares of it
// those of a cluster's leader and of a follower. They take turns of a second.
func BenchmarkThreeBesideOne(b *testing.B) {
	r := newRig(b, false)
	single, err := process.Serve(r.soon(), testenv.Hapax(b), "--data", b.TempDir())
	r.check(err)
	defer single.Kill()
	for _, kind := range []history.Kind{history.Put, history.Get} {
		for _, inFlight := range []int{1, 64, 256} {
			b.Run(fmt.Sprintf("%s/calls=%d", kind, inFlight), func(b *testing.B) {
				var rates [3]float64
				for b.Loop() {
					leader := r.leader()
					for i, address := range []string{single.Address, leader.address, r.others(leader)[0].address} {
						connections := min(inFlight, 4)
						result, err := load.Run(b.Context(), load.Config{
							Addresses: []string{address}, Mix: load.Mix{kind: 1}, ValueSize: 64,
							Connections: connections, Depth: inFlight / connections, Duration: time.Second,
						})
						if err != nil || result.Failed+result.Unknown > 0 {
							b.Fatal(result, err)
						}
						rates[i] += result.Rate
					}
				}
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(rates[0]/float64(b.N), "single-calls/s")
				b.ReportMetric(rates[1]/rates[0], "leader/single")
				b.ReportMetric(rates[2]/rates[0], "follower/single")
			})
		}
	}
}

// BenchmarkOverload gives the writes a second that are acknowledged as callers are
// added, each as a share of the best so far, and the most memory that a node has held.
func BenchmarkOverload(b *testing.B) {
	for _, series := range []struct {
		valueSize, keys int
		callers         []int
	}{{1 << 20, 32, []int{4, 16, 128}}, {64, 1000, []int{256, 2048, 16384}}} {
		b.Run(fmt.Sprint("bytes=", series.valueSize), func(b *testing.B) {
			r := newRig(b, false)
			var best float64
			for _, callers := range series.callers {
				b.Run(fmt.Sprint("callers=", callers), func(b *testing.B) {
					depth := 1
					if series.valueSize == 64 {
						depth = 64
					}
					var rate float64
					for b.Loop() {
						result, err := load.Run(b.Context(), load.Config{
							Addresses: addresses(r.nodes), Prefix: "k", Keys: series.keys, ValueSize: series.valueSize,
							Connections: callers / depth, Depth: depth, Duration: 6 * time.Second,
						})
						r.check(err)
						rate += float64(result.Statuses["KV_OK"]) / result.Seconds
					}
					rate /= float64(b.N)
					best = max(best, rate)
					b.ReportMetric(0, "ns/op")
					b.ReportMetric(rate, "writes/s")
					b.ReportMetric(rate/best, "of-best")
					b.ReportMetric(r.peakMiB(), "peak-MiB")
				})
			}
		})
	}
}

// peakMiB is 0 where there is no /proc.
func (r *rig) peakMiB() (peak float64) {
	for _, n := range r.nodes {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", n.server.Process.Pid))
		_, figure, _ := strings.Cut(string(status), "VmHWM:")
		var kiB float64
		fmt.Sscan(figure, &kiB)
		peak = max(peak, kiB/1024)
	}
	return peak
}

// BenchmarkFailover times a write from the kill -9 of the leader that its client was using.
func BenchmarkFailover(b *testing.B) {
	r := newRig(b, false)
	var waits []time.Duration
	for b.Loop() {
		leader := r.leader()
		client := r.client(append([]*node{leader}, r.others(leader)...)...)
		_, err := client.Put(r.soon(), "k", nil)
		r.check(err)
		killed := time.Now()
		leader.server.Kill()
		_, err = client.Put(r.soon(), "k", nil)
		r.check(err)
		waits = append(waits, time.Since(killed))
		client.Close()
		r.start(leader)
		r.awaitService(leader)
	}
	slices.Sort(waits)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(waits[len(waits)/2].Seconds(), "median-s")
	b.ReportMetric(waits[len(waits)-1].Seconds(), "worst-s")
}
