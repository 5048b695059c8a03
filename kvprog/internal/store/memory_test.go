package store

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/kvprog/internal/machine"
)

func TestCommandsWaitForViews(t *testing.T) {
	m := NewMemory(0)
	var all sync.WaitGroup
	for range 4 {
		all.Go(func() {
			for i := range 2000 {
				if i%4 == 0 {
					commit(m, put("k", "v"))
				}
				view := must(m.Read(t.Context()))
				_, before, _ := view.Get(nil, "k", 0)
				runtime.Gosched()
				_, after, _ := view.Get(nil, "k", 0)
				view.Release()
				if before != after {
					t.Errorf("one view showed revisions %d and %d", before.Revision, after.Revision)
					return
				}
			}
		})
	}
	all.Wait()
}

func TestPermitsAreBounded(t *testing.T) {
	m := NewMemory(0)
	for range 3 * maxPermits {
		must(m.Read(t.Context())).Release()
		m.views.Get() // as a garbage collection would
	}
	if n := len(m.permitted); n > maxPermits {
		t.Errorf("%d views are held", n)
	}
}

func TestMaxMemoryBoundsTheHeap(t *testing.T) {
	const limit = 8 << 20
	heap := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC() // the second empties the pools
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	before, m, keys := heap(), NewMemory(limit), 0
	for keys < limit/8 && commit(m, put(fmt.Sprint(keys), "v")).Status == kvprog.KV_OK {
		keys++
	}
	if used := heap() - before; used > limit*5/4 || keys < limit/200 {
		t.Errorf("%d keys take %d bytes", keys, used)
	}
	for _, c := range []*machine.Command{put("0", "w"), write(kvprog.KV_OP_DELETE, "1", ""), put("2", "longer")} {
		if got := commit(m, c); got.Status != kvprog.KV_OK {
			t.Errorf("%+v: %v", c.Write, got.Status)
		}
	}
}

func TestUnknownOpIsAnError(t *testing.T) {
	err := NewMemory(0).Commit(t.Context(), write(99, "k", "v"), new(machine.Result))
	wantError(t, err, "unknown op 99")
}

// BenchmarkMemory shows, with -cpu 1,2, how reads gain from a second core.
func BenchmarkMemory(b *testing.B) {
	m := NewMemory(0)
	commands := make([]machine.Command, 10_000)
	for i := range commands {
		commands[i] = *put(fmt.Sprintf("key:%012d", i), strings.Repeat("v", 64))
		commit(m, &commands[i])
	}
	for name, writesIn100 := range map[string]int{"get": 0, "mixed": 10, "put": 100} {
		b.Run(name, func(b *testing.B) {
			b.RunParallel(func(pb *testing.PB) {
				ctx, r := b.Context(), new(machine.Result)
				for pb.Next() {
					c := &commands[rand.IntN(len(commands))]
					if rand.IntN(100) < writesIn100 {
						check(m.Commit(ctx, c, r))
						continue
					}
					view := must(m.Read(ctx))
					r.Value, _, _ = view.Get(r.Value[:0], c.Write.Key, 64)
					view.Release()
				}
			})
		})
	}
}
