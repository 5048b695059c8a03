package trace

import (
	"cmp"
	"iter"
	"slices"
)

// merged yields each source whenever its latest frame is the earliest that is left.
// The frames of one file keep their order.
func merged(sources []*source) iter.Seq[*source] {
	byTime := func(a, b *source) int {
		return cmp.Or(cmp.Compare(a.frame.at, b.frame.at), cmp.Compare(a.index, b.index))
	}
	return func(yield func(*source) bool) {
		queue := slices.DeleteFunc(slices.Clone(sources), func(s *source) bool { return !s.advance() })
		slices.SortFunc(queue, byTime)
		for len(queue) > 0 && yield(queue[0]) {
			if !queue[0].advance() {
				queue = queue[1:]
				continue
			}
			for i := 1; i < len(queue) && byTime(queue[i], queue[i-1]) < 0; i++ {
				queue[i], queue[i-1] = queue[i-1], queue[i]
			}
		}
	}
}
