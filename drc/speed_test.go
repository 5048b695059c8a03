package drc_test

import (
	"fmt"
	"testing"

	"github.com/hapax-rpc/hapax/drc"
	"github.com/hapax-rpc/hapax/internal/testenv"
	"github.com/hapax-rpc/hapax/oncrpc"
)

// full returns a function that makes a new call to a cache that is already evicting.
func full(entries, clients, padding int) func() {
	s := newSubject(drc.Config{MaxEntries: entries, MaxBytes: 1 << 30})
	s.padding = padding
	var calls []*oncrpc.Call
	for port := range clients {
		calls = append(calls, newCall(uint16(port), 0))
	}
	n := 0
	next := func() {
		call := calls[n%clients]
		n++
		call.XID++
		call.Args.Reset(zeros[:88])
		call.Reply.Reset(call.Reply.Bytes()[:0])
		s.serve(call)
	}
	for range 2 * entries {
		next()
	}
	return next
}

func TestAFullCacheAllocatesNothing(t *testing.T) {
	testenv.CountsAllocations(t)
	for _, padding := range []int{12, 500} {
		if n := testing.AllocsPerRun(5000, full(1000, 7, padding)); n > 0 {
			t.Errorf("%v allocations for a reply of %d bytes", n, padding+4)
		}
	}
}

// BenchmarkMiss is for comparing its own cases: ten times the entries or the clients
// should cost less than twice the time.
func BenchmarkMiss(b *testing.B) {
	for _, c := range []struct{ entries, clients int }{{26214, 64}, {262144, 64}, {2621440, 64}, {262144, 4}, {262144, 640}} {
		b.Run(fmt.Sprintf("entries=%d/clients=%d", c.entries, c.clients), func(b *testing.B) {
			next := full(c.entries, c.clients, 12)
			b.ReportAllocs()
			for b.Loop() {
				next()
			}
		})
	}
}
