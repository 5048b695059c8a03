package krb5

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/jcmturner/gokrb5/v8/keytab"
	"github.com/jcmturner/gokrb5/v8/types"
)

// maxFile bounds a keytab, a ticket cache and a file of configuration.
const maxFile = 64 << 20

func readFile(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxFile+1))
	if len(data) > maxFile {
		return nil, fmt.Errorf("%s is over %d MiB", path, maxFile>>20)
	}
	return data, err
}

// A Keytab holds the AES keys of some principals.
type Keytab struct {
	file    *keytab.Keytab
	entries map[string][]keytabEntry // by the principal's name
}

type keytabEntry struct {
	owner   principal
	version uint32
	key     key
}

// ReadKeytab reads a keytab, whose path may begin with "FILE:".
func ReadKeytab(path string) (*Keytab, error) {
	path = strings.TrimPrefix(path, "FILE:")
	data, err := readFile(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read the keytab: %w", err)
	}
	k, err := parseKeytab(data)
	if err != nil {
		return nil, fmt.Errorf("%s %w; make one with kadmin's ktadd", path, err)
	}
	return k, nil
}

func parseKeytab(data []byte) (*Keytab, error) {
	k := &Keytab{keytab.New(), map[string][]keytabEntry{}}
	if contain(func() error { return k.file.Unmarshal(data) }) != nil {
		return nil, errors.New("is not a keytab, or is cut short") // gokrb5's error would quote the keys
	}
	for _, e := range k.file.Entries {
		key, err := keyOf(e.Key)
		if err != nil {
			continue
		}
		owner := principal{types.PrincipalName{NameType: e.Principal.NameType, NameString: e.Principal.Components}, e.Principal.Realm}
		name := owner.String()
		k.entries[name] = append(k.entries[name], keytabEntry{owner, e.KVNO, key})
	}
	if len(k.entries) == 0 {
		return nil, errors.New("is a keytab without any AES key")
	}
	return k, nil
}

// Principals returns the names that have keys, in order.
func (k *Keytab) Principals() []string { return slices.Sorted(maps.Keys(k.entries)) }

// find returns the keys of a principal. Its name, or the realm in it, may be left out
// if the keytab leaves no choice.
func (k *Keytab) find(name string) ([]keytabEntry, error) {
	all := k.Principals()
	matches := slices.DeleteFunc(slices.Clone(all), func(candidate string) bool {
		return name != "" && candidate != name && !strings.HasPrefix(candidate, name+"@")
	})
	switch len(matches) {
	case 0:
		return nil, fmt.Errorf("the keytab has no key for %q; it has keys for %.300s", name, strings.Join(all, ", "))
	case 1:
		return k.entries[matches[0]], nil
	}
	return nil, fmt.Errorf("the keytab has keys for %.300s; name one principal in full", strings.Join(matches, ", "))
}
