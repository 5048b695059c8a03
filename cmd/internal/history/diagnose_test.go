package history

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/hapax-rpc/hapax/internal/testenv"
)

func checkFile(t *testing.T, name string) Report {
	t.Helper()
	text, err := os.ReadFile("testdata/" + name + ".jsonl")
	testenv.Check(t, err)
	return Check(t.Context(), read(t, string(text)))
}

func TestARepeatIsNamed(t *testing.T) {
	const appendX, putA, putB = `"op":"append","value":"x"`, `"op":"put","value":"a"`, `"op":"put","value":"b"`
	const getA, createA = `"op":"get","result":"a"`, `"op":"create","value":"a","status":"KV_EXIST"`
	for name, test := range map[string]struct{ history, want string }{
		"seen twice":   {inTurn(appendX, `"op":"get","result":"xx"`), "line 1 ran twice: line 2 saw its value more than once"},
		"later twin":   {inTurn(appendX, `"op":"get","result":"xx"`, appendX+`,"result":"xx"`), "line 1 ran twice:"},
		"sees itself":  {inTurn(putA, appendX+`,"result":"ax"`), "line 2 ran twice: the old value"},
		"pending":      {inTurn(appendX+`,"call":0`, `"op":"get","result":"xx"`), "line 1 ran twice:"},
		"create trips": {inTurn(createA, getA), "line 1 ran twice: it was answered KV_EXIST, yet line 2"},
		"swap trips":   {inTurn(putB+`,"revision":1`, `"op":"swap","expect":1,"value":"a","status":"KV_CONFLICT"`, getA), "line 2 ran twice:"},
		"late put":     {inTurn(putA+`,"revision":1`, putB+`,"revision":2`, getA+`,"revision":3`), "line 1 ran twice: it made revision 1"},
		"early put":    {inTurn(putA+`,"revision":2,"call":0,"return":99`, getA+`,"revision":1`), "line 1 ran twice: it was answered with revision 2"},

		"late put, or stale":         {inTurn(putA, putB, getA), "line 3 saw the value that line 1 left, which had changed since: the read is stale, or"},
		"stale read":                 {inTurn(putA+`,"revision":1`, putB+`,"revision":2`, getA+`,"revision":1`), ""},
		"read with no revision":      {inTurn(putA+`,"revision":1,"call":0,"return":99`, getA, putB, getA), ""},
		"empty for missing":          {inTurn(`"op":"get"`), `a get of a missing key has "status":"KV_NOENT"`},
		"a later write is no excuse": {inTurn(`"op":"get","result":"ax","call":0,"return":10`, appendX+`,"result":"a","call":0,"return":15`, putA), "the reply of line 2 does not fit"},
		"lost write":                 {inTurn(appendX, `"op":"append","value":"y","result":"x"`, `"op":"get","result":"x"`), "which had changed since\n"},
		"equal appends":              {inTurn(appendX, appendX+`,"result":"x"`, putA, `"op":"get","result":"xx"`), ""},
		"part of a put":              {inTurn(`"op":"put","value":"axe"`, putB, appendX+`,"result":"axe"`), ""},
		"delete trips":               {inTurn(putA, `"op":"delete","status":"KV_NOENT"`), "line 2 found the key missing: a write was lost, or a delete"},
		"invented value":             {inTurn(putB, getA), ""},
		"across two appends":         {inTurn(`"op":"append","value":"12"`, `"op":"append","value":"13","result":"12"`, putA, `"op":"append","value":"21","result":"1213"`), ""},
		"part of garbage":            {inTurn(appendX, `"op":"get","result":"xerox"`), ""},
		"either create":              {inTurn(createA, createA, getA), ""},
		"another's revision":         {inTurn(putA+`,"revision":1`, putB+`,"revision":2`, getA+`,"revision":2`), ""},
		"revision forgotten":         {inTurn(putA+`,"revision":7`, getA+`,"revision":1`), ""},
	} {
		report := Check(t.Context(), read(t, test.history))
		said := strings.Contains(test.want, "twice")
		if report.Verdict != NotLinearizable || !strings.Contains(report.String(), test.want) ||
			strings.Contains(report.String(), "twice") != said || strings.Contains(pageOf(t, report), "ran twice") != said {
			t.Errorf("%s: want %q in the text and on the page, got %s", name, test.want, report)
		}
	}
}

func TestNoGuessIsMadeWithoutCause(t *testing.T) {
	const putA = `"op":"put","value":"a","revision":1`
	for guess, history := range map[string]string{
		"delete":        inTurn(putA, `"op":"get","status":"KV_NOENT"`),
		"changed since": inTurn(putA, `"op":"put","value":"b","revision":2`, `"op":"get","result":"a","revision":3`), // a proven repeat
	} {
		if report := Check(t.Context(), read(t, history)); report.Verdict != NotLinearizable || strings.Contains(report.String(), guess) {
			t.Errorf("want a violation without %q, got %s", guess, report)
		}
	}
}

func TestSuspectsAreBounded(t *testing.T) {
	part := Part{
		Ops:    slices.Repeat([]*Op{{Kind: Append, Value: "x"}}, 2*maxSuspects),
		Misfit: &read(t, inTurn(`"op":"get","result":"x"`))[0],
	}
	if n := len(suspects(&part, register{})); n != maxSuspects {
		t.Errorf("%d suspects are examined", n)
	}
}

func TestAWriteThatRanAgainMuchLaterIsShown(t *testing.T) {
	lines := slices.Concat([]string{`"op":"append","value":"x"`}, slices.Repeat([]string{`"op":"get","result":"x"`}, drawnOps), []string{`"op":"get","result":"xx"`})
	report := Check(t.Context(), read(t, inTurn(lines...)))
	if !strings.Contains(report.String(), `line 1, client 0: append "k" "x"`) || !strings.Contains(pageOf(t, report), `id="part-1-line-1"`) {
		t.Errorf("line 1 is not in both the page and %s", report)
	}
	part := report.Parts[0]
	part.Misfit = &Op{Kind: Put, Value: "x"}
	if n := len(witnesses(&part, part.Misfit)); n != maxSuspects {
		t.Errorf("%d witnesses are examined", n)
	}
}

// Among many callers, one append runs twice, or one read is wrong.
func TestTheCulpritIsFoundInACrowd(t *testing.T) {
	for seed := range 200 {
		r := rand.New(rand.NewPCG(uint64(seed), 1))
		revisions, doubled := seed%2, seed%4 < 2
		w := workload{ops: 100, keys: 1, overlap: 4 + 28*int64(revisions), revisions: float64(revisions), kinds: []Kind{Get, Append}}
		if doubled {
			w.doubled = 30 + r.IntN(40)
		}
		ops := w.history(r)
		wrong := 70 + slices.IndexFunc(ops[70:], func(o Op) bool { return o.Kind == Get })
		if !doubled {
			ops[wrong].Result = "never written"
		}
		part := Check(t.Context(), ops).Parts[0]
		if doubled && (part.Repeat == nil || part.Repeat.Write.Line != w.doubled) {
			t.Errorf("seed %d: line %d ran twice, but got %v", seed, w.doubled, part.Repeat)
		}
		if !doubled && (part.Misfit != &ops[wrong] || part.Repeat != nil) {
			t.Errorf("seed %d: line %d is at fault, but got %v and %v", seed, wrong+1, part.Misfit, part.Repeat)
		}
	}
}

func TestTheCasesAreExplained(t *testing.T) {
	for name, want := range map[string][]string{
		"slow-bystander": {"the reply of line 202 does not fit"},
		"long-japanese":  {`from byte 195 on, line 2 saw "丁東京`, `and not "一東京`, "丁目一東京", "丁目丁東京"},
		"spaces":         {`"a  b"`, `from byte 2 on, line 2 saw "b" and not " b"`},
	} {
		text := checkFile(t, name).String()
		for _, words := range want {
			if !strings.Contains(text, words) {
				t.Errorf("%s: %s is not in %s", name, words, text)
			}
		}
	}
}

func TestTextsThatLookAlikeAreSpeltOut(t *testing.T) {
	for seen, want := range map[string]string{`cafe\u0301 x`: `"e\u0301 x" and not "\u00e9 x"`, `café\u00a0x`: `"\u00a0x" and not " x"`} {
		report := Check(t.Context(), read(t, inTurn(`"op":"put","value":"café x"`, `"op":"get","result":"`+seen+`"`)))
		if !strings.Contains(report.String(), want) {
			t.Errorf("%s is not in %s", want, report)
		}
	}
}

func TestLongKeysAreToldApart(t *testing.T) {
	get := func(middle string) string { return fmt.Sprintf(`"op":"get","key":"%050d%s%050d"`, 0, middle, 0) }
	parts := Check(t.Context(), read(t, inTurn(get("a"), get("b")))).Parts
	if !strings.Contains(parts[0].Subject, "0a0") || !strings.Contains(parts[1].Subject, "0b0") {
		t.Errorf("got %s and %s", parts[0].Subject, parts[1].Subject)
	}
}

func TestLongValuesAreToldApart(t *testing.T) {
	put := func(middle string) string { return fmt.Sprintf(`"op":"put","value":"%050d%s%050d"`, 0, middle, 0) }
	for want, middles := range map[string][3]string{"0a0": {"a", "b", "c"}, "(101 bytes)": {"", "0", "00"}} {
		text := Check(t.Context(), read(t, inTurn(put(middles[0]), put(middles[1]), put(middles[2]), `"op":"get","status":"KV_NOENT"`))).String()
		if !strings.Contains(text, want) {
			t.Errorf("%s is not in %s", want, text)
		}
	}
}

func TestHugeCharactersAreCutBetweenRunes(t *testing.T) {
	if got := Quote(strings.Repeat("e"+strings.Repeat("\u0301", 40), 100)); strings.Contains(got, `\x`) {
		t.Error(got)
	}
}

func TestQuoteKeepsScriptsAsTheyAre(t *testing.T) {
	const family = "👩\u200d👩\u200d👧"
	for text, want := range map[string]string{
		"می\u200cخواهم\u3000x":        "\"می\u200cخواهم\u3000x\"",
		"a\u200db\u202e\x1b é\\u200d": `"a\u200db\u202e\x1b é\\u200d"`,
		strings.Repeat(family, 49):    `"` + strings.Repeat(family, 24) + "…" + strings.Repeat(family, 24) + `"`,
	} {
		if got := Quote(text); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestShortenedTextsStillDiffer(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		character := rapid.SampledFrom([]string{"a", "b", " ", "東", "二", "e\u0301", "e\u0300", "🙂"})
		run := rapid.Custom(func(t *rapid.T) string {
			return strings.Repeat(character.Draw(t, "character"), rapid.IntRange(0, 90).Draw(t, "count"))
		})
		start, end := run.Draw(t, "start"), run.Draw(t, "end")
		a, b := start+run.Draw(t, "a")+end, start+run.Draw(t, "b")+end
		q := quoter{}
		q.tellApart([]string{a, b})
		if got := q.quote(a); (got == q.quote(b)) != (a == b) || strings.Contains(got, `\x`) || strings.Contains(got, "…\u0301") {
			t.Fatalf("got %s and %s", got, q.quote(b))
		}
	})
}
