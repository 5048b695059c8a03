package kvserver

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/hapax-rpc/hapax/drc"
	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/xdr"
)

// A workload is the arguments of a PUT to each of some keys, which also do for a GET.
type workload struct {
	args []byte
	size int
}

func fill(tb testing.TB, s *Server, keys, valueSize int) (w workload) {
	for i := range keys {
		w.args = must(xdr.Append(w.args, new(pair(fmt.Sprintf("key:%012d", i), strings.Repeat("v", valueSize)))))
	}
	w.size = len(w.args) / keys
	var call oncrpc.Call
	for _, i := range rand.Perm(keys) { // so that going through args in order jumps about in the store
		w.call(tb, s, &call, kvprog.KV_PUT, i)
	}
	return w
}

func (w workload) call(tb testing.TB, s *Server, call *oncrpc.Call, procedure uint32, key int) {
	call.Proc, call.MaxReply = oncrpc.Proc{Program: kvprog.KV_PROG, Version: kvprog.KV_V1, Procedure: procedure}, 2<<20
	call.XID++
	call.Args.Reset(w.args[key*w.size:][:w.size])
	call.Reply.Reset(call.Reply.Bytes()[:0])
	if err := s.ServeRPC(tb.Context(), call); err != nil || call.Reply.Bytes()[3] != byte(ok) {
		tb.Fatal(err, call.Reply.Bytes())
	}
}

var timed = map[string]uint32{"put": kvprog.KV_PUT, "get": kvprog.KV_GET}

func TestMemoryAllocatesNothing(t *testing.T) {
	s := must(Open(Config{}))
	defer s.Close()
	w, call := fill(t, s, 1, 64), new(oncrpc.Call)
	for name, procedure := range timed {
		// The best of many, since under the race detector a sync.Pool drops things.
		least := 1.0
		for range 50 {
			least = min(least, testing.AllocsPerRun(1, func() { w.call(t, s, call, procedure, 0) }))
		}
		if least > 0 {
			t.Errorf("%s allocates", name)
		}
	}
}

func BenchmarkMemory(b *testing.B) {
	for _, c := range []struct{ keys, value int }{{1e3, 64}, {1e4, 64}, {1e5, 64}, {1e6, 64}, {1e3, 640}, {1e3, 6400}} {
		b.Run(fmt.Sprintf("keys=%d/value=%d", c.keys, c.value), func(b *testing.B) {
			s := must(Open(Config{}))
			defer s.Close()
			w := fill(b, s, c.keys, c.value)
			for name, procedure := range timed {
				b.Run(name, func(b *testing.B) {
					b.ReportAllocs()
					b.RunParallel(func(pb *testing.PB) {
						var call oncrpc.Call
						for i := rand.IntN(c.keys); pb.Next(); i = (i + 1) % c.keys {
							w.call(b, s, &call, procedure, i)
						}
					})
				})
			}
		})
	}
}

// BenchmarkDisk has 64 callers for each core share the syncs.
func BenchmarkDisk(b *testing.B) {
	var ports atomic.Uint32
	for _, c := range []struct {
		name      string
		procedure uint32
		cache     *drc.Config
	}{
		{"get", kvprog.KV_GET, nil},
		{"put", kvprog.KV_PUT, nil},
		{"put-stored", kvprog.KV_PUT, new(drc.Config)},
	} {
		b.Run(c.name, func(b *testing.B) {
			s := must(Open(Config{Dir: b.TempDir(), StoredCache: c.cache}))
			defer s.Close()
			w := fill(b, s, 1000, 64)
			b.ReportAllocs()
			b.SetParallelism(64)
			b.ResetTimer()
			b.RunParallel(func(pb *testing.PB) {
				var call oncrpc.Call
				call.Peer.Transport = oncrpc.UDP
				call.Peer.Addr = netip.AddrPortFrom(netip.IPv6Loopback(), uint16(ports.Add(1)))
				for pb.Next() {
					w.call(b, s, &call, c.procedure, rand.IntN(1000))
				}
			})
		})
	}
}
