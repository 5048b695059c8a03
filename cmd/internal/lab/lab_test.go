package lab

import (
	"bytes"
	"flag"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gopacket/gopacket/pcapgo"

	"github.com/hapax-rpc/hapax/cmd/internal/history"
	"github.com/hapax-rpc/hapax/internal/testenv"
	"github.com/hapax-rpc/hapax/internal/wire"
)

var update = flag.Bool("update", false, "write the diagram in docs/ afresh")

func runLab(t *testing.T, config Config) Results {
	t.Helper()
	config.Executable = testenv.Hapax(t)
	results, err := Run(t.Context(), config)
	if err != nil {
		t.Fatal(err)
	}
	if !results.AsExpected() {
		t.Error(results)
	}
	return results
}

// outcomes spells each run as its executions, with a ! if it is not linearizable.
func outcomes(results Results, experiment string) string {
	var words []string
	for _, r := range results {
		if r.Experiment == experiment {
			words = append(words, strings.TrimPrefix(fmt.Sprintf("%s:%d", r.Variant, r.Executed), ":"))
			if !r.Linearizable {
				words[len(words)-1] += "!"
			}
		}
	}
	return strings.Join(words, " ")
}

func TestLab(t *testing.T) {
	out := t.TempDir()
	testenv.Check(t, os.WriteFile(filepath.Join(out, "crash-drc.pcapng"), nil, 0o600)) // from an earlier report
	results := runLab(t, Config{Seed: 1, Out: out})

	t.Run("harm", func(t *testing.T) { checkHarm(t, results) })
	t.Run("counts", func(t *testing.T) { checkCounts(t, results, out) })
	t.Run("permissions", func(t *testing.T) { checkPermissions(t, out) })

	t.Run("outcomes", func(t *testing.T) {
		for experiment, want := range map[string]string{
			"lost-reply":       "2! 1 1 1 1",
			"duplicate":        "2! 1 1 1 1",
			"late-copy":        "2! 1 1 1 1",
			"new-port":         "2! 2! 1 1 2!",
			"new-xid":          "2! 2! 1 1 2!",
			"eviction":         "2! 2! 1 1 2!",
			"crash":            "2! 2! 1 1 1",
			"expiry":           "2! 2! 2! 1 2!",
			"xid-collision":    "scope-host:0! default:1",
			"exclusive-create": "no-verifier:1! verifier:1",
			"ids":              "shards:0! one-counter:0 crash:0",
			"stamps":           "lost:0 doubled:2! doubled-cached:1 concurrent:1 limits:0 order:1",
			"quorum-read":      "no-write-back:1! write-back:3 reader-dies:2 writers-fork:2! writers-ask:3 members-switch:2! members-joint:5",
			"failover":         "",
		} {
			if got := outcomes(results, experiment); got != want {
				t.Errorf("%s: got %q, want %q", experiment, got, want)
			}
		}
		for i, r := range results[:40] {
			if r.Sent != 2 || r.Scheme != Schemes[i%5] || r.Unknown != (r.Name() == "expiry-session") {
				t.Errorf("%+v", r)
			}
		}
	})

	t.Run("files", func(t *testing.T) {
		page := string(readFile(t, out, ReportFile))
		if strings.Count(page, "<svg") != 2*(len(results)+1) || strings.Contains(page, "<script") || strings.Contains(page, `src=`) {
			t.Error("the page lacks a diagram, or needs more than itself")
		}
		for _, want := range []string{">sent twice, ran twice, changed the key once<", ">sent twice, ran once<", ">sent once, never ran<", ">never arrived<"} {
			if !strings.Contains(page, want) {
				t.Errorf("no card says %s", want)
			}
		}
		for _, r := range results {
			ops, err := history.Read(bytes.NewReader(readFile(t, out, r.Name()+".jsonl")))
			checked := history.Check(t.Context(), ops)
			if err != nil || len(ops) == 0 || (checked.Verdict == history.Linearizable) != r.Linearizable {
				t.Errorf("%s: its history of %d operations disagrees (%v)", r.Name(), len(ops), err)
			}
			if c := (card{Result: r}); strings.Contains(checked.String(), "ran twice") && c.Census() != "" && c.ran() < 2 {
				t.Errorf("%s: the card says %q, and the checker %s", r.Name(), c.Counts(), checked)
			}
			if !bytes.Contains(readFile(t, out, r.Name()+".pcapng"), []byte("forwarded")) {
				t.Errorf("%s: its capture is empty", r.Name())
			}
		}
	})

	t.Run("captures", func(t *testing.T) {
		for name, want := range map[string]string{
			"lost-reply-none": "executed; executed",
			"lost-reply-drc":  "executed; replayed",
			"duplicate-drc":   "executed; delayed, waited",
			"late-copy-clerk": "delayed, refused KV_STALE; executed",
			"new-xid-session": "executed; new-xid, replayed",
			"crash-drc":       "executed; delayed, executed",
			"crash-clerk":     "executed; delayed, replayed",
			"expiry-session":  "executed; delayed, refused KV_BADSESSION",
		} {
			if got := copiesOfWrite(t, readFile(t, out, name+".pcapng")); got != want {
				t.Errorf("%s: got %q, want %q", name, got, want)
			}
		}
	})

	t.Run("diagram in the docs", func(t *testing.T) {
		drawn, path := readFile(t, out, "lost-reply-drc.svg"), filepath.Join(testenv.Root(t), "docs", "lost-reply.svg")
		if *update {
			os.WriteFile(path, drawn, 0o666)
		}
		if !slices.Equal(strings.Fields(string(drawn)), strings.Fields(string(readFile(t, path)))) {
			t.Errorf("%s is out of date: run this test with -update", path)
		}
	})
}

// copiesOfWrite returns the comments on the copies of the
// first write in a capture on UDP.
func copiesOfWrite(t *testing.T, capture []byte) string {
	t.Helper()
	file, err := pcapgo.NewNgReader(bytes.NewReader(capture), pcapgo.DefaultNgReaderOptions)
	if err != nil {
		t.Fatal(err)
	}
	var write content
	var comments []string
	for {
		packet, _, options, err := file.ReadPacketDataWithOptions()
		if err != nil {
			return strings.Join(comments, "; ")
		}
		call := payloadOf(packet)
		if _, err := wire.ParseCall(call); err == nil && write == "" && decodeRequest(call).writes() {
			write = contentOf(call)
		}
		if contentOf(call) == write {
			comments = append(comments, options.Comments[0])
		}
	}
}

func readFile(t *testing.T, path ...string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(path...))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestASurpriseIsReported(t *testing.T) {
	wrong := lostReply.trials[0]
	wrong.executed, wrong.linearizable = 1, true
	result, err := attempt(t.Context(), Config{}, choice{"lost-reply", wrong})
	if want := "Unexpected: the write ran twice, not once; the history is not linearizable."; err != nil || result.AsExpected || result.Why != want {
		t.Errorf("got %+v, %v", result, err)
	}
}

func TestKeysAndValuesStayText(t *testing.T) {
	result, err := attempt(t.Context(), Config{}, choice{"lost-reply", trial{scheme: DRC, perform: func(r *run) {
		c := r.client("<i>", r.usualServer(""))
		c.do(put("</text><script>", "<img src=x>"))
		r.observe("%s", c.do(get("</text><script>")).Result)
	}}})
	out := t.TempDir()
	if err != nil || (Results{result}).writeReport(Config{Out: out}) != nil {
		t.Fatal(err)
	}
	page := string(readFile(t, out, ReportFile))
	for _, markup := range []string{"<i", "<script", "<img"} {
		if strings.Contains(page, markup) || !strings.Contains(page, "&lt;"+markup[1:]) {
			t.Errorf("%s is not on the page as text", markup)
		}
	}
}

func TestClockFailsRatherThanWraps(t *testing.T) {
	c := clock{stamp: stamp{math.MaxUint64 - 1, "A"}}
	if first, second := c.tick(), c.tick(); first != nil || second == nil || c.count != math.MaxUint64 {
		t.Errorf("got %v, %v and the count %d", first, second, c.count)
	}
}

func TestFailover(t *testing.T) {
	if got := outcomes(runLab(t, Config{Name: "failover"}), "failover"); got != "2! 2! 1 1 1" {
		t.Errorf("got %q", got)
	}
}

func TestClusterChaos(t *testing.T) {
	if got := outcomes(runLab(t, Config{Name: "cluster-chaos", Scheme: Session, Seed: 1}), "cluster-chaos"); got != "1" {
		t.Errorf("got %q", got)
	}
}
