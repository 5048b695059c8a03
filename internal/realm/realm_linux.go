package realm

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hapax-rpc/hapax/internal/testenv"
)

// Name is the realm's name.
const Name = "HAPAX.TEST"

// KeyTypes are the kinds of AES key, by MIT's names.
var KeyTypes = []string{"aes256-cts-hmac-sha1-96", "aes128-cts-hmac-sha1-96", "aes256-cts-hmac-sha384-192", "aes128-cts-hmac-sha256-128"}

// A Realm has the users alice and bob, each with a keytab of that name. The keytab
// "server" has the services kv/kv.test, kv/127.0.0.1 and nfs/kv.test.
type Realm struct {
	KDC     *testenv.Process
	Address string // the KDC's

	t   testing.TB
	dir string
}

// Config returns a krb5.conf for the realm, with which no program asks DNS.
func Config(kdc string) string {
	return fmt.Sprintf(`[libdefaults]
	default_realm = %[1]s
	dns_lookup_kdc = false
	dns_lookup_realm = false
	dns_canonicalize_hostname = false
	rdns = false
	udp_preference_limit = 1
[realms]
	%[1]s = {
		kdc = %[2]s
	}
[domain_realm]
	.test = %[1]s
`, Name, kdc)
}

// Start runs a KDC until the test ends. It points this process's environment, and so its
// children's, at the realm, at the server's keytab and at a ticket of alice's.
func Start(t testing.TB) *Realm {
	t.Helper()
	address := testenv.LastingAddress(t)
	return start(t, address, address)
}

// StartForGuest is Start in an isolated test, with the KDC on port 88 of every interface
// that the namespace has or will have.
func StartForGuest(t testing.TB) *Realm {
	t.Helper()
	testenv.MustBeIsolated(t)
	return start(t, "127.0.0.1:88", "0.0.0.0:88")
}

func start(t testing.TB, address, listen string) *Realm {
	t.Helper()
	r := &Realm{Address: address, t: t, dir: t.TempDir()}
	kdcConfig := fmt.Sprintf(`[kdcdefaults]
	kdc_listen = %[2]s
	kdc_tcp_listen = %[2]s
[realms]
	%[1]s = {
		database_name = %[3]s/db
		key_stash_file = %[3]s/stash
		supported_enctypes = %[4]s
	}
[logging]
	kdc = STDERR
`, Name, listen, r.dir, strings.Join(KeyTypes, " "))
	testenv.Check(t, os.WriteFile(r.Path("krb5.conf"), []byte(Config(r.Address)), 0o644))
	testenv.Check(t, os.WriteFile(r.Path("kdc.conf"), []byte(kdcConfig), 0o644))
	t.Setenv("KRB5_CONFIG", r.Path("krb5.conf"))
	t.Setenv("KRB5_KDC_PROFILE", r.Path("kdc.conf"))
	t.Setenv("KRB5_KTNAME", r.Keytab("server"))
	t.Setenv("KRB5CCNAME", "FILE:"+r.Path("cache"))
	t.Setenv("KRB5RCACHEDIR", r.dir)

	testenv.Run(t, "kdb5_util", "create", "-s", "-P", "only for tests")
	r.Admin(
		r.adding("kv/kv.test", "server"), r.adding("kv/127.0.0.1", "server"), r.adding("nfs/kv.test", "server"),
		r.adding("alice", "alice"), r.adding("bob", "bob"), "modprinc +requires_preauth bob")
	r.KDC = testenv.Start(t, testenv.Command(t, "krb5kdc", "-n"))
	r.KDC.Await("commencing operation")
	r.Login("alice")
	return r
}

// Path returns the path of a file in the realm's directory.
func (r *Realm) Path(name string) string { return filepath.Join(r.dir, name) }

// Keytab returns the path of a keytab.
func (r *Realm) Keytab(name string) string { return r.Path(name + ".keytab") }

// Add makes a principal, and puts its keys in a keytab.
func (r *Realm) Add(principal, keytab string) {
	r.t.Helper()
	r.Admin(r.adding(principal, keytab))
}

func (r *Realm) adding(principal, keytab string) string {
	return fmt.Sprintf("addprinc -randkey %s\nktadd -norandkey -k %s %[1]s", principal, r.Keytab(keytab))
}

// Admin runs commands of kadmin.
func (r *Realm) Admin(commands ...string) {
	r.t.Helper()
	cmd := testenv.Command(r.t, "kadmin.local")
	cmd.Stdin = strings.NewReader(strings.Join(commands, "\n") + "\n")
	// It exits with 0 whatever happens, and says "while ..." of what fails.
	if out := testenv.Exits(r.t, 0, cmd); strings.Contains(out, " while ") {
		r.t.Fatalf("kadmin.local:\n%s", out)
	}
}

// Login runs kinit for a user, with any further options.
func (r *Realm) Login(user string, options ...string) {
	r.t.Helper()
	testenv.Run(r.t, "kinit", append(options, "-k", "-t", r.Keytab(user), user)...)
}
