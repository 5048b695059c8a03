package fault

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hapax-rpc/hapax/internal/wire"
	"github.com/hapax-rpc/hapax/oncrpc"
)

// A notebook is a UDP server that writes down each call that it runs. It takes calls
// in order, so that these tests' results do not depend on timing.
type notebook struct {
	address string

	mu      sync.Mutex
	ran     map[uint32][]uint32 // procedures, by the run's number, which is in its XIDs
	ports   map[uint32]map[string]bool
	lastRun uint32
}

func newNotebook(t *testing.T, cache bool) *notebook {
	socket := must(net.ListenPacket("udp", "127.0.0.1:0"))
	t.Cleanup(func() { socket.Close() })
	n := &notebook{address: socket.LocalAddr().String(), ran: map[uint32][]uint32{}, ports: map[uint32]map[string]bool{}}
	go func() {
		seen := map[string]bool{}
		for msg := make([]byte, 100); ; {
			size, from, err := socket.ReadFrom(msg)
			if err != nil {
				return
			}
			call := must(wire.ParseCall(msg[:size]))
			if id := fmt.Sprint(from, call.XID); !cache || !seen[id] {
				seen[id] = true
				n.mu.Lock()
				run := call.XID >> 8
				n.ran[run] = append(n.ran[run], call.Procedure)
				if n.ports[run] == nil {
					n.ports[run] = map[string]bool{}
				}
				n.ports[run][from.String()] = true
				n.mu.Unlock()
			}
			socket.WriteTo(wire.AppendSuccess(nil, call.XID), from)
		}
	}()
	return n
}

// lossWatcher tells a client of each loss through the proxy's log, in place of a timer.
type lossWatcher chan struct{}

func (w lossWatcher) Write(line []byte) (int, error) {
	if strings.Contains(string(line), `msg="drop`) {
		w <- struct{}{}
	}
	return len(line), nil
}

// explore explores a client that calls the procedures in turn, sends each at most
// tries times, and then has check judge what the server ran.
func (n *notebook) explore(t *testing.T, e Explorer, tries int, procedures []uint32, check func(ran []uint32) bool) (Report, error) {
	lost := make(lossWatcher, 100)
	e.Logger, e.RunTimeout = slog.New(slog.NewTextHandler(lost, nil)), patience
	return e.Explore(t.Context(), n.address, func(ctx context.Context, address string) error {
		n.lastRun++
		for len(lost) > 0 {
			<-lost
		}
		conn := must(net.Dial("udp", address))
		defer conn.Close()
		replies := make(chan uint32, 100)
		go func() {
			for msg := make([]byte, 100); ; {
				size, err := conn.Read(msg)
				if err != nil {
					return
				}
				replies <- must(wire.ParseReply(msg[:size])).XID
			}
		}()
		for i, procedure := range procedures {
			xid := n.lastRun<<8 | uint32(i)
			conn.Write(message(xid, procedure, nil))
			for sends, answered := 1, false; !answered; {
				select {
				case got := <-replies:
					answered = got == xid
				case <-ctx.Done():
					return ctx.Err()
				case <-lost:
					if sends == tries {
						return errors.New("gave up")
					}
					sends++
					conn.Write(message(xid, procedure, nil))
				}
			}
		}
		n.mu.Lock()
		defer n.mu.Unlock()
		if ran := n.ran[n.lastRun]; !check(ran) {
			return fmt.Errorf("ran %v", ran)
		}
		return nil
	})
}

func rulesOf(report Report) (all []string) {
	for _, f := range report.Failures {
		all = append(all, strings.ReplaceAll(strings.Join(f.Rules, " + "), " prog=7 vers=1", ""))
	}
	return all
}

func firstRanOnce(ran []uint32) bool { return !slices.Contains(ran[1:], ran[0]) }

func TestExploreFindsTheFewestRules(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		cache      bool
		tries      int
		procedures []uint32
		check      func([]uint32) bool
		want       []string
	}{
		"no cache": {false, 9, []uint32{1, 2}, firstRanOnce, []string{
			"duplicate call proc=1 nth=1", "duplicate call proc=1 nth=1 behind=1", "drop reply proc=1 nth=1",
		}},
		"a cache misses only a new port": {true, 9, []uint32{1, 2}, firstRanOnce, []string{
			"drop reply proc=1 nth=1 + new-port call proc=1 nth=1",
		}},
		"only a late copy undoes a later write": {false, 9, []uint32{1, 2, 3}, func(ran []uint32) bool {
			return !slices.Contains(ran[slices.Index(ran, 2):], 1)
		}, []string{"duplicate call proc=1 nth=1 behind=3"}},
		"two tries survive one loss": {true, 2, []uint32{1}, func([]uint32) bool { return true }, nil},
	} {
		t.Run(name, func(t *testing.T) {
			report, err := newNotebook(t, c.cache).explore(t, Explorer{}, c.tries, c.procedures, c.check)
			// Whether a copy that comes with the last reply is in time for the check is a race.
			got := slices.DeleteFunc(rulesOf(report), func(rule string) bool { return strings.HasSuffix(rule, "behind=2") })
			if err != nil || !report.Complete || report.Messages != 2*len(c.procedures) || !slices.Equal(got, c.want) {
				t.Errorf("got %q, %v, in %+v", got, err, report)
			}
		})
	}
}

func TestExplorePairsReachRetries(t *testing.T) {
	t.Parallel()
	report, err := newNotebook(t, true).explore(t, Explorer{Depth: 2}, 2, []uint32{1}, func([]uint32) bool { return true })
	want := []string{
		"drop call proc=1 nth=1 + drop call proc=1 nth=2", "drop call proc=1 nth=1 + drop reply proc=1 nth=1",
		"drop reply proc=1 nth=1 + drop call proc=1 nth=2", "drop reply proc=1 nth=1 + drop reply proc=1 nth=2",
	}
	if got := rulesOf(report); err != nil || !report.Complete || !slices.Equal(got, want) {
		t.Errorf("got %q, %v, in %d runs", got, err, report.Runs)
	}
}

func TestExploreLeavesOutARuleThatIsNotNeeded(t *testing.T) {
	t.Parallel()
	// A server that ties its state to a port needs no lost reply to go wrong.
	n := newNotebook(t, true)
	report, err := n.explore(t, Explorer{}, 9, []uint32{1, 2}, func([]uint32) bool { return len(n.ports[n.lastRun]) == 1 })
	if got := rulesOf(report); err != nil || !slices.Equal(got, []string{"new-port call proc=1 nth=1", "new-port call proc=2 nth=1"}) {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestExploreBlamesOnlyFaults(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		fails func(run uint32) bool
		want  string
	}{
		"a failure that does not come again": {func(run uint32) bool { return run%2 == 0 }, "<nil>"},
		"a failure with no fault":            {func(run uint32) bool { return true }, "it fails with no fault: ran [1]"},
		"state that is not reset":            {func(run uint32) bool { return run > 1 }, "does not reset its state"},
	} {
		n := newNotebook(t, true)
		report, err := n.explore(t, Explorer{}, 9, []uint32{1}, func([]uint32) bool { return !c.fails(n.lastRun) })
		if !strings.Contains(fmt.Sprint(err), c.want) || len(report.Failures) > 0 || report.Runs != int(n.lastRun) {
			t.Errorf("%s: got %+v, %v", name, report, err)
		}
	}
}

func TestExploreIsBounded(t *testing.T) {
	t.Parallel()
	n := newNotebook(t, true)
	report, err := n.explore(t, Explorer{Depth: 3, MaxRuns: 12}, 9, []uint32{1}, func([]uint32) bool { return true })
	if err != nil || report.Complete || report.Runs != 12 || n.lastRun != 12 {
		t.Errorf("got %+v, %v, after %d runs", report, err, n.lastRun)
	}
	hang := func(ctx context.Context, _ string) error { <-ctx.Done(); return nil }
	if _, err := (&Explorer{RunTimeout: time.Millisecond}).Explore(t.Context(), n.address, hang); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("a run that hangs: %v", err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	report, err = new(Explorer).Explore(ctx, n.address, func(context.Context, string) error { cancel(); return nil })
	if err != context.Canceled || report.Runs != 1 {
		t.Errorf("after an interrupt: %+v, %v", report, err)
	}
}

func TestExploreRefusesWhatItCannotSearch(t *testing.T) {
	t.Parallel()
	n := newNotebook(t, true)
	idle := func(context.Context, string) error { return nil }
	for want, explorers := range map[string][]Explorer{"no call": {{}}, "negative": {{Depth: -1}, {MaxRuns: -1}, {RunTimeout: -1}}} {
		for _, e := range explorers {
			if report, err := e.Explore(t.Context(), n.address, idle); report.Complete || !strings.Contains(fmt.Sprint(err), want) {
				t.Errorf("%+v: got %+v, %v", e, report, err)
			}
		}
	}
}

func TestASearchThatLeftOutFaultsIsNotComplete(t *testing.T) {
	t.Parallel()
	s := search{Explorer: Explorer{Depth: 1, MaxRuns: 100, RunTimeout: patience}, ctx: t.Context(), server: newNotebook(t, true).address}
	s.queued = map[string]bool{}
	s.passed = map[string]bool{}
	s.run = func(_ context.Context, address string) error {
		if s.report.Runs > 1 {
			return nil
		}
		conn := must(net.Dial("udp", address))
		defer conn.Close()
		conn.SetDeadline(time.Now().Add(patience))
		conn.Write(message(1, 1, nil))
		_, err := conn.Read(make([]byte, 100))
		return err
	}
	s.extend(candidate{}, &trace{messages: 1}) // a message that the trace had no space for
	if err := s.explore(); err != nil || s.report.Complete {
		t.Errorf("got %+v, %v", s.report, err)
	}
}

func TestRulesOfATraceTellTransportsApart(t *testing.T) {
	trace := newTrace()
	for _, transport := range []oncrpc.Transport{oncrpc.UDP, oncrpc.TCP} {
		trace.Observe(&oncrpc.Exchange{Peer: oncrpc.Peer{Transport: transport}, Call: []byte{}, Outcome: Forwarded})
	}
	all := slices.Concat(slices.Collect(trace.furtherFaults())...)
	if want := "reset call prog=0 vers=0 proc=0 transport=tcp nth=1"; len(MustParseRules(all...)) != 7 || all[6] != want {
		t.Errorf("got %q", all)
	}
}
