package oncrpc_test

import (
	"context"
	"crypto/sha256"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/hapax-rpc/hapax/oncrpc"
)

// BenchmarkCores shows, with -cpu 1,2, that a server and its clients use the cores
// that they have: with handlers that do nothing, and with ones that compute.
func BenchmarkCores(b *testing.B) {
	for _, network := range []string{"udp", "tcp"} {
		for _, work := range []struct {
			name  string
			bytes int
		}{{"null", 0}, {"hash", 32 << 10}} {
			b.Run(network+"/"+work.name, func(b *testing.B) {
				s := &oncrpc.Server{Quick: true}
				s.Handle(1, 1, oncrpc.HandlerFunc(func(context.Context, *oncrpc.Call) error {
					sha256.Sum256(zeros[:work.bytes])
					return nil
				}))
				r := start(b, s)
				var left atomic.Int64
				var callers sync.WaitGroup
				left.Store(int64(b.N))
				b.ReportAllocs()
				b.ResetTimer()
				for range 8 {
					c := r.client(network, oncrpc.Dialer{})
					for range 16 {
						callers.Go(func() {
							for left.Add(-1) >= 0 {
								if err := c.Call(context.Background(), oncrpc.Proc{Program: 1, Version: 1}, nil, nil); err != nil {
									b.Error(err)
									return
								}
							}
						})
					}
				}
				callers.Wait()
			})
		}
	}
}
