package krb5

// krb5.conf, as far as a client needs it.

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/jcmturner/gokrb5/v8/config"
)

const (
	maxIncluded = 1000 // files in all, which also ends a loop of them
	maxNesting  = 16
)

// A profile is the settings of krb5.conf, in the order of the files.
type profile []setting

type setting struct {
	path  []string // the section, any blocks, and the name
	value string
}

// readProfile reads the files that KRB5_CONFIG lists. Those that are missing are left out.
func readProfile(list string) (profile, error) {
	var r profileReader
	for _, path := range filepath.SplitList(list) {
		if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err := r.read(path); err != nil {
			return nil, fmt.Errorf("cannot read the Kerberos configuration: %w", err)
		}
	}
	return r.profile, nil
}

type profileReader struct {
	profile
	files int
}

func (r *profileReader) read(path string) error {
	r.files++
	if r.files > maxIncluded {
		return fmt.Errorf("%s: over %d files are included; does one include itself?", path, maxIncluded)
	}
	text, err := readFile(path)
	if err != nil {
		return err
	}
	return r.parse(path, string(text), r.include)
}

// includedName matches the files of a directory that includedir reads.
var includedName = regexp.MustCompile(`^([\w-]+|[^.].*\.conf)$`)

func (r *profileReader) include(path string, directory bool) error {
	if !directory {
		return r.read(path)
	}
	entries, err := os.ReadDir(path)
	for _, e := range entries {
		if err == nil && !e.IsDir() && includedName.MatchString(e.Name()) {
			err = r.read(filepath.Join(path, e.Name()))
		}
	}
	return err
}

var includeLine = regexp.MustCompile(`^include(dir)?\s+([^=\s].*)$`)

func (p *profile) parse(file, text string, include func(path string, directory bool) error) error {
	var within []string // the section, and the open blocks
	for i, line := range strings.Split(strings.TrimPrefix(text, "\ufeff"), "\n") {
		line = strings.TrimSpace(line)
		name, value, isSetting := strings.Cut(line, "=")
		name = strings.TrimRight(name, "* \t")
		value = strings.TrimSpace(value)
		included := includeLine.FindStringSubmatch(line)
		switch {
		case line == "" || line[0] == '#' || line[0] == ';' || line == "{":
		case included != nil:
			if err := include(included[2], included[1] != ""); err != nil {
				return err
			}
		case line[0] == '[' && strings.Contains(line, "]"):
			within = []string{strings.ToLower(strings.TrimSpace(line[1:strings.Index(line, "]")]))}
		case within == nil: // what stands before the first section is a comment
		case line[0] == '}' && len(within) > 1:
			within = within[:len(within)-1]
		case !isSetting || len(within) > maxNesting:
			return fmt.Errorf("%s:%d: want NAME = VALUE, and not %.60q", file, i+1, line)
		case value == "" || value[0] == '{':
			within = append(within, name)
		default:
			*p = append(*p, setting{append(slices.Clone(within), name), strings.Trim(value, `"`)})
		}
	}
	return nil
}

// first returns the value of a setting in a section, or "". The first one counts.
func (p profile) first(section, name string) string {
	for _, s := range p {
		if len(s.path) == 2 && s.path[0] == section && strings.EqualFold(s.path[1], name) {
			return s.value
		}
	}
	return ""
}

// realmOf returns the realm that a host is said to be in, or "".
func (p profile) realmOf(host string) string {
	for name := host; name != ""; {
		if realm := p.first("domain_realm", name); realm != "" {
			return realm
		}
		next := strings.Index(name[1:], ".") + 1 // a.b.c, then .b.c, b.c, .c and c
		switch {
		case name[0] == '.':
			name = name[1:]
		case next > 0:
			name = name[next:]
		default:
			return ""
		}
	}
	return ""
}

// kdcConfig tells gokrb5 how to reach the KDCs.
func (p profile) kdcConfig() *config.Config {
	c := config.New()
	d := &c.LibDefaults
	lookUp := cmp.Or(p.first("libdefaults", "dns_lookup_kdc"), p.first("libdefaults", "dns_fallback"))
	d.DNSLookupKDC = !slices.Contains([]string{"false", "no", "n", "nil", "off", "0"}, strings.ToLower(lookUp))
	if limit, err := strconv.Atoi(p.first("libdefaults", "udp_preference_limit")); err == nil {
		d.UDPPreferenceLimit = max(limit, 1)
	}
	d.DefaultTGSEnctypeIDs = nil
	for _, s := range suites {
		d.DefaultTGSEnctypeIDs = append(d.DefaultTGSEnctypeIDs, s.id)
	}

	kdcs := map[string][]string{}
	for _, s := range p {
		if len(s.path) != 3 || s.path[0] != "realms" || !strings.EqualFold(s.path[2], "kdc") {
			continue
		}
		address, _, _ := strings.Cut(s.value, " ")
		if _, _, err := net.SplitHostPort(address); err != nil {
			address = net.JoinHostPort(strings.Trim(address, "[]"), "88")
		}
		kdcs[s.path[1]] = append(kdcs[s.path[1]], address)
	}
	for realm, addresses := range kdcs {
		c.Realms = append(c.Realms, config.Realm{Realm: realm, KDC: addresses})
	}
	return c
}
