//go:build linux

package interop

import (
	"encoding/json"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/hapax-rpc/hapax/internal/ganesha"
	"github.com/hapax-rpc/hapax/internal/guest"
	"github.com/hapax-rpc/hapax/internal/testenv"
)

// These tests hold the table in docs/audit.md to what "hapax audit" finds.

func TestAuditLibtirpc(t *testing.T) {
	t.Parallel()
	ports := start(t, command(t, buildC(t, "server"), "cache")).await(`listening on (\d+) (\d+)\n`)
	udp := auditServer(t, 1, "--server 127.0.0.1:"+ports[0]+" --udp --max-calls 8000 kv")
	udp.hasChecksOf(t, "libtirpc")
	udp.hasRepliesOf(t, "libtirpc")
	udp.hasCapacityOf(t, "libtirpc", "UDP", 0.1)
	expect(t, udp.output, "warning: keys under hapax-audit-", "PROC_UNAVAIL") // this server has no DELETE

	tcp := auditServer(t, 1, "--server 127.0.0.1:"+ports[1]+" kv")
	tcp.hasCapacityOf(t, "libtirpc", "TCP", 0)
	if tcp.Checks["copy"] != "ran" {
		t.Errorf("libtirpc has no cache on TCP, but:\n%s", tcp.output)
	}
}

func TestLongAuditHapax(t *testing.T) {
	testenv.Long(t)
	t.Parallel()
	for _, transport := range []string{"TCP", "UDP"} {
		kv := serve(t, "off", "--drc-entries", "262144")
		found := auditServer(t, 0, fmt.Sprintf("--server %s --udp=%v --max-calls 350000 kv", kv.address, transport == "UDP"))
		found.hasChecksOf(t, "hapax")
		found.hasRepliesOf(t, "hapax")
		found.hasCapacityOf(t, "hapax", transport, 0.1)
		if left := run(t, "hapax", "list", "--server", kv.address); left != "" {
			t.Errorf("the audit left:\n%s", left)
		}
	}
}

func TestLongAuditGanesha(t *testing.T) {
	testenv.Long(t)
	isolated(t, "nfs3", func(t *testing.T) {
		ganesha.Start(t, ganesha.Memory)
		for transport, flags := range map[string]string{"TCP": "--server " + ganesha.Address, "UDP": "--server 127.0.0.1 --udp"} {
			found := auditServer(t, 1, flags+" --max-calls 30000 nfs3 /export")
			found.hasChecksOf(t, "Ganesha")
			found.hasRepliesOf(t, "Ganesha")
			found.hasCapacityOf(t, "Ganesha", transport, 0.25)
		}
		if left := run(t, "nfs-ls", "nfs://127.0.0.1/export"); left != "" {
			t.Errorf("the audit left:\n%s", left)
		}
	})
}

func TestLongAuditLinux(t *testing.T) {
	testenv.Long(t)
	t.Parallel()
	testenv.Hapax(t)
	if !guest.Isolate(t) {
		return
	}
	g := guest.Boot(t, guest.Config{})
	g.ServeNFS(t)
	for _, transport := range []string{"TCP", "UDP"} {
		found := auditServer(t, 1, fmt.Sprintf("--server %s --udp=%v --max-calls 24000 nfs3 %s", guest.IP, transport == "UDP", guest.Export))
		found.hasChecksOf(t, "Linux")
		found.hasRepliesOf(t, "Linux")
		found.hasCapacityOf(t, "Linux", transport, 0.25)
	}
	if left := g.Run(t, "ls -A "+guest.Export); left != "" {
		t.Errorf("the audit left:\n%s", left)
	}
}

// findings is what "hapax audit --json" printed.
type findings struct {
	Checks   map[string]string
	Capacity *float64
	Replies  int `json:"running_replies"`
	output   string
}

func auditServer(t *testing.T, status int, args string) findings {
	t.Helper()
	f := findings{output: exits(t, status, command(t, "hapax", strings.Fields("audit --json --max-wait 0 "+args)...))}
	check(t, json.Unmarshal([]byte(f.output[strings.Index(f.output, `{"checks"`):]), &f))
	t.Log(f.output)
	return f
}

func (f findings) hasChecksOf(t *testing.T, server string) {
	t.Helper()
	if len(f.Checks) != 9 {
		t.Errorf("there are %d checks", len(f.Checks))
	}
	for name, got := range f.Checks {
		if want := documented(t, "`"+name+"`", server); got != want {
			t.Errorf("%s: %s, but the table says %s", name, got, want)
		}
	}
}

func (f findings) hasRepliesOf(t *testing.T, server string) {
	t.Helper()
	if want := documented(t, "Replies to three copies of a running call", server); strconv.Itoa(f.Replies) != want {
		t.Errorf("%d replies to three copies, but the table says %s", f.Replies, want)
	}
}

func (f findings) hasCapacityOf(t *testing.T, server, transport string, tolerance float64) {
	t.Helper()
	want, err := strconv.ParseFloat(strings.ReplaceAll(documented(t, "Capacity on "+transport, server), ",", ""), 64)
	check(t, err)
	if f.Capacity == nil || math.Abs(*f.Capacity-want) > tolerance*want {
		t.Errorf("the table gives a capacity of %v on %s", want, transport)
	}
}

// documented returns a cell of the table.
func documented(t *testing.T, row, server string) string {
	t.Helper()
	page, err := os.ReadFile(filepath.Join(testenv.Root(t), "docs", "audit.md"))
	check(t, err)
	column := -1
	for line := range strings.Lines(string(page)) {
		cells := strings.Split(strings.Trim(line, "| \r\n"), " | ")
		if column < 0 {
			column = slices.Index(cells, server)
		} else if cells[0] == row {
			return strings.Trim(cells[column], "*")
		}
	}
	t.Fatalf("docs/audit.md has no %s for %s", row, server)
	return ""
}
