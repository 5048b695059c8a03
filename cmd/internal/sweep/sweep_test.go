package sweep

import (
	"context"
	"encoding/csv"
	"encoding/json"
	"encoding/xml"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/oncrpc/fault"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func configOf(t *testing.T, schemes string, calls int64, vary ...string) Config {
	t.Helper()
	c := Config{Schemes: strings.Fields(schemes), Repeats: 1, Network: "udp", Calls: calls, Timeout: time.Minute, MaxTime: time.Minute, Seed: 1}
	for _, text := range vary {
		axis, err := ParseAxis(text)
		check(t, err)
		c.Axes = append(c.Axes, axis)
	}
	c.DiscardEarly = !SetsTiming(c.Axes)
	return c
}

func run(t *testing.T, schemes string, calls int64, vary ...string) Rows {
	t.Helper()
	rows, err := Run(t.Context(), configOf(t, schemes, calls, vary...))
	check(t, err)
	return rows
}

// backOff keeps a busy machine from drowning in the copies of a short, fixed timer.
const backOff = "backoff=2"

// A write runs again if and only if the reply to its first run is lost. Counting every
// further run would give loss/(1−loss), which at 0.3 is far outside the tolerance.
func TestWithNoCacheTheShareDoubledIsTheLoss(t *testing.T) {
	t.Parallel()
	const calls = 1500
	for _, c := range []struct{ loss, burst float64 }{{0, 1}, {0.1, 1}, {0.3, 1}, {0.2, 3}} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			t.Parallel()
			tolerance := 4 * math.Sqrt(c.burst*c.loss*(1-c.loss)/calls) // standard deviations
			config := configOf(t, "none", calls, fmt.Sprint("loss=", c.loss), fmt.Sprint("burst=", c.burst), backOff, "retransmit=20ms", "clients=32")
			config.DiscardEarly = true
			rows, err := Run(t.Context(), config)
			check(t, err)
			if rows[0].Calls != calls || math.Abs(float64(rows[0].Doubled)/calls-c.loss) > tolerance {
				t.Errorf("want a share of %v ± %.3f:\n%v", c.loss, tolerance, rows)
			}
		})
	}
}

func TestEarlyCopiesDoubleWritesUnlessTheyAreDiscarded(t *testing.T) {
	t.Parallel()
	// The timer runs out twice before the reply can come. TCP loses no copy to a full buffer.
	c := configOf(t, "none", 20, "delay=100ms", "retransmit=20ms", "backoff=8")
	c.Network = "tcp"
	kept, err := Run(t.Context(), c)
	check(t, err)
	if r := kept[0]; r.Doubled == 0 || r.Early == 0 || r.Discarded != 0 {
		t.Errorf("\n%v", kept)
	}
	c.DiscardEarly = true
	discarded, err := Run(t.Context(), c)
	check(t, err)
	if r := discarded[0]; r.Doubled != 0 || r.Early == 0 || r.Discarded != r.Early || r.Retransmissions >= r.Early {
		t.Errorf("\n%v", discarded)
	}
}

func TestWhichCopiesAreEarly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newEarlyFilter(true, time.Second)
		see := func(x oncrpc.Exchange, outcome oncrpc.Outcome) {
			x.Received = time.Now()
			x.Outcome = outcome
			f.Observe(&x)
		}
		expect := func(early bool, after string) {
			t.Helper()
			if got := f.script(fault.Message{}) != nil; got != early {
				t.Errorf("after %s, a copy is early: %v", after, got)
			}
		}
		call, reply := oncrpc.Exchange{Call: []byte{}}, oncrpc.Exchange{Reply: []byte{}}
		see(call, fault.Forwarded)
		expect(false, "a call that is not measured")
		f.setMeasuring(true)
		see(call, "dropped")
		expect(false, "a lost call")
		see(call, "delayed")
		expect(true, "a call")
		see(reply, "dropped")
		expect(false, "a lost reply")
		see(call, fault.Forwarded)
		see(call, fault.Forwarded)
		see(reply, "dropped")
		expect(true, "a lost reply to the first of two copies")
		time.Sleep(2 * time.Second)
		expect(false, "the longest trip")
		see(call, fault.Forwarded)
		see(reply, "dropped")
		expect(false, "a lost reply to the only copy within the longest trip")
		see(call, fault.Forwarded)
		see(reply, fault.Forwarded)
		f.setMeasuring(false)
		expect(true, "a reply")
	})
}

func TestOnlyLossAndTheCacheLeaveTheTimingAlone(t *testing.T) {
	for _, s := range Settings {
		want := s != loss && s != burst && !strings.HasPrefix(s.Name, "drc-")
		if got := SetsTiming([]Axis{{Setting: loss}, {Setting: s}}); got != want {
			t.Errorf("%s: got %v", s.Name, got)
		}
	}
}

func TestEverySchemeButNoneRunsAWriteOnce(t *testing.T) {
	t.Parallel()
	for _, network := range []string{"udp", "tcp"} {
		c := configOf(t, "none drc clerk session", 100, "loss=0.2", "retransmit=5ms", backOff, "backoff-max=1s", "clients=10")
		c.Network = network
		rows, err := Run(t.Context(), c)
		check(t, err)
		for _, r := range rows {
			if (r.Doubled > 0) != (r.Scheme == "none") || r.Retransmissions == 0 || r.Unanswered != 0 || r.Goodput <= 0 {
				t.Errorf("%s on %s:\n%v", r.Scheme, network, rows)
			}
		}
	}
}

func TestACacheThatForgetsDoublesWrites(t *testing.T) {
	t.Parallel()
	for _, vary := range []string{"drc-entries=0,10000", "drc-entries=1,10000", "drc-bytes=2KiB,1MiB", "drc-ttl=1ms,1h"} {
		rows := run(t, "drc", 150, vary, "loss=0.15", "retransmit=20ms", backOff, "clients=32")
		if rows[0].Doubled == 0 || rows[1].Doubled != 0 {
			t.Errorf("\n%v", rows)
		}
	}
}

func TestCopiesStillOnTheirWayAreCounted(t *testing.T) {
	t.Parallel()
	// The copy leaves 100 ms before the reply comes, and reaches the server 50 ms after.
	rows := run(t, "none", 1, "delay=150ms", "retransmit=200ms")
	if r := rows[0]; (r.Doubled == 1) != (r.Retransmissions > 0) || r.Latency.P50 < 299e3 {
		t.Errorf("\n%v", rows)
	}
}

func TestCallsThatRunOutOfTriesAreCounted(t *testing.T) {
	t.Parallel()
	rows := run(t, "none", 100, "tries=1", "loss=0.5")
	if r := rows[0]; r.Calls != 100 || r.Unanswered < 50 || r.Doubled != 0 || r.Retransmissions != 0 {
		t.Errorf("\n%v", rows)
	}
}

func TestEachRepeatMeetsOtherFaults(t *testing.T) {
	t.Parallel()
	// With one try, the seed alone decides how many calls go unanswered.
	c := configOf(t, "none", 50, "loss=0.5", "tries=1", "retransmit=200ms")
	c.Repeats = 3
	rows, err := Run(t.Context(), c)
	check(t, err)
	if rows[0].Unanswered == rows[1].Unanswered && rows[1].Unanswered == rows[2].Unanswered {
		t.Errorf("\n%v", rows)
	}
}

func TestTheClientGetsItsSettings(t *testing.T) {
	c := configOf(t, "clerk", 1, "retransmit=7ms", "backoff=1.5", "backoff-max=2s", "jitter=0.25", "tries=4", "adaptive=1")
	got := dialerFor("clerk", grid(c.Axes)[0]).RPC
	want := oncrpc.Backoff{Factor: 1.5, Max: 2 * time.Second, Jitter: 0.25, Tries: 4, Adaptive: true}
	if got.Backoff != want || got.Retransmit != 7*time.Millisecond {
		t.Errorf("got %+v", got)
	}
}

func TestAnInterruptKeepsTheFinishedRuns(t *testing.T) {
	t.Parallel()
	ctx, interrupt := context.WithCancel(t.Context())
	c := configOf(t, "drc", 100, "loss=0,0.99")
	c.Progress = func(run string, _ int64) {
		if run == "drc loss=0.99" {
			time.AfterFunc(100*time.Millisecond, interrupt)
		}
	}
	rows, err := Run(ctx, c)
	if len(rows) != 1 || !errors.Is(err, context.Canceled) {
		t.Errorf("got %v:\n%v", err, rows)
	}
}

// madeUpRows has a row for each run of c, whose three repeats double 10%, 40% and 90%.
func madeUpRows(c Config) (rows Rows) {
	for _, scheme := range c.Schemes {
		for _, point := range grid(c.Axes) {
			for repeat := 1; repeat <= 3; repeat++ {
				rows = append(rows, Row{scheme, point, repeat, Figures{Calls: 100, Doubled: int64(10 * repeat * repeat), Goodput: 2.5}})
			}
		}
	}
	return rows
}

func TestFiles(t *testing.T) {
	rows := madeUpRows(configOf(t, "none session", 0, "loss=0.1", "delay=100ms,1ms,10ms", "clients=1,8"))
	dir := t.TempDir()
	check(t, rows.WriteFiles(dir))

	file, err := os.Open(filepath.Join(dir, CSVFile))
	check(t, err)
	defer file.Close()
	records, err := csv.NewReader(file).ReadAll()
	check(t, err)
	var objects []map[string]any
	encoded, err := json.Marshal(rows)
	check(t, err)
	check(t, json.Unmarshal(encoded, &objects))
	if len(records) != 1+36 || len(objects) != 36 || objects[0]["delay"] != 0.1 || objects[3]["clients"] != 8.0 {
		t.Fatalf("%d records, and %s", len(records), encoded)
	}
	for i, object := range objects {
		for name, value := range object["latency_us"].(map[string]any) {
			object["latency_"+name+"_us"] = value
		}
		for column, name := range records[0] {
			if got := records[i+1][column]; got != fmt.Sprint(object[name]) {
				t.Fatalf("row %d has the %s %s in CSV, and %v in JSON", i, name, got, object[name])
			}
		}
	}

	for _, c := range charts {
		data, err := os.ReadFile(filepath.Join(dir, c.file))
		check(t, err)
		var svg struct {
			Texts  []string `xml:"g>text"`
			Turned []string `xml:"g>g>text"`
		}
		check(t, xml.Unmarshal(data, &svg))
		for _, want := range []string{c.title, c.label, "delay each way (ms), log scale", "100", "loss=0.1", "none clients=1", "session clients=8"} {
			if !slices.Contains(svg.Texts, want) && !slices.Contains(svg.Turned, want) {
				t.Errorf("%s lacks %q: %q", c.file, want, svg.Texts)
			}
		}
	}
}

func TestAPointHasTheMeanAndTheSpreadOfItsRepeats(t *testing.T) {
	l := madeUpRows(configOf(t, "drc", 0, "delay=20ms,5ms")).layOut()
	s := l.summarise(l.curves[0], charts[0])
	if got, want := fmt.Sprintf("%.1f %.1f", s.XYs, s.YErrors), "[{5.0 46.7} {20.0 46.7}] [{36.7 43.3} {36.7 43.3}]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestAPlotSaysThatCopiesWereDiscarded(t *testing.T) {
	rows := madeUpRows(configOf(t, "drc", 0, "loss=0,0.1"))
	for discarded := range uint64(2) {
		rows[1].Discarded = discarded
		if caption := rows.layOut().caption; strings.Contains(caption, "discarded") != (discarded > 0) {
			t.Errorf("with %d discarded: %s", discarded, caption)
		}
	}
}

func TestASinglePointCanBePlotted(t *testing.T) {
	for _, vary := range []string{"loss=0", "clients=1", "drc-bytes=1MiB"} {
		check(t, madeUpRows(configOf(t, "drc", 0, vary))[:1].WriteFiles(t.TempDir()))
	}
}

func TestParseAxis(t *testing.T) {
	for text, want := range map[string][]float64{
		"loss=0,.5,1e-2":          {0, 0.5, 0.01},
		" Delay = 0, 5MS ,1.5s\r": {0, 0.005, 1.5},
		"drc-bytes=4KiB,2000":     {4096, 2000},
	} {
		if axis, err := ParseAxis(text); err != nil || !reflect.DeepEqual(axis.Values, want) {
			t.Errorf("%q: got %v, %v", text, axis.Values, err)
		}
	}
	for text, word := range map[string]string{
		"los=0.1": `"los"`, "loss": "no values", "loss=0,,1": `""`, "loss=1": `"1"`, "loss=NaN": `"NaN"`, "loss=-0.1": `"-0.1"`,
		"loss=0.1,0.10": `"0.10" twice`, "delay=5": `"5"`, "clients=0": `"0"`, "clients=1.5": `"1.5"`, "backoff=0.5": `"0.5"`,
		"loss=" + strings.Repeat(",", MaxRuns): "more than 10000 values",
	} {
		if _, err := ParseAxis(text); err == nil || !strings.Contains(err.Error(), word) {
			t.Errorf("%q: got %v, want it to name %s", text, err, word)
		}
	}
}

func TestParseSchemes(t *testing.T) {
	for words, want := range map[string]string{
		"all": "[none drc clerk session]", "DRC none": "[drc none]", "all drc": `named "all"`, "drc DRC": "twice", "": "at least one",
	} {
		if got := fmt.Sprint(ParseSchemes(strings.Fields(words))); !strings.Contains(got, want) {
			t.Errorf("%q: got %s, want %s", words, got, want)
		}
	}
}

func TestASweepThatCannotBeMadeIsRefused(t *testing.T) {
	c := configOf(t, "none drc", 1, "loss=0,0.1")
	for repeats, want := range map[int]int{MaxRuns / 4: MaxRuns, MaxRuns/4 + 1: 0, math.MaxInt: 0} {
		c.Repeats = repeats
		if runs, err := c.Runs(); runs != want || (err == nil) != (want > 0) {
			t.Errorf("%d repeats: %d runs, %v", repeats, runs, err)
		}
	}
	if _, err := configOf(t, "drc", 1, "loss=0", "burst=1", "loss=0.1").Runs(); !strings.Contains(fmt.Sprint(err), "loss is varied twice") {
		t.Errorf("got %v", err)
	}
}

func FuzzParseAxis(f *testing.F) {
	for _, seed := range []string{"loss=0,1e-300,0.99", "delay=1ns,10s", "burst=3", "drc-bytes=1.5MiB"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		axis, err := ParseAxis(text)
		if err != nil {
			return
		}
		for _, point := range grid([]Axis{axis}) {
			rulesFor(point) // must not panic
			if again, err := ParseAxis(point.String()); err != nil || again.Values[0] != point[0].Number {
				t.Errorf("%v was read back as %v, %v", point, again.Values, err)
			}
		}
	})
}
