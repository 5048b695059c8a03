package krb5

// The ticket cache that kinit writes: versions 3 and 4 of MIT's file format.

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jcmturner/gokrb5/v8/types"
)

// A cache is one user's tickets.
type cache struct {
	owner   principal
	tickets []*Ticket
}

// readCache reads the cache of the given name, as KRB5CCNAME would have it.
func readCache(name string) (*cache, error) {
	path, err := cachePath(name)
	if err != nil {
		return nil, err
	}
	data, err := readFile(path)
	if errors.Is(err, fs.ErrNotExist) || err == nil && len(data) == 0 {
		return nil, fmt.Errorf("there is no ticket in %s; run kinit", path)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read the ticket cache: %w; check KRB5CCNAME", err)
	}
	c, ok := parseCache(data)
	if !ok {
		return nil, fmt.Errorf("%s is not a ticket cache, or is cut short; check KRB5CCNAME, or run kinit", path)
	}
	return c, nil
}

func defaultCacheName(p profile) string {
	uid := strconv.Itoa(os.Getuid())
	tokens := strings.NewReplacer("%{uid}", uid, "%{USERID}", uid, "%{euid}", strconv.Itoa(os.Geteuid()), "%{TEMP}", os.TempDir())
	configured := cmp.Or(p.first("libdefaults", "default_ccache_name"), "/tmp/krb5cc_%{uid}")
	return cmp.Or(os.Getenv("KRB5CCNAME"), tokens.Replace(configured))
}

func cachePath(name string) (string, error) {
	kind, rest, found := strings.Cut(name, ":")
	switch {
	case !found || filepath.IsAbs(name):
		return name, nil
	case kind == "FILE":
		return rest, nil
	case kind == "DIR" && strings.HasPrefix(rest, ":"):
		return rest[1:], nil
	case kind == "DIR":
		primary, _ := readFile(filepath.Join(rest, "primary")) // without one, the default stands
		return filepath.Join(rest, cmp.Or(strings.TrimSpace(string(primary)), "tkt")), nil
	}
	return "", fmt.Errorf("cannot read a ticket cache of the kind %q; set KRB5CCNAME to FILE: and a path, and run kinit", kind)
}

func parseCache(data []byte) (c *cache, ok bool) {
	r := &cacheReader{rest: data}
	version := r.uint16()
	switch version {
	case 0x0503:
	case 0x0504:
		r.take(uint32(r.uint16())) // the header
	default:
		return nil, false
	}
	c = &cache{owner: r.principal()}
	for len(r.rest) > 0 {
		t := &Ticket{client: r.principal()}
		r.principal() // the service, which the ticket names too
		t.key.KeyType = int32(r.uint16())
		if version == 0x0503 {
			r.uint16()
		}
		t.key.KeyValue = r.data()
		r.take(8) // the times of login and start
		t.Expires = time.Unix(int64(r.uint32()), 0)
		r.take(9)    // how long it may be renewed, and flags
		r.skipList() // addresses
		r.skipList() // authorization data
		sealed := r.data()
		r.data()
		// Entries that hold settings have no ticket.
		if t.client.String() == c.owner.String() && contain(func() error { return t.sealed.Unmarshal(sealed) }) == nil {
			c.tickets = append(c.tickets, t)
		}
	}
	return c, !r.short
}

// find returns the ticket for a service that lasts longest, or nil. An empty realm is any.
func (c *cache) find(service principal) (best *Ticket) {
	for _, t := range c.tickets {
		matches := slices.Equal(t.sealed.SName.NameString, service.name.NameString) && (service.realm == "" || t.sealed.Realm == service.realm)
		if matches && (best == nil || t.Expires.After(best.Expires)) {
			best = t
		}
	}
	return best
}

// A cacheReader returns zeros once its input has run short.
type cacheReader struct {
	rest  []byte
	short bool
}

func (r *cacheReader) take(n uint32) []byte {
	if uint64(n) > uint64(len(r.rest)) {
		r.rest = nil
		r.short = true
		return make([]byte, 4)
	}
	taken := r.rest[:n]
	r.rest = r.rest[n:]
	return taken
}

func (r *cacheReader) uint16() uint16 { return binary.BigEndian.Uint16(r.take(2)) }
func (r *cacheReader) uint32() uint32 { return binary.BigEndian.Uint32(r.take(4)) }
func (r *cacheReader) data() []byte   { return r.take(r.uint32()) }

func (r *cacheReader) principal() principal {
	name := types.PrincipalName{NameType: int32(r.uint32())}
	parts := r.uint32()
	realm := string(r.data())
	for ; parts > 0 && !r.short; parts-- {
		name.NameString = append(name.NameString, string(r.data()))
	}
	return principal{name, realm}
}

func (r *cacheReader) skipList() {
	for n := r.uint32(); n > 0 && !r.short; n-- {
		r.uint16()
		r.data()
	}
}
