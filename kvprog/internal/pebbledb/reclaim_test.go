package pebbledb

import "testing"

func TestCompactionIsInProportionToWhatItFrees(t *testing.T) {
	const keys = 3000 // 12 MB
	r := newRig(t)
	fill(r.DB, keys)
	check(r.Flush())
	for _, c := range []struct {
		garbage Garbage
		want    bool
	}{
		{Garbage{key(0), key(1), minGarbage - 1}, false},
		{Garbage{key(0), key(keys), minGarbage}, false},
		{Garbage{key(0), key(keys / 4), minGarbage}, true},
		{Garbage{key(0), key(keys), 2 * minGarbage}, true},
	} {
		if got := r.compact(t.Context(), c.garbage); got != c.want {
			t.Errorf("%d bytes from %s to %s: compacted is %t", c.garbage.Bytes, c.garbage.First, c.garbage.Last, got)
		}
	}
}
