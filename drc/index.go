package drc

import "math/bits"

// An index finds the entries of a log whose XIDs have no order.
//
// It is a hash table whose chains run from newer entries to older ones. Nothing need be
// deleted from it, since a chain ends where it leaves the log. The table is too large
// for the CPU's cache, so a small filter keeps most new calls away from it. Entries join
// the table only at the next search, in a batch whose misses in that cache overlap.
//
// A ref, or reference, is the low 32 bits of the position after an entry's, so that 0 leads nowhere.
type index struct {
	chains  []uint32 // by hash: the ref to the newest entry
	older   []uint32 // by position: the ref to the next older entry
	chained uint64   // the first position that is in no chain yet

	filter   filter
	filtered uint64 // the first position that is in the filter

	lastXID uint32
	orderly int // how many calls in a row were new, with an XID near the one before
}

func (x *index) bytes() int {
	if x == nil {
		return 0
	}
	return 128 + 4*len(x.chains) + 4*len(x.older) + 8*len(x.filter)
}

// isNeedless reports whether a log of so many entries is better off without the index:
// it is far too large, or the client has gone back to counting its XIDs.
func (x *index) isNeedless(entries int) bool {
	return x != nil && (entries < len(x.older)/8 || x.orderly > entries)
}

func (x *index) chainOf(xid uint32) *uint32 {
	return &x.chains[mix(uint64(xid), 0)&uint64(len(x.chains)-1)]
}

func (x *index) olderThan(position uint64) *uint32 {
	return &x.older[position&uint64(len(x.older)-1)]
}

func (l *log) buildIndex() {
	size := max(1<<bits.Len64(l.tail-l.head), 64)
	l.index = &index{chains: make([]uint32, size/2), older: make([]uint32, size), filter: make(filter, size/4)}
	l.refillFilter()
}

// refillFilter rids the filter of the entries that have left the log.
func (l *log) refillFilter() {
	x := l.index
	clear(x.filter)
	for position := l.head; position < l.tail; position++ {
		x.filter.add(l.at(position).xid)
	}
	x.filtered = l.head
}

// indexNewest takes note of the entry that has just been appended.
func (l *log) indexNewest(xid uint32) {
	x := l.index
	size := uint64(len(x.older))
	switch {
	case l.tail-l.head > size:
		l.buildIndex()
	case l.tail-x.filtered > size+size/2:
		l.refillFilter()
	default:
		x.filter.add(xid)
	}

	const near = 1024
	step := offsetFrom(x.lastXID, xid)
	if uint32(step.plain+near) <= 2*near || uint32(step.swapped+near) <= 2*near {
		x.orderly++
	} else {
		x.orderly = 0
	}
	x.lastXID = xid
}

func (l *log) searchIndex(k key) (m match) {
	x := l.index
	for position := max(x.chained, l.head); position < l.tail; position++ {
		chain := x.chainOf(l.at(position).xid)
		*x.olderThan(position) = *chain
		*chain = uint32(position + 1)
	}
	x.chained = l.tail

	ref := x.chainOf(k.xid)
	for position := l.tail; !m.found; {
		skipped := uint64(uint32(position) - *ref)
		if skipped >= position-l.head {
			break
		}
		position -= skipped + 1

		e := l.at(position)
		if e.kind() == dead {
			*ref = *x.olderThan(position) // or a call that is replayed often would make the chain long
			continue
		}
		if e.xid == k.xid {
			m.consider(k, e, position)
			x.orderly = 0
		}
		ref = x.olderThan(position)
	}
	return m
}

// A filter is a Bloom filter of XIDs, each of which sets four bits of one word. Its
// length is a power of two.
type filter []uint64

func (f filter) bitsOf(xid uint32) (word *uint64, mask uint64) {
	h := mix(uint64(xid), 0)
	return &f[h&uint64(len(f)-1)], 1<<(h>>58) | 1<<(h>>52&63) | 1<<(h>>46&63) | 1<<(h>>40&63)
}

func (f filter) add(xid uint32) {
	word, mask := f.bitsOf(xid)
	*word |= mask
}

func (f filter) mayHold(xid uint32) bool {
	word, mask := f.bitsOf(xid)
	return *word&mask == mask
}
