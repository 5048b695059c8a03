package trace

// An index finds calls by keys that are hashes already. It is a table with linear probing,
// because in Go's map the window's steady coming and going took a third of the time.
type index struct {
	entries []entry // a power of two; one with no call is free
	used    int
}

// find returns the place of key, or the free place where it belongs.
func (x *index) find(key uint64) uint64 {
	mask := uint64(len(x.entries) - 1)
	i := key & mask
	for x.entries[i].call != nil && x.entries[i].key != key {
		i = (i + 1) & mask
	}
	return i
}

func (x *index) get(key uint64) *call {
	if x.used == 0 {
		return nil
	}
	return x.entries[x.find(key)].call
}

func (x *index) put(key uint64, c *call) {
	if 3*x.used >= 2*len(x.entries) {
		x.grow()
	}
	e := &x.entries[x.find(key)]
	if e.call == nil {
		x.used++
	}
	*e = entry{key, c}
}

func (x *index) grow() {
	old := x.entries
	x.entries = make([]entry, max(16, 2*len(old)))
	for _, e := range old {
		if e.call != nil {
			x.entries[x.find(e.key)] = e
		}
	}
}

// remove forgets key if it still leads to c. Later entries move up, so that none lies behind a free place.
func (x *index) remove(key uint64, c *call) {
	if x.used == 0 {
		return
	}
	free := x.find(key)
	if x.entries[free].call != c {
		return
	}
	mask := uint64(len(x.entries) - 1)
	for i := (free + 1) & mask; x.entries[i].call != nil; i = (i + 1) & mask {
		if (i-x.entries[i].key)&mask >= (i-free)&mask {
			x.entries[free] = x.entries[i]
			free = i
		}
	}
	x.entries[free] = entry{}
	x.used--
}
