//go:build linux

package interop

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/hapax-rpc/hapax/internal/realm"
	"github.com/hapax-rpc/hapax/internal/testenv"
)

// says runs a line of hapax, and demands an exit status and some texts.
func says(t *testing.T, status int, line string, wanted ...string) string {
	t.Helper()
	printed := testenv.Exits(t, status, command(t, "hapax", strings.Fields(line)...))
	expect(t, printed, wanted...)
	if status == 2 && strings.Count(printed, "\n") != 1 {
		t.Errorf("%s: not one line:\n%s", line, printed)
	}
	return printed
}

func TestKerberosInTheCommands(t *testing.T) {
	r := realm.Start(t)
	r.Add("carol", "carol")
	pcap := filepath.Join(t.TempDir(), "kv.pcapng")
	s := serve(t, "off", "--keytab", r.Keytab("server"), "--min-sec", "krb5i", "--writer", "alice@HAPAX.TEST", "--reader", "bob", "--log-calls", "--capture", pcap)
	at := " --server " + s.address
	as := func(user string) string {
		return at + " --sec krb5p --keytab " + r.Keytab(user) + " --principal " + user
	}
	kv := "call --spec " + filepath.Join(testenv.Root(t), "kvprog", "kv.x")

	says(t, 0, "put k first-secret --sec krb5p"+at)
	says(t, 2, "get k"+at, "AUTH_TOOWEAK", "--sec")
	says(t, 2, "get k --sec krb5"+at, "more than --sec krb5 (AUTH_TOOWEAK)")
	says(t, 0, kv+" KV_NULL"+at)
	says(t, 0, kv+` KV_GET "k"`+as("alice"), "first-secret")

	for _, scheme := range []string{"session", "clerk", "drc"} {
		says(t, 2, "put k second --scheme "+scheme+as("bob"), "AUTH_FAILED", "--writer")
		says(t, 0, "get k --scheme "+scheme+as("bob"), "first-secret")
		says(t, 2, "get k --scheme "+scheme+as("carol"), "AUTH_FAILED")
	}
	says(t, 2, kv+" KV_NEXT_ID"+as("bob"), "AUTH_FAILED")
	// A reader's acknowledgement must not discard the reply that a writer's clerk still needs.
	write := kv + ` KV_CLERK_WRITE {"clerk":{"id":7,"seq":1,"ack":0},"write":{"op":"KV_OP_APPEND","append":{"key":"log","value":"x"}}}` + as("alice")
	first := says(t, 0, write, "KV_OK")
	says(t, 0, kv+` KV_CLERK_GET {"clerk":{"id":7,"seq":2,"ack":1},"key":"k"}`+as("bob"), "first-secret")
	says(t, 0, write, first)
	says(t, 0, kv+` KV_CLERK_GET {"clerk":{"id":7,"seq":2,"ack":1},"key":"k"}`+as("alice"), "first-secret")
	says(t, 0, write, "KV_STALE")

	says(t, 0, "list"+as("bob"), "k\n")
	says(t, 0, "stats"+as("bob"))

	says(t, 2, "get k --sec krb5i --service kv@absent.test"+at, "does not know the service kv/absent.test@HAPAX.TEST")
	says(t, 2, "get k --service kv@kv.test"+at, "give --sec too")
	says(t, 2, "get k --sec krb5i --principal bob"+at, "--principal needs --keytab")
	says(t, 2, kv+" KV_NULL --sec krb5i --auth-sys"+at, "not both")
	says(t, 2, "get k --sec krb5i --server "+serve(t, "off").address, "does not take Kerberos")

	r.Add("kv/new.test", "server")
	says(t, 2, "get k --sec krb5p --service kv@new.test"+at, "the server has no key for kv/new.test@HAPAX.TEST")
	s.Cmd.Process.Signal(syscall.SIGHUP)
	s.Await("reloaded")
	says(t, 0, "get k --sec krb5p --service kv@new.test"+at, "first-secret")

	run(t, "kdestroy")
	says(t, 2, "get k --sec krb5p"+at, "run kinit")

	s.End(syscall.SIGTERM)
	if !regexp.MustCompile(`procedure=KV_GET status=KV_OK outcome=executed .*principal=bob@HAPAX.TEST`).MatchString(s.Output()) {
		t.Errorf("the log:\n%s", s.Output())
	}
	captured, err := os.ReadFile(pcap)
	testenv.Check(t, err)
	for text, want := range map[string]bool{"created a context": true, "destroyed a context": true, "refused AUTH_FAILED": true, "refused ticket": true, "first-secret": false} {
		if strings.Contains(string(captured), text) != want {
			t.Errorf("%q is in the capture: %v", text, !want)
		}
	}

	const start = "serve --rpcbind off --listen 127.0.0.1:0 "
	says(t, 2, start+"--keytab=", "--keytab is empty")
	says(t, 2, start+"--min-sec krb5p", "needs --keytab")
	says(t, 2, start+"--keytab "+r.Path("krb5.conf"), "is not a keytab")
	node := "--node a --cluster a=" + testenv.LastingAddress(t) + " --data " + t.TempDir()
	says(t, 2, start+node+" --keytab "+r.Keytab("server"), "--cluster-tls-cert")
	says(t, 2, start+"--writer alice", "nothing proves")
	says(t, 2, start+"--reader= --keytab "+r.Keytab("server"), "the name is empty")
	says(t, 2, start+"--reader CN=bob --keytab "+r.Keytab("server"), "needs --tls-ca")
}

func TestWritersAndReadersByCertificate(t *testing.T) {
	t.Parallel()
	ca := testenv.NewAuthority(t)
	own := ca.Issue(t, "server")
	s := serve(t, "off", "--tls-cert", own.CertFile, "--tls-key", own.KeyFile, "--tls-ca", ca.File,
		"--writer", `cn = Example\, Inc.`, "--reader", "bob", "--writer", "CN=carol,O=Example")
	as := func(name string) string {
		id := ca.Issue(t, name)
		return " --server " + s.address + " --tls-ca " + ca.File + " --tls-cert " + id.CertFile + " --tls-key " + id.KeyFile
	}
	says(t, 0, "put k first"+as("Example, Inc."))
	says(t, 2, "put k second"+as("bob"), "AUTH_FAILED")
	says(t, 0, "get k"+as("bob"), "first")
	for _, stranger := range []string{"carol", "carol,O=Example", ""} {
		says(t, 2, "get k"+as(stranger), "AUTH_FAILED")
	}
}

func TestTheRealmInTheDocs(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	testenv.Tool(t, "krb5kdc")
	page, err := os.ReadFile(filepath.Join(testenv.Root(t), "docs", "kerberos.md"))
	testenv.Check(t, err)
	steps, _, _ := strings.Cut(string(page), "\n## The server")
	var script string
	for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(steps, -1) {
		script += block[1]
	}
	// A busy machine may need more than the reader's second.
	script = strings.Replace(script, "sleep 1", "for i in $(seq 600); do hapax get k 2>&1 | grep -q TOOWEAK && break; sleep 0.1; done", 1)
	cmd := command(t, "sh", "-c", script)
	cmd.Dir = t.TempDir()
	cmd.Env = append(os.Environ(), "PATH="+filepath.Dir(testenv.Hapax(t))+":"+os.Getenv("PATH"))
	printed := testenv.Exits(t, 0, cmd)
	if !regexp.MustCompile(`(?s)\nhello.*AUTH_FAILED.*AUTH_TOOWEAK`).MatchString(printed) {
		t.Errorf("the steps printed:\n%s", printed)
	}
}
