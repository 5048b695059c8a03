//go:build linux

package interop

import (
	"encoding/json"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/hapax-rpc/hapax/internal/ganesha"
	"github.com/hapax-rpc/hapax/internal/guest"
	"github.com/hapax-rpc/hapax/internal/realm"
	"github.com/hapax-rpc/hapax/internal/testenv"
)

// These tests hold the table in docs/audit.md to what "hapax audit" finds.

// patient keeps an audit from taking a stall of the machine for a lost message, which would
// change its count of calls or of replies.
const patient = " --timeout 40s"

func TestAuditLibtirpc(t *testing.T) {
	t.Parallel()
	ports := testenv.Start(t, command(t, buildC(t, "server"), "cache")).Await(`listening on (\d+) (\d+)\n`)
	udp := auditServer(t, 1, "--server 127.0.0.1:"+ports[0]+patient+" --udp --max-calls 8000 kv")
	udp.hasChecksOf(t, "libtirpc")
	udp.hasRepliesOf(t, "libtirpc")
	udp.hasCapacity(t, documentedCapacity(t, "libtirpc", "UDP"), 0.1)
	expect(t, udp.output, "warning: keys under hapax-audit-", "PROC_UNAVAIL") // this server has no DELETE

	tcp := auditServer(t, 1, "--server 127.0.0.1:"+ports[1]+" kv")
	tcp.hasCapacity(t, documentedCapacity(t, "libtirpc", "TCP"), 0)
	if tcp.Checks["copy"] != "ran" {
		t.Errorf("libtirpc has no cache on TCP, but:\n%s", tcp.output)
	}
}

func TestLongAuditHapax(t *testing.T) {
	testenv.Long(t)
	t.Parallel()
	kv := serve(t, "off", "--drc-entries", "2000")
	found := auditServer(t, 0, "--server "+kv.address+patient+" --udp --max-calls 3000 kv")
	found.hasChecksOf(t, "hapax")
	found.hasRepliesOf(t, "hapax")
	found.hasCapacity(t, 2000, 0.1)
	for _, address := range []string{kv.address, startProxy(t, kv.address).address} {
		auditServer(t, 0, "--server "+address+" --max-calls 0 kv").hasChecksOf(t, "hapax")
	}
	if left := run(t, "hapax", "list", "--server", kv.address); left != "" {
		t.Errorf("the audit left:\n%s", left)
	}
}

func TestLongAuditGanesha(t *testing.T) {
	testenv.Long(t)
	t.Parallel()
	isolated(t, "nfs3", func(t *testing.T) {
		ganesha.Start(t, ganesha.Memory)
		for transport, flags := range map[string]string{"TCP": "--server " + ganesha.Address, "UDP": "--server 127.0.0.1 --udp"} {
			found := auditServer(t, 1, flags+" --max-calls 20000 nfs3 /export")
			found.hasChecksOf(t, "Ganesha")
			found.hasCapacity(t, documentedCapacity(t, "Ganesha", transport), 0.25)
		}
		// A proxy with no rules changes no verdict.
		proxy := startProxy(t, ganesha.Address)
		auditServer(t, 1, "--server "+proxy.address+" --max-calls 0 nfs3 /export").hasChecksOf(t, "Ganesha")
		expect(t, testenv.Exits(t, 2, command(t, "hapax", "audit", "--server", "127.0.0.1", "nfs3", "/nowhere")), "cannot mount /nowhere")

		interrupted := testenv.Start(t, command(t, "hapax", "audit", "--server", "127.0.0.1", "--max-calls", "0", "nfs3", "/export"))
		interrupted.Await("other-user")
		if status := interrupted.End(syscall.SIGINT); status != 1 {
			t.Errorf("exit status %d after an interrupt:\n%s", status, interrupted.Output())
		}
		if left := run(t, "nfs-ls", "nfs://127.0.0.1/export"); left != "" {
			t.Errorf("the audit left:\n%s", left)
		}
	})
	isolated(t, "slow", func(t *testing.T) {
		library := filepath.Join(t.TempDir(), "slow.so")
		run(t, "cc", "-shared", "-fPIC", "-o", library, "testdata/slow_mkdir.c")
		ganesha.Start(t, ganesha.Memory, "LD_PRELOAD="+library)
		auditServer(t, 1, "--server 127.0.0.1 --max-calls 0 nfs3 /export").hasRepliesOf(t, "Ganesha")
	})
}

// Ganesha takes its checksum of the arguments as they are wrapped, which differ in each copy.
func TestLongAuditGaneshaWithKerberos(t *testing.T) {
	testenv.Long(t)
	testenv.Hapax(t)
	if !testenv.Isolate(t) {
		return
	}
	r := realm.Start(t)
	r.Login("alice")
	ganesha.Start(t, ganesha.Kerberos(r.Keytab("server")))
	for security, want := range map[string]string{"krb5": "replayed", "krb5i": "ran", "krb5p": "ran"} {
		found := auditServer(t, 1, "--server 127.0.0.1 --max-calls 0 --service nfs@kv.test --sec "+security+" nfs3 /export")
		if found.Checks["copy"] != want || found.Checks["other-user"] != "untested" {
			t.Errorf("under %s, want a copy that is %s", security, want)
		}
	}
}

func TestLongAuditLinux(t *testing.T) {
	testenv.Long(t)
	t.Parallel()
	testenv.Hapax(t)
	if !guest.Isolate(t) {
		return
	}
	g := guest.Boot(t, guest.Config{Modules: []string{"loop"}})
	g.ServeNFS(t)
	found := auditServer(t, 1, "--server "+guest.IP+" --udp --max-calls 22000 nfs3 "+guest.Export)
	found.hasChecksOf(t, "Linux")
	// Linux forgets bucket by bucket, so the probe must reach well past the capacity.
	found.hasCapacity(t, documentedCapacity(t, "Linux", "UDP"), 0.25)
	auditServer(t, 1, "--server "+guest.NFSAddress+" --max-calls 0 nfs3 "+guest.Export).hasChecksOf(t, "Linux")
	if left := g.Run(t, "ls -A "+guest.Export); left != "" {
		t.Errorf("the audit left:\n%s", left)
	}

	// A file system that is frozen most of the time keeps a call running.
	g.Run(t, `
		dd if=/dev/zero of=/disk bs=1M count=2
		mke2fs -F /disk
		mkdir /slow
		mount -o loop /disk /slow
		exportfs -i -o rw,async,insecure,no_root_squash,no_subtree_check,fsid=2 '*:/slow'
		while fsfreeze --freeze /slow; do usleep 100000; fsfreeze --unfreeze /slow; done >/dev/null 2>&1 &`)
	auditServer(t, 1, "--server "+guest.IP+" --max-calls 0 nfs3 /slow").hasRepliesOf(t, "Linux")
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
	f := findings{output: testenv.Exits(t, status, command(t, "hapax", strings.Fields("audit --json --max-wait 0 --timeout 20s "+args)...))}
	testenv.Check(t, json.Unmarshal([]byte(f.output[strings.Index(f.output, `{"checks"`):]), &f))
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

func (f findings) hasCapacity(t *testing.T, want, tolerance float64) {
	t.Helper()
	if f.Capacity == nil || math.Abs(*f.Capacity-want) > tolerance*want {
		t.Errorf("want a capacity of %v:\n%s", want, f.output)
	}
}

func documentedCapacity(t *testing.T, server, transport string) float64 {
	t.Helper()
	cell := documented(t, "Capacity", server)
	if match := regexp.MustCompile(`(\S+) on ` + transport).FindStringSubmatch(cell); match != nil {
		cell = match[1]
	}
	calls, err := strconv.ParseFloat(strings.ReplaceAll(cell, ",", ""), 64)
	testenv.Check(t, err)
	return calls
}

// documented returns a cell of the table.
func documented(t *testing.T, row, server string) string {
	t.Helper()
	page, err := os.ReadFile(filepath.Join(testenv.Root(t), "docs", "audit.md"))
	testenv.Check(t, err)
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
