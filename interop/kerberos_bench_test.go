//go:build linux

package interop

import (
	"fmt"
	"net"
	"testing"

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
				compareRates(b,
					"go", func() float64 { return goKerberosRate(b, server.address, security, inFlight) },
					"libtirpc", func() float64 {
						return timedRate(b, inFlight, kerberosCallsPerRound, cClient, "tcp", cPort, security.String())
					})
			})
		}
	}
}

func goKerberosRate(b *testing.B, address string, security gss.Security, inFlight int) float64 {
	rpc := dial(b, kerberized(b, "kv@kv.test", security), "tcp", address)
	defer rpc.Close()
	kv := kvprog.NewKVV1Client(rpc)
	testenv.Check(b, kv.KVNull(b.Context())) // as in C, the context is created before the clock starts
	return putRate(b, kv, inFlight, kerberosCallsPerRound)
}
