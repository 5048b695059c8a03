package examples

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/hapax-rpc/hapax/internal/testenv"
)

func squeeze(text string) string { return strings.Join(strings.Fields(text), " ") }

func TestThePagesQuoteCodeThatRuns(t *testing.T) {
	var code string
	for _, pattern := range []string{"*/*.go", "../oncrpc/example*_test.go", "../cmd/hapax/serve_observe.go"} {
		paths, _ := filepath.Glob(pattern)
		for _, path := range paths {
			source, err := os.ReadFile(path)
			testenv.Check(t, err)
			code += squeeze(string(source))
		}
	}
	for _, name := range []string{"connections.md", "handlers.md", "observing.md"} {
		page, err := os.ReadFile(filepath.Join("..", "docs", name))
		testenv.Check(t, err)
		blocks := regexp.MustCompile("(?s)```go(.*?)```").FindAllStringSubmatch(string(page), -1)
		if len(blocks) == 0 {
			t.Errorf("%s has no Go", name)
		}
		for _, block := range blocks {
			if !strings.Contains(code, squeeze(block[1])) {
				t.Errorf("%s quotes code that is in no example:%s", name, block[1])
			}
		}
	}
}
