package dynamic

import (
	"math/big"
	"slices"
	"strings"

	"github.com/hapax-rpc/hapax/cmd/internal/idl"
)

// constants returns every name in spec that stands for a number.
func constants(spec *idl.Spec) map[string]*big.Int {
	numbers := map[string]*big.Int{}
	if spec == nil {
		return numbers
	}
	for _, program := range spec.Programs {
		numbers[program.Name] = big.NewInt(int64(program.Number))
		for _, version := range program.Versions {
			numbers[version.Name] = big.NewInt(int64(version.Number))
			for _, procedure := range version.Procedures {
				numbers[procedure.Name] = big.NewInt(int64(procedure.Number))
			}
		}
	}
	for _, t := range spec.Types {
		for _, value := range t.Values {
			numbers[value.Name] = big.NewInt(value.Value.N)
		}
	}
	for _, definition := range spec.Defs {
		if c, ok := definition.(*idl.Const); ok && c.Int != nil {
			numbers[c.Name] = c.Int
		}
	}
	return numbers
}

// suggest returns "; did you mean NAME?" for the name that typed is a slip for, or "".
// The slip may be of a few letters, of their case, or a prefix left out.
func suggest(typed string, names []string) string {
	if typed == "" {
		return ""
	}
	typed = strings.ToLower(typed)
	best := ""
	least := min(len(typed)/3, 3) + 1
	for _, name := range names {
		if d := editDistance(typed, strings.ToLower(name), least); d < least {
			best = name
			least = d
		}
	}
	if best == "" {
		i := slices.IndexFunc(names, func(name string) bool { return strings.HasSuffix(strings.ToLower(name), "_"+typed) })
		if i < 0 {
			return ""
		}
		best = names[i]
	}
	return "; did you mean " + best + "?"
}

// editDistance counts the letters to add, drop, change or swap to make b of a.
// Once the count is sure to reach enough, it may return that.
func editDistance(a, b string, enough int) int {
	if max(len(a)-len(b), len(b)-len(a)) >= enough {
		return enough
	}
	// Three rows of the table whose cell (i, j) is the distance from a[:i] to b[:j].
	var older, old []int
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := 1; i <= len(a); i++ {
		older = old
		old = row
		row = make([]int, len(b)+1)
		row[0] = i
		for j := 1; j <= len(b); j++ {
			row[j] = min(old[j], row[j-1], old[j-1]) + 1
			if a[i-1] == b[j-1] {
				row[j] = old[j-1]
			} else if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
				row[j] = min(row[j], older[j-2]+1)
			}
		}
	}
	return row[len(b)]
}
