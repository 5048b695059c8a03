package history

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hapax-rpc/hapax/cmd/internal/browsertest"
	"github.com/hapax-rpc/hapax/internal/testenv"
)

func pageOf(t *testing.T, report Report) string {
	t.Helper()
	var page strings.Builder
	testenv.Check(t, report.WriteHTML(&page))
	return page.String()
}

func TestOnlyAPassWithPutsWarnsOfThem(t *testing.T) {
	for kind, want := range map[Kind]bool{Put: true, Append: false} {
		page := pageOf(t, Check(t.Context(), read(t, inTurn(`"op":"`+string(kind)+`","value":"a"`))))
		if strings.Contains(page, "A PUT that ran twice can hide") != want {
			t.Errorf("%s: got %s", kind, page)
		}
	}
}

func TestALongPassIsDrawnInPart(t *testing.T) {
	report := Check(t.Context(), read(t, inTurn(slices.Repeat([]string{`"op":"put","value":"a"`}, drawnOps+1)...)))
	if n := draw(report.Parts[0], "p").Drawn; n != drawnOps {
		t.Errorf("%d operations are drawn", n)
	}
}

func TestMarkupEscapesEveryPart(t *testing.T) {
	got := (&timeline{ID: "p"}).Markup(`<a> "<b>" line 1 <c>`)
	if want := `&lt;a&gt; <bdi>&#34;&lt;b&gt;&#34;</bdi> <a href="#p-line-1">line 1</a> &lt;c&gt;`; string(got) != want {
		t.Errorf("got %s", got)
	}
}

func TestLongPagesInABrowser(t *testing.T) {
	testenv.Long(t)
	browser := browsertest.Start(t)
	crowd := workload{ops: 2000, keys: 1, overlap: 128, revisions: 1, kinds: []Kind{Get, Put, Append, Append}, doubled: 1500}
	sound := workload{ops: 40, keys: 5, overlap: 4, pending: 0.2, kinds: allKinds}
	reports := map[string]Report{
		"crowd": Check(t.Context(), crowd.history(rand.New(rand.NewPCG(1, 0)))),
		"sound": Check(t.Context(), sound.history(rand.New(rand.NewPCG(1, 0)))),
	}
	long := func(line int) string {
		return fmt.Sprintf(`"op":"put","key":"%s","value":"%d%[1]s"`, strings.Repeat("東", 60), line)
	}
	reports["tall"] = Check(t.Context(), read(t, inTurn(long(1), long(2), long(3), long(4), strings.NewReplacer("put", "get", "value", "result").Replace(long(1)))))
	reports["twice"] = Check(t.Context(), read(t, inTurn(`"op":"append","value":"x"`, `"op":"get","result":"xx"`)))
	for _, name := range []string{"slow-bystander", "scripts", "long-japanese", "spaces"} {
		reports[name] = checkFile(t, name)
	}
	// Each is true of its page. innerText is the text as it is shown.
	claims := map[string]string{
		"crowd":          `document.querySelector(".finding").textContent.startsWith("line 1500 ran twice")`,
		"tall":           `document.querySelectorAll(".timeline .bar").length === 5`,
		"twice":          `document.querySelector("#part-1-line-1.stuck").innerText.includes("ran twice")`,
		"sound":          `!document.querySelector(".stuck")`,
		"slow-bystander": `document.querySelector(".timeline .stuck").id === "part-1-line-202"`,
		"long-japanese":  `["#part-1-line-1", "#part-1-line-2"].every((id, i) => document.querySelector(id).innerText.includes("目" + "一丁"[i] + "東"))`,
		"spaces":         `document.querySelector("#part-1-line-1").innerText.includes('"a  b"')`,
		"scripts": `[...document.querySelectorAll(".timeline code")].every(code => {
			const [key, value] = [...code.querySelectorAll("bdi")].map(text => {
				const first = new Range();
				first.setStart(text.firstChild, 1);
				first.setEnd(text.firstChild, 2);
				return first.getBoundingClientRect();
			});
			return value.top > key.top + 8 || value.left >= key.right;
		})`,
	}
	for name, report := range reports {
		path := filepath.Join(t.TempDir(), "page.html")
		testenv.Check(t, os.WriteFile(path, []byte(pageOf(t, report)), 0o666))
		t.Run(name, func(t *testing.T) {
			browser.EachView(t, path, func(t *testing.T, _ browsertest.View) {
				holds := func(what, claim string) {
					if !browsertest.Eval[bool](t, browser, claim) {
						t.Errorf("%s: not true: %s", what, claim)
					}
				}
				holds("its own claim", claims[name])
				holds("all text fits", `[...document.querySelectorAll(".timeline p")].every(p => p.scrollWidth <= p.clientWidth + 1)`)
				for i, part := range report.Failures() {
					for _, o := range append(part.Stuck, part.lastOrdered()...) {
						holds("a listed operation is drawn and linked", fmt.Sprintf(
							`document.querySelector("#part-%d-line-%d .bar")?.offsetWidth > 0 && !!document.querySelector('[href="#part-%[1]d-line-%[2]d"]')`, i+1, o.Line))
					}
				}
				if report.Verdict == NotLinearizable {
					holds("it opens at the fault", `(row => row.top >= 0 && row.bottom <= innerHeight + 1)(document.querySelector(".timeline .stuck").getBoundingClientRect())`)
					holds("the fault stands out", `[...document.querySelectorAll(".timeline > div")].every(row =>
						(getComputedStyle(row).backgroundColor !== "rgba(0, 0, 0, 0)") === row.matches(".stuck"))`)
				}
			})
		})
	}
}
