package drc_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math/bits"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hapax-rpc/hapax/drc"
	"github.com/hapax-rpc/hapax/oncrpc"
)

// An order gives the XID of a client's nth call.
type order struct {
	name string
	xid  func(n uint32) uint32
}

var counting = []order{
	{"up", func(n uint32) uint32 { return n - 300 }}, // wraps
	{"down", func(n uint32) uint32 { return 300 - n }},
	{"up-swapped", func(n uint32) uint32 { return bits.ReverseBytes32(1<<31 - 300 + n) }},
	{"down-swapped", func(n uint32) uint32 { return bits.ReverseBytes32(300 - n) }},
	{"overtaken", func(n uint32) uint32 { return n ^ 21 }},
}

var orders = append(slices.Clone(counting),
	order{"random", scramble},
	order{"strides", func(n uint32) uint32 { return n * (1<<22 + 1) }},
	order{"restarts", func(n uint32) uint32 { return n % 150 }},
	order{"constant", func(uint32) uint32 { return 0 }},
	order{"changing", func(n uint32) uint32 { return []uint32{scramble(n), n}[n/1500%2] }},
)

// scramble is a bijection.
func scramble(n uint32) uint32 {
	n *= 0x9e3779b1
	return (n ^ n>>15) * 0x85ebca6b
}

// numbered returns a client's nth call, whose arguments are its number.
func numbered(port uint16, o order, n uint32) *oncrpc.Call {
	call := newCall(port, o.xid(n))
	call.Args.Reset(binary.BigEndian.AppendUint32(nil, n))
	return call
}

type modelEntry struct {
	port    uint16
	n, xid  uint32
	used    time.Time
	results []byte
	err     error
}

// A model is a list in order of use, from which whoever has most loses its oldest.
type model struct {
	config    drc.Config
	entries   []*modelEntry
	evictions uint64
}

// use returns the entry of a call, and whether it is new.
func (m *model) use(port uint16, n, xid uint32) (*modelEntry, bool) {
	now := time.Now()
	for len(m.entries) > 0 && now.Sub(m.entries[0].used) > m.config.TTL {
		m.entries = m.entries[1:]
	}
	var held [40]int
	var twins []int
	for i, e := range m.entries {
		held[e.port]++
		if e.port == port && e.n == n {
			e.used = now
			m.entries = append(slices.Delete(m.entries, i, i+1), e)
			return e, false
		}
		if e.port == port && e.xid == xid {
			twins = append(twins, i)
		}
	}
	if len(twins) == 8 {
		m.evict(twins[0])
	} else if len(m.entries) == m.config.MaxEntries {
		most := slices.Max(held[:])
		m.evict(slices.IndexFunc(m.entries, func(e *modelEntry) bool { return held[e.port] == most }))
	}
	e := &modelEntry{port: port, n: n, xid: xid, used: now}
	m.entries = append(m.entries, e)
	return e, true
}

func (m *model) evict(i int) {
	m.entries = slices.Delete(m.entries, i, i+1)
	m.evictions++
}

func TestAgainstASimpleModel(t *testing.T) {
	shapes := []struct{ entries, ports, ttl, copies, steps int }{
		{1, 3, 50, 50, 300},
		{7, 2, 20, 50, 1000},
		{100, 40, 300, 30, 2000},
		{60, 1, 500, 95, 2000},
		{1200, 2, 800, 20, 4000},
		{900, 1, 9999, 2, 6000},
	}
	for _, o := range orders {
		t.Run(o.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				for seed, shape := range shapes {
					random := rand.New(rand.NewPCG(uint64(seed), 0))
					config := drc.Config{MaxEntries: shape.entries, TTL: time.Duration(shape.ttl)*time.Second + time.Second/2}
					s, m := newSubject(config), &model{config: config}
					calls := make([]uint32, shape.ports)
					for step := range shape.steps {
						time.Sleep(time.Second)
						if random.IntN(3000) == 0 {
							time.Sleep(time.Duration(random.IntN(3*shape.ttl)) * time.Second)
						}
						port := uint16(random.IntN(1 + random.IntN(shape.ports)))
						n := calls[port]
						if random.IntN(100) < shape.copies {
							n -= min(n, random.Uint32N(2<<random.IntN(11)))
						} else {
							calls[port]++
						}
						s.padding = []int{0, 12, 12, 12, 16, 300}[random.IntN(2+seed%2*4)]
						s.hook = nil
						if random.IntN(200) == 0 {
							s.hook = func(*oncrpc.Call) error { return oncrpc.ErrGarbageArgs }
						}

						call, runs := numbered(port, o, n), s.runs.Load()
						err := s.serve(call)
						e, isNew := m.use(port, n, call.XID)
						if isNew {
							e.results, e.err = call.Reply.Bytes(), err
						}
						ran := s.runs.Load() != runs
						if ran != isNew || !errors.Is(err, e.err) || err == nil && !bytes.Equal(call.Reply.Bytes(), e.results) {
							t.Fatalf("shape %d, step %d: ran=%v, got %x, %v; want %+v", seed, step, ran, call.Reply.Bytes(), err, e)
						}
					}
					if got := s.Stats(); got.Entries != len(m.entries) || got.Evictions != m.evictions {
						t.Fatalf("shape %d: %+v, want %d entries and %d evictions", seed, got, len(m.entries), m.evictions)
					}
					time.Sleep(config.TTL + time.Second)
					if got := s.Stats(); got.Entries != 0 || got.Bytes != 0 {
						t.Fatalf("shape %d: after the TTL, %+v", seed, got)
					}
				}
			})
		})
	}
}

// A limit in bytes has no simple model, but the cache must keep it, and its word.
func TestEveryCallWithinTheWindowIsRemembered(t *testing.T) {
	for _, o := range orders {
		for seed, config := range []drc.Config{{MaxBytes: 1}, {MaxBytes: 20_000}, {MaxBytes: 200_000}} {
			synctest.Test(t, func(t *testing.T) {
				s, random := newSubject(config), rand.New(rand.NewPCG(uint64(seed), 1))
				var used []time.Time
				for n := range uint32(10_000) {
					time.Sleep(time.Millisecond)
					s.padding = 12
					if n > 7000 {
						s.padding = 4 * random.IntN(1<<random.IntN(10))
					}
					s.serve(numbered(uint16(n%3), o, n/3))
					used = append(used, time.Now())
					if n%50 != 0 {
						continue
					}
					stats := s.Stats()
					if stats.Bytes > max(config.MaxBytes, 1024) || stats.Entries == 0 {
						t.Fatalf("%s, %+v, call %d: %+v", o.name, config, n, stats)
					}
					oldest := slices.IndexFunc(used, func(at time.Time) bool { return time.Since(at) <= stats.Window })
					used[oldest] = time.Now()
					if s.ran(numbered(uint16(oldest%3), o, uint32(oldest/3))) {
						t.Fatalf("%s, %+v: call %d of %d ran again: %+v", o.name, config, oldest, n, stats)
					}
				}
			})
		}
	}
}

func TestConcurrentCopiesRunOnceWhileOthersAreEvicted(t *testing.T) {
	for _, config := range []drc.Config{{MaxBytes: 1 << 20}, {MaxEntries: 10_000}} {
		const calls = 2000
		var runs [calls]atomic.Int32
		s := newSubject(config)
		s.hook = func(call *oncrpc.Call) error {
			if call.Peer.Addr.Port() == 0 {
				runs[call.Args.Uint32()].Add(1)
			}
			return nil
		}
		var callers sync.WaitGroup
		for i := range uint16(4) {
			callers.Go(func() {
				for n := range uint32(calls) {
					s.serve(numbered(0, counting[0], n))
				}
			})
			callers.Go(func() {
				for n := range uint32(30_000) {
					s.serve(numbered(1+i%2, orders[4+i%2], n*2+uint32(i/2)))
				}
			})
		}
		callers.Wait()
		for n := range runs {
			if runs[n].Load() != 1 {
				t.Fatalf("%+v: call %d ran %d times", config, n, runs[n].Load())
			}
		}
		if got := s.Stats(); got.Evictions == 0 || got.Evictions+uint64(got.Entries) != got.Misses {
			t.Errorf("%+v: %+v", config, got)
		}
	}
}

// The model is too slow for logs this long, whose indexes must grow several times.
func TestACacheThatIsNotFullForgetsNothing(t *testing.T) {
	for _, o := range orders {
		if o.name == "constant" || o.name == "restarts" {
			continue // these have more than eight calls under one XID
		}
		const calls = 9000
		s := newSubject(drc.Config{})
		for n := range uint32(2 * calls) {
			if ran := s.ran(numbered(1, o, n%calls)); ran != (n < calls) {
				t.Fatalf("%s: call %d: ran=%v", o.name, n, ran)
			}
		}
	}
}
