package lua

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/hapax-rpc/hapax/cmd/internal/idl"
)

// names gives out the parts of display filters. The protocol is called after
// the file that defines its first program: kv for kv.x. A type keeps its name,
// less that prefix, so that the member key of kv_pair is kv.pair.key.
type names struct {
	protocol   string
	types      map[*idl.Type]string
	procedures map[*idl.Procedure]string
	taken      map[string]bool
}

var (
	notInName   = regexp.MustCompile(`[^a-z0-9_]+`)
	validName   = regexp.MustCompile(`^[a-z].`)
	unprintable = regexp.MustCompile(`[^ -~]`)
)

// keywords are those of display filters. Wireshark exits if a protocol takes one, so a script can't try.
var keywords = strings.Fields(`all all_eq all_ne and any any_eq any_ne bitand bitwise_and contains eq false ge gt in inf
	infinity le lt matches nan ne none not null or true xor`)

func newNames(spec *idl.Spec) *names {
	file := filepath.Base(spec.Programs[0].Pos.File)
	n := &names{
		protocol:   notInName.ReplaceAllString(strings.ToLower(strings.TrimSuffix(file, filepath.Ext(file))), "_"),
		types:      map[*idl.Type]string{},
		procedures: map[*idl.Procedure]string{},
		taken:      map[string]bool{"procedure": true, "_mismatch": true, "_partial": true}, // the runtime's own
	}
	if !validName.MatchString(n.protocol) {
		n.protocol = "rpc_" + n.protocol
	}
	if slices.Contains(keywords, n.protocol) {
		n.protocol += "_x"
	}
	for _, t := range spec.Types {
		name := n.shorten(t.Name)
		if spec.Type(name) != nil {
			name = t.Name
		}
		n.types[t] = n.claim(name)
	}
	return n
}

func (n *names) procedure(p *idl.Procedure) string {
	if n.procedures[p] == "" {
		n.procedures[p] = n.claim(n.shorten(strings.ToLower(p.Name)))
	}
	return n.procedures[p]
}

func (n *names) shorten(name string) string {
	if short := strings.TrimPrefix(name, n.protocol+"_"); short != "" {
		return short
	}
	return name
}

func (n *names) claim(name string) string {
	for n.taken[name] {
		name += "_"
	}
	n.taken[name] = true
	return name
}

// printable keeps a file's name from ending the comment that it stands in.
func printable(text string) string { return unprintable.ReplaceAllString(text, "?") }
