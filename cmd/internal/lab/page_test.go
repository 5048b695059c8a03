package lab

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/dustin/go-humanize"
	"github.com/gopacket/gopacket/pcapgo"

	"github.com/hapax-rpc/hapax/cmd/internal/browsertest"
	"github.com/hapax-rpc/hapax/cmd/internal/sequence"
	"github.com/hapax-rpc/hapax/internal/testenv"
	"github.com/hapax-rpc/hapax/internal/wire"
	"github.com/hapax-rpc/hapax/oncrpc"
)

func TestEveryViolationHasACure(t *testing.T) {
	for _, e := range experiments {
		for _, wrong := range e.trials {
			cures := func(other trial) bool { return other.linearizable && other.cure == "" && other.variant == wrong.cure }
			if (!wrong.linearizable || wrong.cure != "") && !slices.ContainsFunc(e.trials, cures) {
				t.Errorf("%s: %s %s has no cure", e.name, wrong.scheme, wrong.variant)
			}
		}
	}
}

func TestACureThatDidNotRunIsNamed(t *testing.T) {
	out := t.TempDir()
	runLab(t, Config{Name: "new-port", Scheme: DRC, Out: out})
	if want := "hapax lab new-port --scheme clerk"; !bytes.Contains(readFile(t, out, ReportFile), []byte(want)) {
		t.Errorf("the page does not say %q", want)
	}
}

func TestCensusAccountsForEveryCopy(t *testing.T) {
	write := &tally{write: request{client: clientLane, label: "PUT"}}
	copyThat := func(outcome oncrpc.Outcome, late bool) passage {
		return passage{Exchange: oncrpc.Exchange{Call: []byte("call"), Outcome: outcome}, late: late, tally: write}
	}
	said := takeCensus([]passage{copyThat("dropped", false), copyThat("duplicated", false), copyThat("dropped", true), copyThat("forwarded", true)}, write).String()
	for _, want := range []string{"4 of the capture's 4 calls", "lost 1 copy", "added 1 copy", "leave out 2 copies"} {
		if !strings.Contains(said, want) {
			t.Errorf("no %q in: %s", want, said)
		}
	}
}

func TestAStalledWriteIsDrawnWhenItRan(t *testing.T) {
	result, err := attempt(t.Context(), Config{}, choice{duplicate.name, duplicate.trials[1]})
	testenv.Check(t, err)
	if steps := result.Diagram().Steps; steps[1].Kind != sequence.Run {
		t.Errorf("the write does not run on arrival: %+v", steps)
	}
}

func TestAStormIsDrawnInBrief(t *testing.T) {
	n := newNetwork(DRC)
	for _, value := range slices.Repeat([]string{"a", "b"}, 20) {
		n.diagram.add(step{Step: sequence.Step{Kind: sequence.Call}, about: value}, clientLane)
	}
	n.studyInBrief("a")
	if steps := n.diagram.steps; len(steps) != 4 || steps[1].about != "a" {
		t.Errorf("want three calls and a banner, got %+v", steps)
	}
}

func checkHarm(t *testing.T, results Results) {
	for _, r := range results {
		steps := r.Diagram().Steps
		if harm := slices.ContainsFunc(steps, func(s sequence.Step) bool { return s.Harmful }); harm == r.Linearizable {
			t.Errorf("%s is %s, but its steps are %+v", r.Name(), r.Verdict(), steps)
		}
		// A crowd's write may have one copy recognised and another not.
		if !r.Linearizable && r.Experiment != chaos.name && slices.ContainsFunc(steps, func(s sequence.Step) bool { return s.Kind == sequence.Good }) {
			t.Errorf("%s has a green step: %+v", r.Name(), steps)
		}
	}
}

func checkPermissions(t *testing.T, out string) {
	page, err := os.Stat(filepath.Join(out, ReportFile))
	testenv.Check(t, err)
	entries, err := os.ReadDir(out)
	testenv.Check(t, err)
	for _, entry := range entries {
		if info, _ := entry.Info(); info.Mode() != page.Mode() {
			t.Errorf("%s is %v, and the page is %v", entry.Name(), info.Mode(), page.Mode())
		}
	}
}

// checkCounts counts each card's write in its capture file, as a reader would.
func checkCounts(t *testing.T, results Results, out string) {
	for _, r := range results {
		said := card{Result: r}.Census()
		if said == "" {
			continue
		}
		file, err := pcapgo.NewNgReader(bytes.NewReader(readFile(t, out, r.Name()+".pcapng")), pcapgo.DefaultNgReaderOptions)
		testenv.Check(t, err)
		var calls, copies, executed int
		for {
			packet, _, options, err := file.ReadPacketDataWithOptions()
			if err != nil {
				break
			}
			message := payloadOf(packet)
			if _, err := wire.ParseCall(message); err != nil {
				continue
			}
			calls++
			if decodeRequest(message) == r.census.subject.write {
				copies++
				executed += strings.Count(strings.Join(options.Comments, ""), "executed")
			}
		}
		explainsCopies := strings.Contains(said, "The network") || strings.Contains(said, "leave out")
		if !strings.Contains(said, fmt.Sprintf("%d of the capture's %s call", copies, humanize.Comma(int64(calls)))) ||
			copies != r.Sent && !explainsCopies || (executed != card{Result: r}.ran()) != strings.Contains(said, "marks as executed") {
			t.Errorf("%s: sent %d and ran %d; the capture has %d of %d calls, %d executed; the card says: %s", r.Name(), r.Sent, r.Executed, copies, calls, executed, said)
		}
	}
}

// payloadOf returns the RPC message in an IPv4 packet.
func payloadOf(packet []byte) []byte {
	const ipHeader, udpHeader, recordMark, udp = 20, 8, 4, 17
	if packet[9] == udp {
		return packet[ipHeader+udpHeader:]
	}
	tcpHeader := 4 * int(packet[ipHeader+12]>>4)
	return packet[min(len(packet), ipHeader+tcpHeader+recordMark):]
}

func TestLongReportInABrowser(t *testing.T) {
	testenv.Long(t)
	browser := browsertest.Start(t)
	out := t.TempDir()
	results := runLab(t, Config{Seed: 1, Out: out})
	browser.EachView(t, filepath.Join(out, ReportFile), func(t *testing.T, view browsertest.View) {
		none := func(what, selector, test string) {
			script := fmt.Sprintf(`[...document.querySelectorAll(%q)].filter(e => %s).map(e => e.id)`, selector, test)
			if ids := browsertest.Eval[[]string](t, browser, script); len(ids) > 0 {
				t.Errorf("%s: %q", what, ids)
			}
		}
		if cards := browsertest.Eval[int](t, browser, `document.querySelectorAll("article").length`); cards != len(results) {
			t.Errorf("%d cards for %d runs", cards, len(results))
		}
		none("no link, or no experiment's name", "article", `e.querySelector("h3 a").hash !== "#" + e.id || !e.id.startsWith(e.querySelector("h3 code").innerText + "-")`)
		none("not one diagram", "article", `[...e.querySelectorAll("svg")].filter(svg => svg.checkVisibility()).length !== 1`)
		none("no cure", "article:has(header .bad)", `!document.querySelector(e.querySelector(".cure").hash + " header .good")`)
		none("harm is not red", "article .harmful", `(([r, g]) => r < 1.4 * g)(getComputedStyle(e).color.match(/\d+/g).map(Number))`)
		if view != browsertest.Phone {
			none("its cure is not beside it", "article.wrong", `(cure => cure.closest(".columns") !== e.closest(".columns") ||
				cure.offsetLeft <= e.offsetLeft || cure.offsetTop > e.offsetTop)(document.querySelector(e.querySelector(".cure").hash))`)
		}
		undefined := browsertest.Eval[[]string](t, browser, `(() => {
			const text = selector => [...document.querySelectorAll(selector)].map(e => e.textContent).join(" ");
			const explained = text("dl, .lead");
			return [...new Set(text("article > p, article text, th").match(/\b[A-Z_]{3,}\b/g))].filter(term => !explained.includes(term));
		})()`)
		if len(undefined) > 0 {
			t.Errorf("the page does not explain %q", undefined)
		}
		for _, id := range []string{"terms", "new-port", "xid-collision", "stamps", "quorum-read-drc-members-switch"} {
			browsertest.Eval[bool](t, browser, fmt.Sprintf(`!document.getElementById(%q).scrollIntoView()`, id))
			browser.Screenshot(t, "-"+id)
		}
	})
}
