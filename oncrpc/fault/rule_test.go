package fault

import (
	"fmt"
	"net/netip"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hapax-rpc/hapax/oncrpc"
)

func TestParseRule(t *testing.T) {
	got, err := ParseRule(" Delay\tREPLY prog=0x20004B56 vers=010 proc=0 first=2 p=.5 by=1s\r\n")
	want := Rule{text: got.text, fault: Fault{Action: Delay, By: time.Second}, reply: true,
		program: new(uint32(0x20004b56)), version: new(uint32(10)), procedure: new(uint32(0)), first: 2, chance: 0.5}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestBadRulesNameTheWord(t *testing.T) {
	for _, text := range []string{
		"lose", "drop", "drop calls", "new-xid reply", "new-port reply", "drop call port=1", "drop call proc", "drop call proc=PUT",
		"drop call prog=0x100000000", "drop call first=0", "drop call first=-1", "drop call p=1.5", "drop call p=NaN",
		"drop call by=1s", "delay call by=200", "delay call by=-1s", "drop call p=1 p=0",
		"drop call nth=0", "drop call nth=1 first=1", "drop call after=1 nth=1", "drop call after=x", "drop call burst=0", "drop call from=2",
		"drop call until=0s", "drop call until=1s from=2s", "drop call client=host", "drop call client=:0", "drop call transport=sctp",
		"reset call transport=udp", "delay call by=2s-1s", "delay call by=1-2s", "drop call behind=1", "delay call behind=99999", "corrupt call by=1s",
	} {
		word := text[strings.LastIndex(text, " ")+1:]
		if _, err := ParseRule(text); err == nil || !strings.Contains(err.Error(), `: "`+word+`"`) {
			t.Errorf("%s: got %v, want an error that names %q", text, err, word)
		}
	}
}

func TestSeedDecidesTheFaults(t *testing.T) {
	hits := func(seed uint64, rules ...string) (hit []int) {
		active := activate(MustParseRules(rules...), seed)
		for i := range 1000 {
			m := &Message{Proc: oncrpc.Proc{Procedure: uint32(i % 2)}}
			for j := range active {
				if active[j].hits(m, true) && j == 0 {
					hit = append(hit, i)
				}
			}
		}
		return hit
	}
	one := hits(1, "drop call p=0.1")
	if len(one) < 70 || len(one) > 130 {
		t.Errorf("p=0.1 hit %d of 1000", len(one))
	}
	if !slices.Equal(one, hits(1, "drop call p=0.1", "delay call p=0.5")) || slices.Equal(one, hits(2, "drop call p=0.1")) {
		t.Error("the faults do not follow from the seed")
	}
	if got := hits(1, "drop call proc=1 first=2"); !slices.Equal(got, []int{1, 3}) {
		t.Errorf("first=2 hit %v", got)
	}
}

func FuzzParseRule(f *testing.F) {
	f.Add("delay reply prog=0x20004B56 vers=1 proc=3 first=1 p=0.1 by=200ms")
	f.Add("new-port call")
	f.Add("duplicate call client=[::1]:7 transport=tcp from=1s until=2s nth=2 burst=2 by=1ms-2ms behind=1")
	f.Fuzz(func(t *testing.T, text string) {
		r, err := ParseRule(text)
		if err != nil {
			if strings.ContainsAny(err.Error(), "\n\x1b") {
				t.Fatalf("raw text in %q", err)
			}
			return
		}
		if again, err := ParseRule(r.String()); err != nil || !reflect.DeepEqual(r, again) {
			t.Fatalf("%+v came back as %+v, %v", r, again, err)
		}
	})
}

// The file holds what the first release did with these rules and messages.
func TestOldRulesAndSeedsGiveTheFaultsThatTheyGave(t *testing.T) {
	rules := MustParseRules("drop call p=0.1", "duplicate call proc=1 p=0.3 by=5ms", "reset reply vers=1 first=9 p=0.4",
		"delay reply prog=0x7 p=0.25", "new-port call first=20 p=0.5", "new-xid call proc=2 first=3", "drop reply proc=0 p=0.2")
	var got strings.Builder
	for _, seed := range []uint64{0, 1, 42} {
		p := newTap(t, Config{Seed: seed})
		p.SetRules(rules)
		for i := range 120 {
			m := &Message{Reply: i%2 == 1, Proc: oncrpc.Proc{Program: 7, Version: 1, Procedure: uint32(i % 3)}}
			m.Client.Transport = oncrpc.UDP
			if i%5 < 3 {
				m.Client.Transport = oncrpc.TCP
			}
			var faults []string
			for _, f := range p.decide(m, i%14 != 13, false) {
				faults = append(faults, fmt.Sprint(f.Action, " ", f.By))
			}
			if faults != nil {
				fmt.Fprintf(&got, "seed %d, message %d: %s\n", seed, i, strings.Join(faults, ", "))
			}
		}
	}
	if got.String() != string(must(os.ReadFile("testdata/released-faults.txt"))) {
		t.Errorf("got:\n%s", &got)
	}
}

var testNames = Names{
	"P.V1.NULL": {Program: 7, Version: 1}, "P.V1.PUT": {Program: 7, Version: 1, Procedure: 1},
	"P.V2.PUT": {Program: 7, Version: 2, Procedure: 2}, "Q.V1.GET": {Program: 8, Version: 1, Procedure: 1},
}

func TestKeys(t *testing.T) {
	// A call comes each second, from four clients in turn, each with a procedure of its own.
	clients := []string{"10.0.0.1:700", "10.0.0.1:701", "10.0.1.2:700", "[fe80::1%eth0]:9"}
	procs := []string{"P.V1.NULL", "P.V1.PUT", "P.V2.PUT", "Q.V1.GET"}
	for keys, want := range map[string][]int{
		"nth=3": {2}, "after=6": {6, 7}, "after=2 first=2": {2, 3}, "nth=2 burst=3": {1, 2, 3}, "first=1 burst=2 vers=1 prog=7": {0, 1},
		"from=6s": {6, 7}, "until=2s": {0, 1}, "from=2s until=6s nth=2": {3},
		"transport=TCP": {1, 3, 5, 7}, "transport=udp nth=2": {2},
		"client=10.0.0.1": {0, 1, 4, 5}, "client=10.0.0.1:701": {1, 5}, "client=:700": {0, 2, 4, 6},
		"client=10.0.1.0/24": {2, 6}, "client=fe80::1": {3, 7}, "client=[FE80::1]:9": {3, 7},
		"proc=PUT": {1, 2, 5, 6}, "proc=v2.put": {2, 6}, "proc=P.V1.PUT": {1, 5}, "vers=1 proc=PUT": {1, 5},
		"prog=Q": {3, 7}, "vers=V2": {2, 6}, "prog=P vers=V1": {0, 1, 4, 5},
	} {
		synctest.Test(t, func(t *testing.T) {
			var p Proxy
			p.SetRules([]Rule{must(testNames.ParseRule("drop call " + keys))})
			var got []int
			for i := range 8 {
				client := oncrpc.Peer{Addr: netip.MustParseAddrPort(clients[i%4]), Transport: []oncrpc.Transport{oncrpc.UDP, oncrpc.TCP}[i%2]}
				if p.applyRules(&Message{Client: client, Proc: testNames[procs[i%4]]}, true) != nil {
					got = append(got, i)
				}
				time.Sleep(time.Second)
			}
			if !slices.Equal(got, want) {
				t.Errorf("%s hit %v, want %v", keys, got, want)
			}
		})
	}
}

func TestBadNamesNameTheWord(t *testing.T) {
	for _, keys := range []string{"proc=POT", "prog=PUT", "vers=V1", "prog=Q vers=V2", "proc=GET prog=P"} {
		word := keys[strings.LastIndex(keys, " ")+1:]
		if _, err := testNames.ParseRule("drop call " + keys); err == nil || !strings.Contains(err.Error(), `: "`+word+`"`) {
			t.Errorf("%s: got %v, want an error that names %q", keys, err, word)
		}
	}
}

func TestBurstsAndRanges(t *testing.T) {
	faults := func(rule string) (hit []int, times []time.Duration) {
		var p Proxy
		p.SetRules(MustParseRules(rule))
		for i := range 20_000 {
			for _, f := range p.applyRules(&Message{}, true) {
				hit = append(hit, i)
				times = append(times, f.By)
			}
		}
		return hit, times
	}
	// The share that is hit is pN/(1-p+pN), here a quarter.
	if hit, _ := faults("drop call p=0.1 burst=3"); len(hit) < 4600 || len(hit) > 5400 || hit[2] != hit[0]+2 {
		t.Errorf("hit %d of 20,000, first %v", len(hit), hit[:3])
	}
	fixed, _ := faults("delay call p=0.5")
	for _, by := range []string{"10ms-20ms", "10ms..20ms"} {
		hit, times := faults("delay call p=0.5 by=" + by)
		if !slices.Equal(hit, fixed) {
			t.Error("a range changed which messages are hit")
		}
		if least, most := slices.Min(times), slices.Max(times); least.Milliseconds() != 10 || most.Milliseconds() != 19 {
			t.Errorf("by=%s gave %v to %v", by, least, most)
		}
	}
}
