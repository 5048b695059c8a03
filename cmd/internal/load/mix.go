package load

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"

	"github.com/hapax-rpc/hapax/cmd/internal/history"
)

var kinds = []history.Kind{
	history.Get, history.Put, history.Append, history.Delete,
	history.Create, history.Swap, history.List, history.ID,
}

// changes reports whether an operation that gets KV_OK has changed a key.
func changes(kind history.Kind) bool {
	return kind != history.Get && kind != history.List && kind != history.ID
}

// A Mix gives each operation's weight.
type Mix map[history.Kind]int

// ParseMix reads a list such as "get=9,put". A missing weight is 1.
func ParseMix(text string) (Mix, error) {
	mix := Mix{}
	for item := range strings.SplitSeq(strings.ToLower(text), ",") {
		name, number, weighted := strings.Cut(item, "=")
		kind := history.Kind(strings.TrimSpace(name))
		if !slices.Contains(kinds, kind) {
			return nil, fmt.Errorf("no operation %q: want some of %v", kind, kinds)
		}
		if !weighted {
			number = "1"
		}
		weight, err := strconv.ParseUint(strings.TrimSpace(number), 10, 16)
		if err != nil {
			return nil, fmt.Errorf("the weight of %s is %q: want 0 to 65535", kind, number)
		}
		mix[kind] += int(weight)
	}
	if mix.total() == 0 {
		return nil, errors.New("every weight is 0")
	}
	return mix, nil
}

// String returns the form that ParseMix reads.
func (m Mix) String() string {
	var items []string
	for _, kind := range kinds {
		if m[kind] > 0 {
			items = append(items, fmt.Sprintf("%s=%d", kind, m[kind]))
		}
	}
	return strings.Join(items, ",")
}

// onlyAppends reports whether the mix has appends, and no other write.
func (m Mix) onlyAppends() bool {
	for kind, weight := range m {
		if weight > 0 && changes(kind) && kind != history.Append {
			return false
		}
	}
	return m[history.Append] > 0
}

func (m Mix) total() (sum int) {
	for _, weight := range m {
		sum += weight
	}
	return sum
}

// picker returns a function that draws operations by their weights.
func (m Mix) picker(random *rand.Rand) func() history.Kind {
	sums, sum := make([]int, len(kinds)), 0
	for i, kind := range kinds {
		sum += m[kind]
		sums[i] = sum
	}
	return func() history.Kind {
		i, _ := slices.BinarySearch(sums, random.IntN(sum)+1)
		return kinds[i]
	}
}
