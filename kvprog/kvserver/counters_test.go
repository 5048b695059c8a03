package kvserver

import (
	"os"
	"strings"
	"testing"
)

func TestDiskCounters(t *testing.T) {
	dir := t.TempDir()
	r := start(t, Config{Dir: dir})
	r.is(ok, "")(r.KVPut(r.ctx, pair("k", strings.Repeat("x", 1<<20))))
	if n := r.counter("disk_bytes"); n < 1<<20 || n > 16<<20 {
		t.Errorf("a megabyte takes %d bytes", n)
	}
	for i := 0; r.counter("sync_time_ms") == 0; i++ {
		if i == 10_000 {
			t.Fatal("syncs take no time")
		}
		r.is(ok, "")(r.KVPut(r.ctx, pair("k", "v")))
	}
}

func TestEveryCounterIsInTheDocs(t *testing.T) {
	page := string(must(os.ReadFile("../../docs/operations.md")))
	for _, c := range start(t, Config{}).server.Counters() {
		kind := map[bool]string{false: "total", true: "gauge"}[c.Gauge]
		if !strings.Contains(page, "| `"+c.Name+"` | "+kind+" |") {
			t.Errorf("docs/operations.md lacks the %s %s", kind, c.Name)
		}
	}
}
