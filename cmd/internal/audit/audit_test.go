package audit

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hapax-rpc/hapax/internal/testenv"
	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/oncrpc/fault"
)

// sideBySide runs all cases at once, which t.Parallel would not: they mostly sleep.
func sideBySide[C any](t *testing.T, cases map[string]C, test func(*testing.T, C)) {
	t.Parallel()
	var all sync.WaitGroup
	for name, c := range cases {
		all.Go(func() { t.Run(name, func(t *testing.T) { test(t, c) }) })
	}
	all.Wait()
}

func configFor(network, address string) Config {
	return Config{Network: network, Address: address, Timeout: time.Minute, Doing: func(string) {}, Found: func(Finding) {}}
}

// expectChecks demands the verdicts of a sound cache, but for the given ones.
func expectChecks(t *testing.T, report *Report, but map[string]Verdict) {
	t.Helper()
	want := map[string]Verdict{checkCopy: Replayed, checkRunning: Replayed, checkReconnect: Replayed}
	maps.Copy(want, but)
	for name := range meanings {
		if got := report.find(name); got.Verdict != cmp.Or(want[name], Ran) {
			t.Errorf("%s: %s %s", name, got.Verdict, got.Reason)
		}
	}
}

func TestEachFlawShowsInItsOwnCheck(t *testing.T) {
	type flaw struct {
		server *mock
		checks map[string]Verdict
		faults int
	}
	blurred := func(blur func(*cacheKey, *oncrpc.Call)) *mock { return &mock{blur: blur} }
	sideBySide(t, map[string]flaw{
		"none":     {&mock{work: 20 * time.Millisecond}, nil, 0},
		"careless": {&mock{work: 50 * time.Millisecond, careless: true}, map[string]Verdict{checkRunning: Ran}, 1},
		"no cache": {
			blurred(func(k *cacheKey, _ *oncrpc.Call) { k.args = rand.Text() }),
			map[string]Verdict{checkCopy: Ran, checkRunning: Ran, checkReconnect: Ran}, 3,
		},
		"by connection": {
			blurred(func(k *cacheKey, call *oncrpc.Call) { k.conn = call.Conn() }),
			map[string]Verdict{checkReconnect: Ran}, 1,
		},
		"no PUT": {
			&mock{onCall: func(_ int, call *oncrpc.Call) error {
				if call.Proc.Procedure == kvprog.KV_PUT {
					return oncrpc.ErrProcUnavail
				}
				return nil
			}},
			map[string]Verdict{checkOtherProcedure: Untested}, 0,
		},
		"by host":      {blurred(func(k *cacheKey, _ *oncrpc.Call) { k.client = "" }), map[string]Verdict{checkNewPort: Replayed}, 0},
		"no user":      {blurred(func(k *cacheKey, _ *oncrpc.Call) { k.uid = 0 }), map[string]Verdict{checkOtherUser: Replayed}, 0},
		"no procedure": {blurred(func(k *cacheKey, _ *oncrpc.Call) { k.procedure = 0 }), map[string]Verdict{checkOtherProcedure: Replayed}, 1},
		"no arguments": {
			blurred(func(k *cacheKey, _ *oncrpc.Call) { k.args = "" }),
			map[string]Verdict{checkOtherArguments: Replayed, checkSwappedWords: Replayed, checkOtherTail: Replayed}, 3,
		},
		"length and head": {
			blurred(func(k *cacheKey, _ *oncrpc.Call) { k.args = fmt.Sprint(len(k.args), k.args[:min(len(k.args), 256)]) }),
			map[string]Verdict{checkOtherTail: Replayed}, 1,
		},
		"words in any order": {
			blurred(func(k *cacheKey, _ *oncrpc.Call) {
				var words []uint32
				for word := range slices.Chunk([]byte(k.args), 4) {
					words = append(words, binary.BigEndian.Uint32(word))
				}
				k.args = fmt.Sprint(slices.Sorted(slices.Values(words)))
			}),
			map[string]Verdict{checkSwappedWords: Replayed}, 1,
		},
	}, func(t *testing.T, c flaw) {
		report, err := Run(t.Context(), configFor("tcp", c.server.serve(t, "tcp")), KV())
		testenv.Check(t, errors.Join(err, report.Left))
		expectChecks(t, report, c.checks)
		if faults := report.Faults(); len(faults) != c.faults {
			t.Errorf("the faults are %q", faults)
		}
		// Neither measure is asked for, but with no cache both are known to be 0.
		want := Untested
		if c.checks[checkCopy] == Ran {
			want = Measured
		}
		for _, name := range []string{measureCapacity, measureLifetime} {
			if got := report.find(name); got.Value != 0 || got.Verdict != want {
				t.Errorf("found %+v", got)
			}
		}
		if n := c.server.keys(); n != 0 {
			t.Errorf("%d keys are left", n)
		}
	})
}

func TestCapacityIsFoundWithinATenth(t *testing.T) {
	const maxCalls = 600
	sideBySide(t, map[string]int{"1": 1, "7": 7, "64": 64, "150": 150, "590": 590, "beyond": maxCalls + 1}, func(t *testing.T, entries int) {
		config := configFor("udp", (&mock{entries: entries}).serve(t, "udp"))
		config.MaxCalls = maxCalls
		report, err := Run(t.Context(), config, KV())
		testenv.Check(t, err)
		got := report.find(measureCapacity)
		if entries > maxCalls && got.Verdict != Outlasts || entries <= maxCalls && !isNear(got, float64(entries)) {
			t.Errorf("found %+v", got)
		}
	})
}

func isNear(f Finding, want float64) bool {
	return f.Verdict == Measured && math.Abs(f.Value-want) <= want/10
}

func TestLongLifetimeIsFoundWithinATenth(t *testing.T) {
	testenv.Long(t)
	type cache struct {
		ttl     time.Duration
		entries int
	}
	sideBySide(t, map[string]cache{
		"large":  {1500 * time.Millisecond, 0},
		"tiny":   {1500 * time.Millisecond, 2}, // so each round has one client
		"beyond": {time.Hour, 0},
	}, func(t *testing.T, c cache) {
		m := &mock{entries: c.entries}
		config := configFor("tcp", m.serve(t, "tcp"))
		config.MaxCalls = 1600
		config.MaxWait = 2 * time.Second
		config.Doing = m.expireFrom(measureLifetime, c.ttl)
		report, err := Run(t.Context(), config, KV())
		testenv.Check(t, err)
		got := report.find(measureLifetime)
		if c.ttl > config.MaxWait && got.Verdict != Outlasts || c.ttl < config.MaxWait && !isNear(got, c.ttl.Seconds()) {
			t.Errorf("found %+v", got)
		}
	})
}

func TestAStallIsNotTakenForAShortLifetime(t *testing.T) {
	t.Parallel()
	// The first question about the lifetime is held up until the cache has forgotten.
	var silent, stalled atomic.Bool
	m := new(mock)
	m.onCall = func(int, *oncrpc.Call) error {
		if silent.Load() && stalled.CompareAndSwap(false, true) {
			time.Sleep(100 * time.Millisecond)
			clear(m.replies)
		}
		return nil
	}
	config := configFor("tcp", m.serve(t, "tcp"))
	config.MaxWait = settleTime
	config.Doing = func(step string) { silent.Store(strings.HasPrefix(step, "lifetime: silent")) }
	report, err := Run(t.Context(), config, KV())
	testenv.Check(t, err)
	if got := report.find(measureLifetime); got.Verdict != Outlasts || !stalled.Load() {
		t.Errorf("found %+v", got)
	}
}

func TestAgeIsNotTakenForCapacity(t *testing.T) {
	t.Parallel()
	m := new(mock)
	config := configFor("tcp", m.serve(t, "tcp"))
	config.MaxCalls = 16
	config.Doing = m.expireFrom(measureCapacity, settleTime/2)
	report, err := Run(t.Context(), config, KV())
	testenv.Check(t, err)
	if got := report.find(measureCapacity); got.Verdict != Untested || !strings.Contains(got.Reason, "by age") {
		t.Errorf("found %+v", got)
	}
}

func TestLongABadNetworkChangesNoVerdict(t *testing.T) {
	testenv.Long(t)
	sideBySide(t, map[string]string{
		"lost calls": "drop call p=0.1", "lost replies": "drop reply p=0.1", "doubled replies": "duplicate reply",
	}, func(t *testing.T, text string) {
		rule, err := fault.ParseRule(text)
		testenv.Check(t, err)
		m := new(mock)
		proxy, err := fault.Listen("127.0.0.1:0", m.serve(t, "udp"), fault.Config{Rules: []fault.Rule{rule}, Seed: 1})
		testenv.Check(t, err)
		defer proxy.Close()
		config := configFor("udp", proxy.Addr().String())
		config.Timeout = 10 * time.Second // so that a loss is soon noticed
		report, err := Run(t.Context(), config, KV())
		testenv.Check(t, errors.Join(err, report.Left))
		expectChecks(t, report, nil)
	})
}

func TestAnEarlyEndKeepsWhatWasLearnt(t *testing.T) {
	sideBySide(t, map[string]error{"silence": ErrNoReply, "interrupt": context.Canceled}, func(t *testing.T, want error) {
		ctx, interrupt := context.WithCancel(t.Context())
		defer interrupt()
		var filling atomic.Bool
		m := &mock{onCall: func(n int, _ *oncrpc.Call) error {
			if !filling.Load() || n < 500 {
				return nil
			} else if want == ErrNoReply {
				return oncrpc.ErrDrop
			}
			interrupt()
			return nil
		}}
		config := configFor("udp", m.serve(t, "udp"))
		config.MaxCalls = 100_000
		config.Timeout = 2 * time.Second
		config.Doing = func(step string) { filling.CompareAndSwap(false, step == measureCapacity) }
		report, err := Run(ctx, config, KV())
		if !errors.Is(err, want) || report.Complete || report.find(measureCapacity).Verdict != Untested {
			t.Errorf("it ended with %v, and %+v", err, report)
		}
		expectChecks(t, report, nil)
		if left := want == ErrNoReply; (m.keys() > 0) != left || (report.Left != nil) != left {
			t.Errorf("%d keys are left, and the report says %v", m.keys(), report.Left)
		}
	})
}

func TestACopyThatIsIgnoredIsNeitherReplayedNorRun(t *testing.T) {
	t.Parallel()
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	config := configFor("udp", (&mock{ignores: true}).serve(t, "udp"))
	config.Timeout = 2 * time.Second
	config.Found = func(Finding) { stop() }
	report, _ := Run(ctx, config, KV())
	if got := report.find(checkCopy); report.Decided() || !strings.Contains(got.Reason, "ignores") {
		t.Errorf("found %+v", got)
	}
}
