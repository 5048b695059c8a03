// Package browsertest opens the pages that hapax writes in Chromium, for tests.
// With HAPAX_SCREENSHOTS=DIR, [Browser.EachView] saves what it sees in DIR.
package browsertest

import (
	"context"
	_ "embed"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"github.com/hapax-rpc/hapax/internal/testenv"
)

// A View is a reader's screen.
type View struct {
	Name          string
	Width, Height int64
	Theme         string // "light" or "dark"
}

// The screens on which every page must be readable.
var (
	Phone   = View{"phone", 390, 844, "light"}
	Desktop = View{"desktop", 1280, 800, "light"}
	Dark    = View{"dark", 1280, 800, "dark"}
)

// A Browser is Chromium with one tab. It takes a second to start, so a test
// should use one for all its pages.
type Browser struct{ ctx context.Context }

// Start starts a browser that ends with the test and can reach no host.
func Start(t *testing.T) *Browser {
	t.Helper()
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(testenv.Tool(t, "chromium")),
		chromedp.DisableGPU, chromedp.Flag("hide-scrollbars", true),
		chromedp.Flag("no-proxy-server", true), chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND"))
	ctx, stop := chromedp.NewExecAllocator(context.Background(), options...)
	t.Cleanup(stop)
	ctx, closeTab := chromedp.NewContext(ctx)
	t.Cleanup(closeTab)
	testenv.Check(t, chromedp.Do(ctx))
	return &Browser{ctx}
}

// Open loads the file at path afresh.
func (b *Browser) Open(t *testing.T, path string, view View) {
	t.Helper()
	path, err := filepath.Abs(path)
	testenv.Check(t, err)
	_, err = chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
		Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: view.Theme}},
	})
	testenv.Check(t, err)
	address := url.URL{Scheme: "file", Path: filepath.ToSlash(path)}
	testenv.Check(t, chromedp.Do(b.ctx, chromedp.EmulateViewport(view.Width, view.Height), chromedp.Navigate(address.String())))
	// The browser moves to an element with autofocus when it first paints.
	_, err = chromedp.Run(b.ctx, chromedp.Evaluate[float64](`new Promise(requestAnimationFrame)`, chromedp.EvalAwaitPromise))
	testenv.Check(t, err)
}

// Eval returns the value of a JavaScript expression on the open page.
func Eval[T any](t *testing.T, b *Browser, expression string) T {
	t.Helper()
	value, err := chromedp.Run(b.ctx, chromedp.Evaluate[T](expression))
	testenv.Check(t, err)
	return value
}

//go:embed flaws.js
var flawsScript string

// Flaws lists what makes the open page hard to read or to use: see flaws.js.
func (b *Browser) Flaws(t *testing.T) []string {
	t.Helper()
	return Eval[[]string](t, b, flawsScript)
}

// EachView opens a page in each view as a subtest, fails it for any of
// [Browser.Flaws], and then calls check unless that is nil.
func (b *Browser) EachView(t *testing.T, path string, check func(*testing.T, View)) {
	t.Helper()
	for _, view := range []View{Phone, Desktop, Dark} {
		t.Run(view.Name, func(t *testing.T) {
			b.Open(t, path, view)
			b.Screenshot(t, "")
			flaws := b.Flaws(t)
			for _, flaw := range flaws[:min(len(flaws), 10)] {
				t.Error(flaw)
			}
			if check != nil {
				check(t, view)
			}
		})
	}
}

// Screenshot saves the screen under the test's name and a suffix, if HAPAX_SCREENSHOTS is set.
func (b *Browser) Screenshot(t *testing.T, suffix string) {
	t.Helper()
	dir := os.Getenv("HAPAX_SCREENSHOTS")
	if dir == "" {
		return
	}
	image, err := chromedp.Run(b.ctx, chromedp.CaptureScreenshot())
	testenv.Check(t, err)
	name := fmt.Sprint(strings.ReplaceAll(t.Name(), "/", "-"), suffix, ".png")
	testenv.Check(t, os.WriteFile(filepath.Join(dir, name), image, 0o666))
}
