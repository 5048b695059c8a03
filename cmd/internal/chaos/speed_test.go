//go:build unix

package chaos

import (
	"fmt"
	"slices"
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
