package drc

// lanes is how many slots share a line of the CPU's cache.
const lanes = 8

// A slot holds an entry's hash beside its ref, so that a search reads no entry
// but the one that it is looking for.
type slot struct {
	hash uint32
	ref  ref
}

// An index finds entries by hash. It is eight tables with linear probing, interleaved:
// the low bits of a hash choose the lane, and a probe steps to the next line.
// Hashes that differ only in those bits then cost one miss in the CPU's cache
// between them, and do not collide.
type index struct {
	slots []slot
	count [lanes]int
}

func (x *index) init() { x.slots = make([]slot, 8*lanes) }

func (x *index) wrap(i uint32) uint32 { return i & uint32(len(x.slots)-1) }
func (x *index) next(i uint32) uint32 { return x.wrap(i + lanes) }

func (x *index) add(hash uint32, r ref) {
	if x.count[hash%lanes]++; x.count[hash%lanes] > len(x.slots)/lanes*5/8 {
		old := x.slots
		x.slots = make([]slot, 2*len(old))
		for _, s := range old {
			if s.ref != none {
				x.place(s)
			}
		}
	}
	x.place(slot{hash, r})
}

func (x *index) place(s slot) {
	i := x.wrap(s.hash)
	for x.slots[i].ref != none {
		i = x.next(i)
	}
	x.slots[i] = s
}

func (x *index) remove(hash uint32, r ref) {
	x.count[hash%lanes]--
	hole := x.wrap(hash)
	for x.slots[hole].ref != r {
		hole = x.next(hole)
	}
	// Move back whatever a search would no longer reach across the hole.
	for i := x.next(hole); x.slots[i].ref != none; i = x.next(i) {
		if x.wrap(i-x.slots[i].hash) >= x.wrap(i-hole) {
			x.slots[hole], hole = x.slots[i], i
		}
	}
	x.slots[hole] = slot{}
}
