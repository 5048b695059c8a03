package drc_test

import (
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
			time.Sleep(drc.DefaultTTL - time.Microsecond)
			if s.ran(newCall(1, 7)) {
				t.Fatal("forgotten within the TTL")
			}
		}
		time.Sleep(drc.DefaultTTL + time.Microsecond)
		if !s.ran(newCall(1, 7)) {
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
		time.Sleep(drc.DefaultTTL)
		if s.Stats().Window != drc.DefaultTTL {
			t.Errorf("%+v", s.Stats())
		}
	})
}

func TestAnOverloadShowsForFiveMinutes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSubject(drc.Config{MaxEntries: 10})
		if got := s.Stats(); got.MinWindow != drc.DefaultTTL {
			t.Errorf("at first: %+v", got)
		}
		for xid := range uint32(40) {
			time.Sleep(time.Millisecond)
			if xid >= 30 { // the overload eases
				time.Sleep(time.Second)
			}
			s.ran(newCall(1, xid))
		}
		time.Sleep(5 * time.Minute)
		if got := s.Stats(); got.Window != drc.DefaultTTL || got.MinWindow.Round(time.Millisecond) != 10*time.Millisecond {
			t.Errorf("after five minutes: %+v", got)
		}
		time.Sleep(time.Minute)
		if got := s.Stats(); got.MinWindow != drc.DefaultTTL {
			t.Errorf("after six: %+v", got)
		}
	})
}

func TestAnyTTLWorks(t *testing.T) {
	for _, ttl := range []time.Duration{1, time.Millisecond, 1<<29 - 1, 1 << 29, 1000 * time.Hour, 1<<63 - 1} {
		synctest.Test(t, func(t *testing.T) {
			s := newSubject(drc.Config{TTL: ttl})
			s.ran(newCall(1, 7))
			time.Sleep(min(ttl, 1000*time.Hour))
			s.ran(newCall(1, 8))
			if s.ran(newCall(1, 7)) || s.Stats().MinWindow != ttl {
				t.Errorf("TTL %v: %+v", ttl, s.Stats())
			}
		})
	}
}

func TestTheNewestReplyIsNotEvictedForItself(t *testing.T) {
	for earlier := range uint32(2) {
		s := newSubject(drc.Config{MaxBytes: 10000})
		for xid := range earlier { // a short reply, whose eviction frees nothing
			s.ran(newCall(1, xid))
		}
		for port, padding := range []int{4000, 7000} {
			s.padding = padding
			s.ran(newCall(uint16(port), 7))
		}
		if s.ran(newCall(1, 7)) || s.Stats().Entries != 1 {
			t.Errorf("after %d earlier calls: %+v", earlier, s.Stats())
		}
	}
}

func TestMaxBytesIsAtLeastAKibibyte(t *testing.T) {
	s := newSubject(drc.Config{MaxBytes: 1})
	for xid := range uint32(100) {
		s.ran(newCall(1, xid))
	}
	if got := s.Stats(); got.Bytes > 1024 || got.Entries < 4 {
		t.Errorf("%+v", got)
	}
}

// An entry holds only the low bits of its last use, which come round again after 137 s.
func TestALongSilenceDoesNotMakeAReplyYoungAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSubject(drc.Config{})
		s.ran(newCall(1, 1))
		s.ran(newCall(1, 2))
		time.Sleep(140 * time.Second)
		s.ran(newCall(1, 3))
		if !s.ran(newCall(1, 2)) {
			t.Error("remembered past the TTL")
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
		s.padding = 0
		if xid == 500 {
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
		s.padding = 0
		if n == 91 {
			s.padding = 100_000
		}
		ran(n)
	}
	if got := s.Stats(); got.Bytes > 10_000 {
		t.Errorf("a reply that has gone still counts: %+v", got)
	}
	if s.Stats().Entries != 8 || ran(99) || ran(92) || !ran(91) {
		t.Errorf("%+v", s.Stats())
	}
}
