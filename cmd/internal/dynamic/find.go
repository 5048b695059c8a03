package dynamic

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/hapax-rpc/hapax/cmd/internal/idl"
)

// A Target is a procedure, with the version and the program that it is in.
type Target struct {
	Spec      *idl.Spec
	Program   *idl.Program
	Version   *idl.Version
	Procedure *idl.Procedure
}

// String returns the name that selects t in any spec.
func (t Target) String() string {
	return t.Program.Name + "." + t.Version.Name + "." + t.Procedure.Name
}

// Targets lists a spec's procedures in the order written.
func Targets(spec *idl.Spec) ([]Target, error) {
	var all []Target
	for _, program := range spec.Programs {
		for _, version := range program.Versions {
			for _, procedure := range version.Procedures {
				all = append(all, Target{spec, program, version, procedure})
			}
		}
	}
	if len(all) == 0 {
		return nil, errors.New("the spec defines no program, so there is nothing to call")
	}
	return all, nil
}

// Find selects a procedure by [[PROGRAM.]VERSION.]PROCEDURE, where each part is
// a name or a number. A name that recurs in one program means its newest version.
func Find(all []Target, name string) (Target, error) {
	parts := strings.Split(name, ".")
	found := matching(all, parts, func(a, b string) bool { return a == b })
	if len(found) == 0 {
		found = matching(all, parts, strings.EqualFold)
	}
	if len(found) == 0 {
		advice := cmp.Or(suggest(name, spellings(all, len(parts))), "; leave out PROC to list those that it has")
		return Target{}, fmt.Errorf("the spec has no procedure %q%s", name, advice)
	}
	newest := slices.MaxFunc(found, func(a, b Target) int { return cmp.Compare(a.Version.Number, b.Version.Number) })
	for _, other := range found {
		if other.Program != newest.Program || other.Procedure.Name != newest.Procedure.Name {
			return Target{}, fmt.Errorf("%q could be %v or %v; write the one that you mean", name, other, newest)
		}
	}
	return newest, nil
}

func matching(all []Target, parts []string, equal func(a, b string) bool) (found []Target) {
	if len(parts) > 3 {
		return nil
	}
	parts = append(make([]string, 3-len(parts)), parts...)
	is := func(part, name string, number uint32) bool {
		text, base := digits(part)
		n, err := strconv.ParseUint(text, base, 32)
		return equal(part, name) || err == nil && uint32(n) == number
	}
	for _, t := range all {
		if (parts[0] == "" || is(parts[0], t.Program.Name, t.Program.Number)) &&
			(parts[1] == "" || is(parts[1], t.Version.Name, t.Version.Number)) &&
			is(parts[2], t.Procedure.Name, t.Procedure.Number) {
			found = append(found, t)
		}
	}
	return found
}

// forms returns the names of t with one, two and three parts.
func forms(t Target) []string {
	return []string{t.Procedure.Name, t.Version.Name + "." + t.Procedure.Name, t.String()}
}

// spellings returns each target's name with that many parts, or three at most.
func spellings(all []Target, parts int) (names []string) {
	for _, t := range all {
		names = append(names, forms(t)[min(parts, 3)-1])
	}
	return names
}

// Names gives each target the shortest name that tells it from the others.
func Names(all []Target) []string {
	uses := map[string]int{}
	for _, t := range all {
		for _, form := range forms(t) {
			uses[form]++
		}
	}
	names := make([]string, len(all))
	for i, t := range all {
		for _, names[i] = range forms(t) {
			if uses[names[i]] == 1 {
				break
			}
		}
	}
	return names
}
