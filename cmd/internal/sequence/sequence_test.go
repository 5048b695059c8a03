package sequence

import (
	"encoding/xml"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hapax-rpc/hapax/cmd/internal/browsertest"
	"github.com/hapax-rpc/hapax/internal/testenv"
)

func awkward(lanes int) Diagram {
	d := Diagram{Title: "</title><script>", Lanes: []Lane{{Name: "client", Hint: "[2001:db8:aaaa:bbbb:cccc:dddd:eeee:ffff]:1023"}}}
	if lanes > 2 {
		d.Lanes = append(d.Lanes, Lane{Name: "network", Network: true})
	}
	for len(d.Lanes) < lanes {
		d.Lanes = append(d.Lanes, Lane{Name: fmt.Sprint("the server ", len(d.Lanes))})
	}
	last := d.Lanes[lanes-1].Name
	d.Steps = []Step{
		{Kind: Call, From: "client", To: last, Label: `PUT "שלום" "עולם"`, Fault: "new-port, duplicated"},
		{Kind: Run, From: last, Label: "runs </text><img src=x> \x00\xff"},
		{Kind: Reply, From: last, To: "client", Label: strings.Repeat("日本語", 20), Fault: "dropped\x1b", Stopped: true},
		{Kind: Banner, Label: strings.Repeat("a long  wait ", 9)},
		{Kind: Good, From: "client", Label: strings.Repeat("x", 90), Harmful: true},
		{Kind: Note, From: last, Label: "at the picture's edge"},
	}
	return d
}

func TestAnyTextGivesWellFormedSVG(t *testing.T) {
	var image struct {
		Texts []string `xml:"g>text"`
	}
	testenv.Check(t, xml.Unmarshal([]byte(awkward(4).SVG()), &image))
	for _, want := range []string{`runs </text><img src=x> \x00\xff`, `dropped\x1b`, "✗ ", "PUT \"\u200eשלום\"\u200e \"\u200eעולם\"\u200e"} {
		if !slices.Contains(image.Texts, want) {
			t.Errorf("%q is not among %q", want, image.Texts)
		}
	}
}

func TestNothingLeavesThePictureOrHidesAnother(t *testing.T) {
	for _, lanes := range []int{2, 4, 8} {
		p := awkward(lanes).layOut(narrowWidth)
		inside := func(what any, left, right int) {
			if left < 0 || right > p.Width {
				t.Errorf("%d lanes: %v goes from %d to %d", lanes, what, left, right)
			}
		}
		for _, s := range slices.Concat(p.Headings, p.Shapes) {
			for _, l := range s.Lines {
				inside(l.Text, l.X-textWidth(l.Text)/2, l.X+textWidth(l.Text)/2)
			}
			if s.Box != nil {
				inside(s.Lines, s.Box.X-margin, s.Box.X+s.Box.Width+margin-1)
			}
			if s.Class == "name" && len(s.Lines) > 1 && lanes < 8 {
				t.Errorf("%d lanes: a name is split into %v", lanes, s.Lines)
			}
		}
		lost := p.Shapes[2]
		if lost.Arrow.Head != 0 || lost.Arrow.To == p.x["client"] {
			t.Errorf("%d lanes: a stopped arrow arrives: %+v", lanes, lost.Arrow)
		}
		call := p.Shapes[0]
		if tag := call.Fault.Box; tag.X < call.Arrow.From && tag.Y < call.Arrow.Y {
			t.Errorf("%d lanes: the tag %+v hides its arrow %+v", lanes, tag, call.Arrow)
		}
	}
}

func TestWrapKeepsEveryCharacter(t *testing.T) {
	for text, want := range map[string][]string{
		"one two  three": {"one ", "two  ", "three"},
		"日本語日本":          {"日本語", "日本"},
		"abcdee\u0301f":  {"abcdee\u0301", "f"},
	} {
		if got := wrap(text, textWidth("123456")); !slices.Equal(got, want) {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}

func TestLongAwkwardDiagramsInABrowser(t *testing.T) {
	testenv.Long(t)
	page := `<!doctype html><meta charset="utf-8"><style>@media (prefers-color-scheme: dark) { body { background: #000 } }</style>`
	for _, lanes := range []int{2, 4, 8} {
		page += string(awkward(lanes).HTML())
	}
	path := filepath.Join(t.TempDir(), "page.html")
	testenv.Check(t, os.WriteFile(path, []byte(page), 0o666))
	browser := browsertest.Start(t)
	browser.EachView(t, path, func(t *testing.T, _ browsertest.View) {
		const shown = `[...document.querySelectorAll("svg")].filter(e => e.checkVisibility())`
		if n := browsertest.Eval[int](t, browser, shown+".length"); n != 3 {
			t.Errorf("%d drawings are shown for 3 diagrams", n)
		}
		if !browsertest.Eval[bool](t, browser, `(text => text.getStartPositionOfChar(text.textContent.indexOf("ש")).x <
			text.getStartPositionOfChar(text.textContent.indexOf("ע")).x)(`+shown+`[0].querySelector(".call text"))`) {
			t.Error("a Hebrew key changed places with its value")
		}
	})
}
