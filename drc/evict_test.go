package drc_test

import (
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hapax-rpc/hapax/drc"
)

func TestTheTTLCountsFromTheLastHit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSubject(drc.Config{})
		s.ran(newCall(1, 7))
		for range 3 {
			if time.Sleep(drc.DefaultTTL - time.Microsecond); s.ran(newCall(1, 7)) {
				t.Fatal("forgotten within the TTL")
			}
		}
		if time.Sleep(drc.DefaultTTL + time.Microsecond); !s.ran(newCall(1, 7)) {
			t.Error("remembered past the TTL")
		}
		time.Sleep(drc.DefaultTTL + time.Microsecond)
		if got := s.Stats(); got.Entries != 0 || got.Bytes != 0 || got.Evictions != 0 || got.Window != drc.DefaultTTL {
			t.Errorf("%+v", got)
		}
	})
}

func TestTheWindowShrinksWithEvictionsAndRecovers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSubject(drc.Config{MaxEntries: 10})
		for xid := range uint32(30) {
			time.Sleep(time.Second)
			s.ran(newCall(1, xid))
		}
		if got := s.Stats(); got.Window.Round(time.Microsecond) != 10*time.Second || got.Evictions != 20 || got.Entries != 10 {
			t.Errorf("%+v", got)
		}
		if time.Sleep(drc.DefaultTTL); s.Stats().Window != drc.DefaultTTL {
			t.Errorf("%+v", s.Stats())
		}
	})
}

func TestABusyClientCannotPushOutAQuietOne(t *testing.T) {
	for name, config := range map[string]drc.Config{"entries": {MaxEntries: 100}, "bytes": {MaxBytes: 100_000}} {
		s := newSubject(config)
		for xid := range uint32(20) {
			s.ran(newCall(1, xid))
		}
		s.padding = 1000
		for xid := range uint32(5000) {
			s.ran(newCall(2+uint16(xid%2), xid))
			if got := s.Stats(); got.Entries > 120 || got.Bytes > 150_000 || name == "bytes" && got.Bytes > config.MaxBytes {
				t.Fatalf("%s: %+v", name, got)
			}
		}
		for xid := range uint32(20) {
			if s.ran(newCall(1, xid)) {
				t.Fatalf("%s: the quiet client lost call %d", name, xid)
			}
		}
	}
}

func TestALargeReplyIsSafeWhileOnlyEntriesRunOut(t *testing.T) {
	s := newSubject(drc.Config{MaxEntries: 100, MaxBytes: 200_000})
	for xid := range uint32(1000) {
		if s.padding = 0; xid == 500 {
			s.padding = 100_000
			s.ran(newCall(99, 7))
			continue
		}
		s.ran(newCall(uint16(xid%20), xid))
	}
	if s.ran(newCall(99, 7)) {
		t.Errorf("it was evicted: %+v", s.Stats())
	}
}

func TestAClientThatNeverChangesItsXIDKeepsItsLatestReplies(t *testing.T) {
	s := newSubject(drc.Config{})
	ran := func(n int) bool {
		call := newCall(1, 7)
		call.Args.Reset(zeros[:n])
		return s.ran(call)
	}
	for n := range 100 {
		ran(n)
	}
	if s.Stats().Entries != 8 || ran(99) || ran(92) || !ran(91) {
		t.Errorf("%+v", s.Stats())
	}
}

// The model is a list in order of use, from which whoever has most loses its oldest.
func TestAgainstASimpleModel(t *testing.T) {
	type entry struct {
		port uint16
		xid  uint32
		used time.Time
	}
	synctest.Test(t, func(t *testing.T) {
		for seed := range uint64(40) {
			random := rand.New(rand.NewPCG(seed, 0))
			config := drc.Config{MaxEntries: 1 + random.IntN(120), TTL: time.Duration(random.IntN(600))*time.Second + time.Second/2}
			s, ports := newSubject(config), 1+random.IntN(40)
			var model []entry
			for step := range 1000 {
				time.Sleep(time.Second)
				model = slices.DeleteFunc(model, func(e entry) bool { return time.Since(e.used) >= config.TTL })
				call := entry{uint16(random.IntN(1 + random.IntN(ports))), random.Uint32N(40), time.Now()}
				at := slices.IndexFunc(model, func(e entry) bool { return e.port == call.port && e.xid == call.xid })
				s.padding = 100 * random.IntN(2)
				if ran := s.ran(newCall(call.port, call.xid)); ran != (at < 0) {
					t.Fatalf("seed %d, step %d: ran=%v", seed, step, ran)
				}
				if at < 0 && len(model) == config.MaxEntries {
					held, most := map[uint16]int{}, 0
					for _, e := range model {
						held[e.port]++
						most = max(most, held[e.port])
					}
					at = slices.IndexFunc(model, func(e entry) bool { return held[e.port] == most })
				}
				if at >= 0 {
					model = slices.Delete(model, at, at+1)
				}
				model = append(model, call)
			}
			if got := s.Stats().Entries; got != len(model) {
				t.Fatalf("seed %d: %d entries, want %d", seed, got, len(model))
			}
		}
	})
}
