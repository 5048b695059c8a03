package drc_test

import (
	"context"
	"fmt"
	"runtime"
	"sync/atomic"
	"testing"

	"github.com/hapax-rpc/hapax/drc"
	"github.com/hapax-rpc/hapax/internal/testenv"
	"github.com/hapax-rpc/hapax/oncrpc"
)

// A load makes new calls like the KV program's PUT, from its clients in turn.
type load struct {
	handler oncrpc.Handler
	order   order
	calls   []*oncrpc.Call
	turn    int
	n       uint32
}

func newLoad(cache *drc.Cache, o order, firstPort, clients, replySize int) *load {
	l := &load{order: o}
	l.handler = cache.Wrap(oncrpc.HandlerFunc(func(_ context.Context, call *oncrpc.Call) error {
		call.Reply.FixedOpaque(zeros[:replySize])
		return nil
	}))
	for i := range clients {
		call := newCall(uint16(firstPort+i), 0)
		call.Cred = oncrpc.Cred{}
		call.Reply.Reset(make([]byte, 0, 256)) // on lines of the CPU's cache of its own
		l.calls = append(l.calls, call)
	}
	return l
}

func (l *load) run(calls int) {
	for range calls {
		call := l.calls[l.turn]
		call.XID = l.order.xid(l.n)
		call.Args.Reset(zeros[:88])
		call.Reply.Reset(call.Reply.Bytes()[:0])
		l.handler.ServeRPC(context.Background(), call)
		l.turn++
		if l.turn == len(l.calls) {
			l.turn = 0
			l.n++
		}
	}
}

func heapInUse() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // empties the pools
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestTheDefaultHoldsTwoMillionShortReplies(t *testing.T) {
	testenv.CountsAllocations(t)
	before := heapInUse()
	cache := drc.New(drc.Config{})
	if empty := heapInUse() - before; empty > 100<<10 {
		t.Errorf("an empty cache takes %d bytes", empty)
	}
	for i, o := range counting {
		newLoad(cache, o, 10*i, 4, 16).run(450_000)
	}
	taken := heapInUse() - before
	if got := cache.Stats(); got.Entries < 2_000_000 || got.Bytes > drc.DefaultMaxBytes || taken > drc.DefaultMaxBytes*101/100 {
		t.Errorf("%+v in %d bytes of heap", got, taken)
	}
}

func TestMaxBytesBoundsTheHeap(t *testing.T) {
	testenv.CountsAllocations(t)
	const limit = 4 << 20
	for name, c := range map[string]struct {
		order              order
		clients, replySize int
	}{
		"many clients": {counting[0], 60_000, 16},
		"long replies": {counting[0], 100, 100},
		"random XIDs":  {order{xid: scramble}, 3, 16},
	} {
		cache := drc.New(drc.Config{MaxBytes: limit})
		l := newLoad(cache, c.order, 0, c.clients, c.replySize)
		before := heapInUse()
		l.run(150_000)
		if taken := heapInUse() - before; taken > limit*21/20 || taken < limit*8/10 {
			t.Errorf("%s: %+v in %d bytes of heap", name, cache.Stats(), taken)
		}
		runtime.KeepAlive(l)
	}
}

func TestAClientThatGoesBackToCountingLosesItsIndex(t *testing.T) {
	cache := drc.New(drc.Config{MaxBytes: 256 << 10})
	newLoad(cache, order{xid: scramble}, 0, 1, 16).run(20_000)
	indexed := cache.Stats().Entries
	newLoad(cache, counting[0], 0, 1, 16).run(20_000)
	if plain := cache.Stats().Entries; indexed > 6500 || plain < 7800 {
		t.Errorf("%d entries with random XIDs, and then %d", indexed, plain)
	}
}

func TestReplaysDoNotFillTheCache(t *testing.T) {
	s := newSubject(drc.Config{MaxBytes: 20_000})
	s.padding = 100
	s.ran(newCall(1, 7))
	for range 10_000 {
		s.ran(newCall(1, 8))
	}
	if s.ran(newCall(1, 7)) {
		t.Errorf("%+v", s.Stats())
	}
}

func TestAFullCacheAllocatesNothing(t *testing.T) {
	testenv.CountsAllocations(t)
	for _, o := range append(counting[:5:5], order{"random", scramble}) {
		for _, replySize := range []int{16, 500} {
			l := newLoad(drc.New(drc.Config{MaxBytes: 1 << 20}), o, 0, 7, replySize)
			l.run(50_000)
			if n := testing.AllocsPerRun(20, func() { l.run(1000) }); n > 0 {
				t.Errorf("%s: %v allocations in 1,000 replies of %d bytes", o.name, n, replySize)
			}
		}
	}
}

// BenchmarkMiss is for comparing its own cases: ten times the bytes or the clients
// should cost less than twice the time.
func BenchmarkMiss(b *testing.B) {
	run := func(o order, mebibytes, clients int) {
		b.Run(fmt.Sprintf("xids=%s/MiB=%d/clients=%d", o.name, mebibytes, clients), func(b *testing.B) {
			l := newLoad(drc.New(drc.Config{MaxBytes: mebibytes << 20}), o, 0, clients, 16)
			l.run(mebibytes << 20 / 30)
			b.ReportAllocs()
			for b.Loop() {
				l.run(1)
			}
		})
	}
	for _, o := range orders[:6] {
		run(o, 64, 4)
	}
	run(counting[0], 6, 4)
	run(counting[0], 64, 64)
	run(counting[0], 64, 640)
}

// BenchmarkCores is for running with -cpu 1,2. Each core has clients of its own. The
// case with a cache for each core shows the most that the machine can give.
func BenchmarkCores(b *testing.B) {
	for _, shared := range []bool{true, false} {
		b.Run(fmt.Sprintf("shared=%v", shared), func(b *testing.B) {
			cache := drc.New(drc.Config{})
			loads := make([]*load, runtime.GOMAXPROCS(0))
			for i := range loads {
				if !shared {
					cache = drc.New(drc.Config{MaxBytes: drc.DefaultMaxBytes / len(loads)})
				}
				loads[i] = newLoad(cache, counting[0], 4*i, 4, 16)
				loads[i].run(2_200_000 / len(loads))
			}
			var started atomic.Int32
			b.ResetTimer()
			b.RunParallel(func(pb *testing.PB) {
				l := *loads[started.Add(1)-1]
				for pb.Next() {
					l.run(1)
				}
			})
		})
	}
}
