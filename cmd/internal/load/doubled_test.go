package load

import (
	"context"
	"errors"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/hapax-rpc/hapax/cmd/internal/history"
	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/kvprog/kvserver"
	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/oncrpc/fault"
)

// behindRules returns a run on a server with no cache, whose writes meet the rules.
// Its client sends a copy only after a reset, so the counts are the same on any machine.
func behindRules(t *testing.T, rules ...string) Config {
	store, err := kvserver.Open(kvserver.Config{})
	check(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	server := new(oncrpc.Server)
	store.Register(server)
	go server.Serve(listener)
	proxy, err := fault.Listen("127.0.0.1:0", listener.Addr().String(), fault.Config{})
	check(t, err)
	t.Cleanup(func() { proxy.Close(); server.Close(); store.Close() })
	return Config{
		Addresses:    []string{proxy.Addr().String()},
		Dialer:       kvprog.Dialer{Scheme: kvprog.SchemeDRC, RPC: oncrpc.Dialer{Retransmit: time.Hour}},
		Calls:        20,
		Keys:         3,
		ValueSize:    MarkSize,
		CountDoubled: true,
		Before:       func() { proxy.SetRules(fault.MustParseRules(rules...)) },
		After:        func() { proxy.SetRules(nil) },
	}
}

func TestDoubled(t *testing.T) {
	const cannotTell = -1
	for name, c := range map[string]struct {
		rules         []string
		puts, appends int64
	}{
		"no fault":                {nil, 0, 0},
		"lost calls":              {[]string{"reset call first=2"}, 0, 0},
		"one write runs 4 times":  {[]string{"reset reply first=3"}, 1, 1},
		"two writes run twice":    {[]string{"reset reply nth=2", "reset reply nth=9", "reset call nth=15"}, 2, 2},
		"the network makes twins": {[]string{"duplicate call first=5"}, cannotTell, 5},
	} {
		t.Run(name, func(t *testing.T) {
			config := behindRules(t, c.rules...)
			// The second run of appends finds the marks of the first.
			for _, kind := range []history.Kind{history.Put, history.Append, history.Append} {
				config.Mix = Mix{kind: 1}
				result, err := Run(t.Context(), config)
				check(t, err)
				got, want := int64(cannotTell), c.appends
				if kind == history.Put {
					want = c.puts
				}
				if result.Doubled != nil {
					got = *result.Doubled
				}
				if got != want || result.Estimated != (kind == history.Put && want > 0) {
					t.Errorf("%s: want %d doubled:\n%v", kind, want, result)
				}
			}
		})
	}
}

func TestAnotherWriterIsNotTakenForDoubledWrites(t *testing.T) {
	config := behindRules(t)
	other, err := kvprog.NewClient("tcp", config.Addresses...)
	check(t, err)
	defer other.Close()
	config.Before = func() { other.Put(context.Background(), "other", nil) }
	result, err := Run(t.Context(), config)
	check(t, err)
	if result.Doubled != nil || result.Doubt == nil {
		t.Errorf("puts:\n%v", result)
	}
	config.Mix = Mix{history.Append: 1}
	result, err = Run(t.Context(), config)
	check(t, err)
	if result.Doubled == nil || *result.Doubled != 0 {
		t.Errorf("appends:\n%v", result)
	}
}

func TestAnotherWriterAmongRetransmissionsGivesOnlyAnEstimate(t *testing.T) {
	config := behindRules(t, "reset call nth=2")
	other, err := kvprog.NewClient("tcp", config.Addresses...)
	check(t, err)
	defer other.Close()
	setRules := config.Before
	config.Before = func() {
		other.Put(context.Background(), "other", nil)
		setRules()
	}
	result, err := Run(t.Context(), config)
	check(t, err)
	if !result.Estimated || !strings.Contains(result.String(), "if no other client wrote") {
		t.Errorf("no write ran twice, but:\n%v", result)
	}
}

func TestReadsAreNeverDoubled(t *testing.T) {
	config := behindRules(t, "reset reply nth=2")
	config.Mix = Mix{history.Get: 1}
	other, err := kvprog.NewClient("tcp", config.Addresses...)
	check(t, err)
	defer other.Close()
	setRules := config.Before
	config.Before = func() {
		other.Put(context.Background(), "other", nil)
		setRules()
	}
	result, err := Run(t.Context(), config)
	check(t, err)
	if result.Doubled == nil || *result.Doubled != 0 {
		t.Errorf("\n%v", result)
	}
}

func TestEvidenceWithAGapGivesNoCount(t *testing.T) {
	config := behindRules(t)
	for doubt, spoil := range map[string]func(*witness, *kvprog.Client, *Result){
		"none at first":   func(w *witness, _ *kvprog.Client, _ *Result) { w.before.err = errors.New("none at first") },
		"no counters":     func(_ *witness, c *kvprog.Client, _ *Result) { c.Close() },
		"lost changes":    func(w *witness, _ *kvprog.Client, _ *Result) { w.changes = 100 },
		"unknown outcome": func(_ *witness, _ *kvprog.Client, r *Result) { r.Unknown = 1 },
	} {
		r, result := newRun(config), new(Result)
		client, err := r.newAsideClient()
		check(t, err)
		defer client.Close()
		_, err = client.Put(t.Context(), "key", nil)
		check(t, err)
		r.witness.resent[1] = 100
		spoil(r.witness, client, result)
		r.countDoubled(t.Context(), client, result)
		if result.Doubled != nil || !strings.Contains(result.String(), doubt) {
			t.Errorf("want %q:\n%v", doubt, result)
		}
	}
}

func TestWritesThatChangeNothingAreNotCounted(t *testing.T) {
	config := behindRules(t)
	config.Mix = Mix{history.Create: 1} // all but the first for each key meet KV_EXIST
	result, err := Run(t.Context(), config)
	check(t, err)
	if result.Doubled == nil || *result.Doubled != 0 {
		t.Errorf("\n%v", result)
	}
}

func TestValuesTooShortForAMarkGiveAnEstimate(t *testing.T) {
	config := behindRules(t, "reset reply nth=2")
	config.Mix = Mix{history.Append: 1}
	config.ValueSize = MarkSize - 1
	result, err := Run(t.Context(), config)
	check(t, err)
	if !result.Estimated {
		t.Errorf("\n%v", result)
	}
}

func TestANodeThatIsBehindHasLostNoChanges(t *testing.T) {
	r, result := newRun(behindRules(t)), new(Result)
	client, err := r.newAsideClient()
	check(t, err)
	defer client.Close()
	r.witness.addChanges(5, 5) // which this server has yet to see
	r.countDoubled(t.Context(), client, result)
	if result.Doubled == nil || *result.Doubled != 0 {
		t.Errorf("\n%v", result)
	}
}

func TestAMissingKeyHasNoMarksAndAnUnreadOneMay(t *testing.T) {
	config := behindRules(t)
	config.Mix = Mix{history.Append: 1}
	r := newRun(config)
	r.witness.marked[0].Store(true)
	client, err := r.newAsideClient()
	check(t, err)
	_, err = r.readMarks(t.Context(), client)
	client.Close()
	check(t, err)
	if _, err := r.readMarks(t.Context(), client); err == nil {
		t.Error("a key that could not be read gave a count")
	}
}

func TestTheTimerUnderStudyDoesNotSpoilTheCount(t *testing.T) {
	for rule, aside := range map[string]time.Duration{"reset call first=1": 0, "drop call first=1": 10 * time.Millisecond} {
		config := behindRules(t, rule)
		config.After = config.Before // only the count meets the rule
		config.Before = nil
		config.Dialer.RPC.Backoff.Tries = 1
		config.AsideRetransmit = aside
		result, err := Run(t.Context(), config)
		check(t, err)
		if result.Doubled == nil {
			t.Errorf("%s:\n%v", rule, result)
		}
	}
}

func TestShareEstimates(t *testing.T) {
	// Half of the 400 retransmissions ran: so did one of half of the writes that had
	// one, and of seven in eight of those that had three.
	doubled, err := share(200, map[int64]int64{1: 160, 3: 80})
	if doubled != 80+70 || err != nil {
		t.Errorf("got %d, %v", doubled, err)
	}
}
