//go:build linux

package interop

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hapax-rpc/hapax/internal/testenv"
	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/oncrpc"
)

const callsPerRound = 50_000

// BenchmarkClient compares the Go client with libtirpc's, on PUTs of 64 bytes to
// one server process. Each iteration is a round of each, and the figures are medians:
//
//	go test ./interop -run '^$' -bench Client -benchtime 11x
//
// The Go client carries all its calls on one socket. A libtirpc handle carries
// one call at a time, so the C client has a thread and a socket for each.
func BenchmarkClient(b *testing.B) {
	load, server := buildC(b, "load"), serve(b, "off")
	for _, transport := range []string{"udp", "tcp"} {
		for _, inFlight := range []int{1, 64} {
			b.Run(fmt.Sprint(transport, "-", inFlight), func(b *testing.B) {
				compareRates(b,
					"go", func() float64 { return goRate(b, transport, server.address, inFlight) },
					"libtirpc", func() float64 { return cRate(b, load, transport, server.port, inFlight) })
			})
		}
	}
}

// compareRates runs a round of each contestant in every iteration, and reports the medians.
func compareRates(b *testing.B, name string, rate func() float64, peerName string, peerRate func() float64) {
	var ours, theirs, ratios []float64
	rounds := []func(){
		func() { ours = append(ours, rate()) },
		func() { theirs = append(theirs, peerRate()) },
	}
	for i := 0; b.Loop(); i++ {
		rounds[i%2]() // taking turns to go first
		rounds[1-i%2]()
		ratios = append(ratios, ours[i]/theirs[i])
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(ours), name+"-calls/s")
	b.ReportMetric(median(theirs), peerName+"-calls/s")
	b.ReportMetric(median(ratios), "x-"+peerName)
}

func goRate(b *testing.B, transport, address string, inFlight int) float64 {
	rpc := dial(b, oncrpc.Dialer{}, transport, address)
	defer rpc.Close()
	return putRate(b, kvprog.NewKVV1Client(rpc), inFlight, callsPerRound)
}

func putRate(b *testing.B, kv *kvprog.KVV1Client, inFlight int, calls int64) float64 {
	ctx, pair := b.Context(), kvprog.KVPair{Key: "key", Value: make([]byte, 64)}
	var begun atomic.Int64
	var callers sync.WaitGroup
	began := time.Now()
	for range inFlight {
		callers.Go(func() {
			for begun.Add(1) <= calls {
				if result, err := kv.KVPut(ctx, pair); err != nil || result.Status != kvprog.KV_OK {
					b.Errorf("put: %v, %v", result.Status, err)
					return
				}
			}
		})
	}
	callers.Wait()
	return float64(calls) / time.Since(began).Seconds()
}

func cRate(b *testing.B, load, transport, port string, inFlight int) float64 {
	return timedRate(b, inFlight, callsPerRound, load, transport, port)
}

// timedRate runs a C client that prints how many nanoseconds its calls took.
func timedRate(b *testing.B, inFlight, calls int, client string, args ...string) float64 {
	printed := run(b, client, append(args, strconv.Itoa(inFlight), strconv.Itoa(calls))...)
	nanoseconds, err := strconv.ParseInt(strings.TrimSpace(printed), 10, 64)
	testenv.Check(b, err)
	return float64(calls) / time.Duration(nanoseconds).Seconds()
}

func median(values []float64) float64 {
	slices.Sort(values)
	return values[len(values)/2]
}
