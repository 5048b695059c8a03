package history

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"slices"
)

// An instant is a time as written. A float64 alone would round nanoseconds.
type instant struct {
	whole    int64
	fraction float64
}

func parseInstant(field string, n json.Number) (instant, error) {
	if n == "" {
		return instant{}, fmt.Errorf("no %q time", field)
	}
	if whole, err := n.Int64(); err == nil {
		return instant{whole: whole}, nil
	}
	f, err := n.Float64()
	if err != nil || math.Abs(f) >= math.MaxInt64 {
		return instant{}, fmt.Errorf("the %q time does not fit in 64 bits", field)
	}
	whole := math.Floor(f)
	return instant{int64(whole), f - whole}, nil
}

func (t instant) compare(u instant) int {
	return cmp.Or(cmp.Compare(t.whole, u.whole), cmp.Compare(t.fraction, u.fraction))
}

// rankTimes replaces every time by its rank among all.
func rankTimes(ops []Op, fractions map[int][2]float64) {
	var times []instant
	for i, o := range ops {
		times = append(times, instant{o.Call, fractions[i][0]}, instant{o.Return, fractions[i][1]})
	}
	sorted := slices.SortedFunc(slices.Values(times), instant.compare)
	for i := range ops {
		call, _ := slices.BinarySearchFunc(sorted, times[2*i], instant.compare)
		ret, _ := slices.BinarySearchFunc(sorted, times[2*i+1], instant.compare)
		ops[i].Call = int64(call)
		ops[i].Return = int64(ret)
	}
}
