package fault

import (
	"reflect"
	"slices"
	"strings"
	"testing"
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
