package history

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

var rounds = flag.Int("rounds", 10_000, "random histories to hold against brute force")

func read(t *testing.T, text string) []Op {
	t.Helper()
	ops, err := Read(strings.NewReader(text))
	if err != nil {
		t.Fatal(err)
	}
	return ops
}

// inTurn gives each operation an interval after the one before, unless it has its own.
func inTurn(lines ...string) string {
	var b strings.Builder
	for i, line := range lines {
		if !strings.Contains(line, `"call"`) {
			line += fmt.Sprintf(`,"call":%d,"return":%d`, 10*i, 10*i+5)
		}
		if !strings.Contains(line, `"key"`) {
			line += `,"key":"k"`
		}
		fmt.Fprintf(&b, "{%s}\n", line)
	}
	return b.String()
}

func TestVerdicts(t *testing.T) {
	const putA, putB, getA = `"op":"put","value":"a"`, `"op":"put","value":"b"`, `"op":"get","result":"a"`
	for name, test := range map[string]struct {
		history string
		stuck   int // a line that must be named, or 0 if linearizable
	}{
		"empty":                        {"", 0},
		"keys start missing":           {inTurn(`"op":"get"`), 1},
		"stale read":                   {inTurn(putA, putB, getA), 3},
		"stale read by revision":       {inTurn(putA+`,"revision":1`, putB+`,"revision":2`, getA+`,"revision":1`), 3},
		"touching times overlap":       {inTurn(putA, putB, getA+`,"call":15,"return":20`), 0},
		"append twice":                 {inTurn(`"op":"append","value":"x"`, `"op":"get","result":"xx"`), 2},
		"pending, late":                {inTurn(putA+`,"call":0`, putB, getA), 0},
		"pending, never":               {inTurn(putA+`,"status":"KV_UNKNOWN"`, `"op":"get","status":"KV_NOENT"`), 0},
		"pending, twice":               {inTurn(putA+`,"call":0`, getA, putB, getA), 4},
		"pending, early":               {inTurn(getA, putA+`,"call":10`), 1},
		"refused":                      {inTurn(putA+`,"status":"KV_UNAVAILABLE"`, getA), 2},
		"revision falls":               {inTurn(putA+`,"revision":5`, `"op":"delete"`, putB+`,"revision":5`), 3},
		"two creators":                 {inTurn(`"op":"create"`, `"op":"create"`), 2},
		"create repeated":              {inTurn(`"op":"create","verifier":"v"`, `"op":"create","verifier":"v"`), 0},
		"create repeats a pending one": {inTurn(`"op":"create","value":"a","verifier":"v","call":0`, `"op":"create","value":"b","verifier":"v"`, getA), 0},
		"two swaps win":                {inTurn(putA, `"op":"swap","expect":1`, `"op":"swap","expect":1`), 3},
		"ids with a gap":               {inTurn(`"op":"id","id":3`, `"op":"id","id":6`), 0},
		"id repeated":                  {inTurn(`"op":"id","id":3,"call":0,"return":20`, `"op":"id","id":3`), 2},
		"ids fall":                     {inTurn(`"op":"id","id":6`, `"op":"id","id":3`), 2},
		"list misses a key":            {inTurn(putA, `"op":"list"`), 2},
		"list invents a key":           {inTurn(`"op":"list","keys":["x"]`), 1},
		"list out of order":            {inTurn(putA, putA+`,"key":"j"`, `"op":"list","keys":["k","j"]`), 3},
		"list by pages":                {inTurn(putA, putA+`,"key":"j"`, `"op":"list","keys":["j"],"more":true`, `"op":"list","after":"j","keys":["k"]`), 0},
		"list at two moments":          {inTurn(putA+`,"key":"j"`, putA, `"op":"list","keys":["k"],"call":0,"return":99`), 3},
	} {
		report := Check(t.Context(), read(t, test.history))
		if (report.Verdict == Linearizable) != (test.stuck == 0) {
			t.Errorf("%s: %s", name, report)
		}
		if _, stuck, _ := strings.Cut(report.String(), "cannot be ordered"); test.stuck != 0 && !strings.Contains(stuck, fmt.Sprintf("line %d,", test.stuck)) {
			t.Errorf("%s: line %d is not named in %s", name, test.stuck, report)
		}
	}
}

func TestAgreesWithBruteForce(t *testing.T) {
	defer func(size int) { windowSize = size }(windowSize)
	seen := map[Verdict]int{}
	for seed := range *rounds {
		r := rand.New(rand.NewPCG(uint64(seed), 0))
		windowSize = 1 + r.IntN(4)
		kinds := [][]Kind{allKinds, {Put, Put, Delete, List, List}}[seed%2]
		ops := workload{ops: 3 + r.IntN(6), keys: 1 + r.IntN(3), overlap: 1 + r.Int64N(3), pending: r.Float64() / 2,
			revisions: float64(r.IntN(3)) / 2, values: r.IntN(4), kinds: kinds}.history(r)
		for range r.IntN(3) {
			a, b := &ops[r.IntN(len(ops))], &ops[r.IntN(len(ops))]
			switch {
			case a.Kind == List:
				a.Keys = slices.DeleteFunc([]string{"k0", "k1", "k2"}, func(string) bool { return r.IntN(2) == 0 })
			case r.IntN(2) == 0:
				a.Value, b.Value = b.Value, a.Value
			default:
				a.Call, a.Return, b.Call, b.Return = b.Call, b.Return, a.Call, a.Return
			}
		}
		want := NotLinearizable
		if bruteForce(store{entries: map[string]entry{}}, ops) {
			want = Linearizable
		}
		seen[want]++
		if got := Check(t.Context(), ops); got.Verdict != want {
			text, _ := json.Marshal(ops)
			t.Fatalf("seed %d: want %s, got %s%s", seed, want, got, strings.ReplaceAll(string(text), "},", "}\n"))
		}
	}
	if seen[Linearizable] < *rounds/10 || seen[NotLinearizable] < *rounds/10 {
		t.Errorf("too one-sided a sample: %v", seen)
	}
}

var hardWorkloads = map[string]workload{
	"plain":         {ops: 100_000, keys: 100, overlap: 16, kinds: []Kind{Get, Put, Append}},
	"one hot key":   {ops: 100_000, keys: 1, overlap: 32, revisions: 1, kinds: []Kind{Get, Get, Put, Append}},
	"crashes":       {ops: 100_000, keys: 5, overlap: 8, pending: 0.1, revisions: 1, kinds: []Kind{Get, Put, Append, Append, ID}},
	"no revisions":  {ops: 100_000, keys: 5, overlap: 4, pending: 0.1, kinds: []Kind{Get, Put, Append, Append}},
	"only appends":  {ops: 10_000, keys: 5, overlap: 8, pending: 0.3, kinds: []Kind{Append}},
	"128 callers":   {ops: 100_000, keys: 1, overlap: 128, revisions: 1, kinds: allKinds},
	"every command": {ops: 100_000, keys: 30, overlap: 8, pending: 0.02, revisions: 1, kinds: allKinds},
}

// The search's budget is counted in states, so this does not depend on speed.
func TestDecidesLongHistories(t *testing.T) {
	for name, w := range hardWorkloads {
		t.Run(name, func(t *testing.T) {
			w.ops /= 10
			ops := w.history(rand.New(rand.NewPCG(1, 0)))
			if report := Check(t.Context(), ops); report.Verdict != Linearizable {
				t.Fatal(report)
			}
			last := len(ops) - 1
			for !ops[last].sawValue() {
				last--
			}
			ops[last].Result += "never written"
			if report := Check(t.Context(), ops); report.Verdict != NotLinearizable || !strings.Contains(report.String(), "never written") {
				t.Fatal(report)
			}
		})
	}
}

func BenchmarkCheck(b *testing.B) {
	for name, w := range hardWorkloads {
		b.Run(name, func(b *testing.B) {
			ops := w.history(rand.New(rand.NewPCG(1, 0)))
			for b.Loop() {
				if report := Check(b.Context(), ops); report.Verdict != Linearizable {
					b.Fatal(report)
				}
			}
		})
	}
}

func TestLongValuesShowWhereTheyDiffer(t *testing.T) {
	pad := strings.Repeat(".", 50)
	report := Check(t.Context(), read(t, inTurn(`"op":"put","value":"`+pad+pad+`"`, `"op":"get","result":"`+pad+"x"+pad+`"`)))
	if want := `from byte 50 on, line 2 saw "x...`; !strings.Contains(report.String(), want) {
		t.Error(report)
	}
}

func TestOutOfTimeIsNotAPass(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if report := Check(ctx, read(t, inTurn(`"op":"put"`))); report.Verdict != Undecided {
		t.Error(report)
	}
}

func TestUsersTextStaysText(t *testing.T) {
	const text = `</text><script>\u001b[2J`
	report := Check(t.Context(), read(t, inTurn(`"op":"put","key":"`+text+`","value":"`+text+`"`, `"op":"get","key":"`+text+`"`)))
	var page strings.Builder
	if err := report.WriteHTML(&page); err != nil {
		t.Fatal(err)
	}
	if html := page.String(); strings.Contains(html, "<script") || !strings.Contains(html, "&lt;script&gt;") {
		t.Errorf("markup reached the page:\n%s", html)
	}
	if strings.Contains(report.String(), "\x1b") {
		t.Errorf("an escape reached the terminal: %q", report)
	}
}
