package krb5

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jcmturner/gokrb5/v8/iana/etypeID"
	"github.com/jcmturner/gokrb5/v8/keytab"

	"github.com/hapax-rpc/hapax/internal/testenv"
)

// cacheOf writes a ticket cache with one ticket.
func cacheOf(t *Ticket) []byte {
	b := []byte{5, 4, 0, 0}
	number := func(n int) { b = binary.BigEndian.AppendUint32(b, uint32(n)) }
	data := func(text string) {
		number(len(text))
		b = append(b, text...)
	}
	for _, p := range []principal{t.client, t.client, service} {
		number(1)
		number(len(p.name.NameString))
		data(p.realm)
		for _, part := range p.name.NameString {
			data(part)
		}
	}
	b = append(b, 0, byte(t.key.KeyType))
	data(string(t.key.KeyValue))
	b = append(b, make([]byte, 8)...)
	number(int(t.Expires.Unix()))
	b = append(b, make([]byte, 9+8)...)
	data(string(must(t.sealed.Marshal())))
	data("")
	return b
}

func write(t *testing.T, path, text string) string {
	testenv.Check(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func TestAnExpiredTicketIsExplainedUntilKinitRenewsIt(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("KRB5_CONFIG", write(t, filepath.Join(dir, "krb5.conf"), "[libdefaults]\ndns_lookup_kdc = no\ndefault_ccache_name = FILE:"+dir+"/cache"))
	t.Setenv("KRB5CCNAME", "")
	ticket := newForge(&suites[0]).ticket()
	ticket.Expires = time.Now().Add(-time.Minute)
	write(t, dir+"/cache", string(cacheOf(ticket)))
	c := must(FromCache(""))
	if _, err := c.Ticket(t.Context(), "kv@kv.test", nil); err == nil || !strings.Contains(err.Error(), "expired at") || !strings.HasSuffix(err.Error(), "run kinit") {
		t.Errorf("got %v", err)
	}
	ticket.Expires = time.Now().Add(time.Hour)
	write(t, dir+"/cache", string(cacheOf(ticket)))
	_, err := c.Ticket(t.Context(), "kv@kv.test", nil)
	testenv.Check(t, err)
}

func TestWhichTicketACacheGives(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("KRB5_CONFIG", write(t, dir+"/krb5.conf", "[libdefaults]\ndns_lookup_kdc = no"))
	ticket := newForge(&suites[0]).ticket()
	ticket.Expires = time.Now().Add(time.Hour)
	c := must(FromCache(write(t, dir+"/cache", string(cacheOf(ticket)))))
	expect := func(service string, refused *Ticket, want string) {
		t.Helper()
		if _, err := c.Ticket(t.Context(), service, refused); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", service, err, want)
		}
	}
	expect("kv", nil, "write NAME@HOST")
	expect("nfs@kv.test", nil, "no ticket for nfs/kv.test")
	expect("kv/kv.test@B.TEST", nil, "no ticket for kv/kv.test")
	held := must(c.Ticket(t.Context(), "kv@KV.test.", nil))

	ticket.client.realm = "B.TEST"
	write(t, dir+"/cache", string(cacheOf(ticket)))
	if again, err := c.Ticket(t.Context(), "kv@KV.test.", nil); again != held {
		t.Errorf("a ticket that is still good was not kept: %v", err)
	}
	expect("kv@KV.test.", held, "now those of alice@B.TEST")
}

func TestFilesOfNoUseAreExplained(t *testing.T) {
	dir := t.TempDir()
	whole := cacheOf(newForge(&suites[0]).ticket())
	weak := keytab.New()
	testenv.Check(t, weak.AddEntry("alice", "A.TEST", "password", noon, 1, etypeID.RC4_HMAC))
	testenv.Check(t, os.Truncate(write(t, dir+"/huge", ""), maxFile+1))
	asCache := func(path string) error { _, err := readCache(path); return err }
	asKeytab := func(path string) error { _, err := ReadKeytab(path); return err }
	for _, c := range []struct {
		err  error
		want string
	}{
		{asCache(dir + "/absent"), "there is no ticket in"},
		{asCache(write(t, dir+"/empty", "")), "there is no ticket in"},
		{asCache(write(t, dir+"/cut", string(whole[:len(whole)-1]))), "cut short"},
		{asKeytab(write(t, dir+"/weak", string(must(weak.Marshal())))), "without any AES key"},
		{asKeytab(dir + "/huge"), "over 64 MiB"},
	} {
		if c.err == nil || !strings.Contains(c.err.Error(), c.want) {
			t.Errorf("got %v, want %q", c.err, c.want)
		}
	}
}

const sampleProfile = `# as Fedora and its users write it
[libdefaults]
  dns_canonicalize_hostname = fallback
  dns_lookup_kdc = false
[realms]
  A.TEST = {
    auth_to_local_names = {
      kdc = not-a-kdc
    }
    kdc = first.test
    kdc = [::1]
  }
[domain_realm]
  b.test = B.TEST
  .c.test = C.TEST
[realms]
  A.TEST =
  {
    kdc = third.test:750
  }
`

func TestProfiles(t *testing.T) {
	dir := t.TempDir()
	testenv.Check(t, os.Mkdir(dir+"/d", 0o700))
	write(t, dir+"/d/realm.conf", sampleProfile)
	write(t, dir+"/d/realm.conf.old", "[realms]\nnonsense")
	for name, text := range map[string]string{
		"clean":          sampleProfile,
		"CRLF and a BOM": "\ufeff" + strings.ReplaceAll(sampleProfile[strings.Index(sampleProfile, "["):], "\n", "\r\n\r\n"),
		"other spacing":  strings.NewReplacer(" = ", "=", "  ", "\t", "[realms]", "[Realms] ", "kdc =", "KDC =").Replace(sampleProfile),
		"include":        "include " + dir + "/d/realm.conf",
		"includedir":     "includedir " + dir + "/d/",
	} {
		p, err := readProfile(dir + "/absent" + string(filepath.ListSeparator) + write(t, dir+"/krb5.conf", text))
		testenv.Check(t, err)
		c := p.kdcConfig()
		if len(c.Realms) != 1 || !slices.Equal(c.Realms[0].KDC, []string{"first.test:88", "[::1]:88", "third.test:750"}) || c.LibDefaults.DNSLookupKDC {
			t.Errorf("%s: %+v", name, c.Realms)
		}
		for host, want := range map[string]string{"b.test": "B.TEST", "x.b.test": "B.TEST", "x.y.c.test": "C.TEST", "c.test": "", "ab.test": ""} {
			if got := p.realmOf(host); got != want {
				t.Errorf("%s: %s is in %q", name, host, got)
			}
		}
	}
	for text, want := range map[string]string{"[realms]\n\nnonsense": "krb5.conf:3: want NAME = VALUE", "include " + dir + "/krb5.conf": "include itself"} {
		if _, err := readProfile(write(t, dir+"/krb5.conf", text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: %v", text, err)
		}
	}
}

func FuzzFiles(f *testing.F) {
	keys := keytab.New()
	testenv.Check(f, keys.AddEntry("alice", "A.TEST", "password", noon, 1, suites[0].id))
	f.Add(must(keys.Marshal()))
	f.Add(cacheOf(newForge(&suites[0]).ticket()))
	f.Add([]byte(sampleProfile))
	f.Fuzz(func(t *testing.T, data []byte) {
		if k, err := parseKeytab(data); err == nil {
			k.find("")
		}
		if c, ok := parseCache(data); ok && c.find(service) != nil {
			c.find(service).Offer(noon)
		}
		var p profile
		if p.parse("", string(data), func(string, bool) error { return nil }) == nil {
			p.realmOf(string(data[:min(len(data), 20)]))
			p.kdcConfig()
		}
	})
}
