//go:build linux

package interop

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/hapax-rpc/hapax/internal/testenv"
)

func TestTheCClientInTheDocs(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile(filepath.Join(testenv.Root(t), "docs", "protocol.md"))
	testenv.Check(t, err)
	source := filepath.Join(t.TempDir(), "append.c")
	testenv.Check(t, os.WriteFile(source, regexp.MustCompile("(?s)```c\n(.*?)```").FindSubmatch(page)[1], 0o666))
	client, server := compile(t, source), serve(t, "off")
	for range 2 {
		expect(t, string(page), "$ ./append\n"+run(t, client, server.port))
	}
	expect(t, run(t, "hapax", "get", "log", "--server", server.address), "xx")
}
