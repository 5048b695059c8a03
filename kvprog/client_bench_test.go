package kvprog_test

import (
	"testing"

	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/oncrpc"
)

// BenchmarkClient shows what each scheme adds to a bare call of the generated stub.
func BenchmarkClient(b *testing.B) {
	address, stop := startServer()
	defer stop()
	value := make([]byte, 64)
	measure := func(name string, put func() error) {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				check(b, put())
			}
		})
	}

	rpc := new(oncrpc.Dialer).NewClient("tcp", address)
	defer rpc.Close()
	measure("stub", func() error {
		_, err := kvprog.NewKVV1Client(rpc).KVPut(b.Context(), kvprog.KVPair{Key: "k", Value: value})
		return err
	})
	for _, scheme := range schemes {
		client, err := (&kvprog.Dialer{Scheme: scheme}).NewClient("tcp", address)
		check(b, err)
		defer client.Close()
		measure(string(scheme), func() error {
			_, err := client.Put(b.Context(), "k", value)
			return err
		})
	}
}
