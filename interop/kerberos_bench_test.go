//go:build linux

package interop

import (
	"fmt"
	"net"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hapax-rpc/hapax/internal/realm"
	"github.com/hapax-rpc/hapax/internal/testenv"
	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/oncrpc/gss"
)

const kerberosCallsPerRound = 20_000

// BenchmarkKerberos compares our client and server with libtirpc's client and server, on PUTs
// of 64 bytes over TCP. Each iteration is a round of each pair, and the figures are medians:
//
//	go test ./interop -run '^$' -bench Kerberos -benchtime 11x
//
// Each server is a process of its own, and only ours caches its replies. The Go client has
// one socket and one context. The C client has a thread, a socket and a context for each call in flight.
func BenchmarkKerberos(b *testing.B) {
	r := realm.Start(b)
	cClient := buildC(b, "gss_client")
	_, cPort, _ := net.SplitHostPort(testenv.LastingAddress(b))
	testenv.Start(b, command(b, buildC(b, "gss_server"), cPort)).Await("ready")
	server := serve(b, "off", "--keytab", r.Keytab("server"))

	for _, security := range []gss.Security{gss.Krb5i, gss.Krb5p} {
		for _, inFlight := range []int{1, 64} {
			b.Run(fmt.Sprint(security, "-", inFlight), func(b *testing.B) {
				var ours, theirs, ratios []float64
				rounds := []func(){
					func() { ours = append(ours, goKerberosRate(b, server.address, security, inFlight)) },
					func() { theirs = append(theirs, cKerberosRate(b, cClient, cPort, security, inFlight)) },
				}
				for i := 0; b.Loop(); i++ {
					rounds[i%2]() // taking turns to go first
					rounds[1-i%2]()
					ratios = append(ratios, ours[i]/theirs[i])
				}
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(median(ours), "go-calls/s")
				b.ReportMetric(median(theirs), "libtirpc-calls/s")
				b.ReportMetric(median(ratios), "x-libtirpc")
			})
		}
	}
}

func goKerberosRate(b *testing.B, address string, security gss.Security, inFlight int) float64 {
	rpc := dial(b, kerberized(b, "kv@kv.test", security), "tcp", address)
	defer rpc.Close()
	ctx, kv, pair := b.Context(), kvprog.NewKVV1Client(rpc), kvprog.KVPair{Key: "key", Value: make([]byte, 64)}
	testenv.Check(b, kv.KVNull(ctx)) // as in C, the context is created before the clock starts
	var begun atomic.Int64
	var callers sync.WaitGroup
	began := time.Now()
	for range inFlight {
		callers.Go(func() {
			for begun.Add(1) <= kerberosCallsPerRound {
				if result, err := kv.KVPut(ctx, pair); err != nil || result.Status != kvprog.KV_OK {
					b.Errorf("put: %v, %v", result.Status, err)
					return
				}
			}
		})
	}
	callers.Wait()
	return kerberosCallsPerRound / time.Since(began).Seconds()
}

func cKerberosRate(b *testing.B, client, port string, security gss.Security, inFlight int) float64 {
	printed := run(b, client, "tcp", port, security.String(), strconv.Itoa(inFlight), strconv.Itoa(kerberosCallsPerRound))
	nanoseconds, err := strconv.ParseInt(strings.TrimSpace(printed), 10, 64)
	testenv.Check(b, err)
	return kerberosCallsPerRound / time.Duration(nanoseconds).Seconds()
}
