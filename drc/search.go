package drc

import (
	"math/bits"
	"sort"
)

// A finder is what a log knows of its XIDs, so that it can find a call. There are three
// ways, from the cheapest to the dearest:
//
//  1. Most clients count their XIDs, so a new call's lies outside the span of the log's.
//     There is nothing to search.
//  2. A copy, or a call that was overtaken, lies within the span. The pages' own spans
//     tell where it could first be, and a scan goes on from there.
//  3. If the scans get long, as with random XIDs, the log builds an index.
type finder struct {
	base  uint32 // the XID that offsets count from, so that a counter may wrap
	xids  span   // of every entry, and of some that have gone
	index *index // or nil

	debt       uint64 // entries scanned, less scanAllowance for each one appended
	lastScanAt uint64 // the log's tail
}

const (
	// scanAllowance is how many entries can be scanned for what an index costs a call.
	scanAllowance = 128

	// indexPrice is how many times a log can be scanned for what it costs to index it.
	indexPrice = 16
)

// An offset is how far an XID is from the base, read in both byte orders: libtirpc on
// TCP, for one, counts in the host's.
type offset struct{ plain, swapped int32 }

func offsetFrom(base, xid uint32) offset {
	return offset{int32(xid - base), int32(bits.ReverseBytes32(xid) - bits.ReverseBytes32(base))}
}

func (f *finder) offsetOf(xid uint32) offset { return offsetFrom(f.base, xid) }

// A span bounds a set of offsets. The zero span holds the base alone.
type span struct{ low, high offset }

func (s *span) add(o offset) {
	s.low = offset{min(s.low.plain, o.plain), min(s.low.swapped, o.swapped)}
	s.high = offset{max(s.high.plain, o.plain), max(s.high.swapped, o.swapped)}
}

func (s *span) holds(o offset) bool {
	return s.low.plain <= o.plain && o.plain <= s.high.plain &&
		s.low.swapped <= o.swapped && o.swapped <= s.high.swapped
}

// mayHold reports whether a search could find anything under an XID.
func (f *finder) mayHold(xid uint32) bool { return f.xids.holds(f.offsetOf(xid)) }

// A match is the outcome of a search.
type match struct {
	found    bool
	twins    int    // if none was found: the entries with the call's XID and procedure
	position uint64 // of the entry that was found, or else of the oldest twin
}

// consider compares a call with an entry of the same XID.
func (m *match) consider(k key, e *entry, position uint64) {
	switch {
	case e.kind() == dead:
	case e.key() == k:
		*m = match{found: true, position: position}
	case e.key().isTwin(k):
		if m.twins == 0 || position < m.position {
			m.position = position
		}
		m.twins++
	}
}

func (l *log) search(k key) match {
	if l.live == 0 {
		return match{}
	}
	if l.index == nil && l.debt > indexPrice*max(l.tail-l.head, scanAllowance) {
		l.buildIndex()
	}
	if l.index != nil {
		return l.searchIndex(k)
	}
	return l.scan(k)
}

func (l *log) scan(k key) (m match) {
	o := l.offsetOf(k.xid)
	skipped := sort.Search(l.pages.len()-1, func(i int) bool {
		return l.pages.at(l.pages.first + uint64(i)).xids.holds(o)
	})
	from := max(l.head, (l.pages.first+uint64(skipped))<<l.pageShift)

	position := from
	for position < l.tail && !m.found {
		entries := l.pages.at(position >> l.pageShift).entries[position&(l.pageSize()-1):]
		entries = entries[:min(uint64(len(entries)), l.tail-position)]
		for i := 0; i < len(entries) && !m.found; i++ {
			if entries[i].xid == k.xid {
				m.consider(k, &entries[i], position)
			}
			position++
		}
	}

	l.debt -= min(l.debt, (l.tail-l.lastScanAt)*scanAllowance)
	l.debt += position - from
	l.lastScanAt = l.tail
	return m
}

// An index is a hash table of XIDs, whose chains run from newer entries to older ones.
// Nothing need be deleted from it: a chain ends where it leaves the log.
//
// A link is the low 32 bits of the position after an entry's, so that 0 leads nowhere.
type index struct {
	newest []uint32 // by hash
	older  []uint32 // by position

	lastXID uint32
	orderly int // how many calls in a row were new, with an XID near the one before
}

func (x *index) bytes() int {
	if x == nil {
		return 0
	}
	return 4*(len(x.newest)+len(x.older)) + 64
}

// isNeedless reports whether a log of so many entries is better off without the index:
// it is far too large, or the client has gone back to counting its XIDs.
func (x *index) isNeedless(entries int) bool {
	return x != nil && (entries < len(x.older)/8 || x.orderly > entries)
}

func (x *index) chain(xid uint32) *uint32 {
	return &x.newest[mix(uint64(xid), 0)&uint64(len(x.newest)-1)]
}

func (x *index) after(position uint64) *uint32 {
	return &x.older[position&uint64(len(x.older)-1)]
}

func (x *index) add(xid uint32, position uint64) {
	link := x.chain(xid)
	*x.after(position) = *link
	*link = uint32(position + 1)
}

func (l *log) buildIndex() {
	size := 1 << bits.Len64(l.tail-l.head)
	l.index = &index{newest: make([]uint32, 2*size), older: make([]uint32, size)}
	for position := l.head; position < l.tail; position++ {
		l.index.add(l.at(position).xid, position)
	}
}

// indexNewest adds the entry that has just been appended.
func (l *log) indexNewest() {
	x := l.index
	if l.tail-l.head > uint64(len(x.older)) {
		l.buildIndex()
		return
	}
	xid := l.at(l.tail - 1).xid
	x.add(xid, l.tail-1)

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
	link := x.chain(k.xid)
	for end := l.tail; !m.found; {
		back := uint64(uint32(end) - *link)
		if back >= end-l.head {
			break
		}
		position := end - back - 1
		end = position

		e := l.at(position)
		if e.kind() == dead {
			*link = *x.after(position) // or a call that is replayed often would make the chain long
			continue
		}
		if e.xid == k.xid {
			m.consider(k, e, position)
			x.orderly = 0
		}
		link = x.after(position)
	}
	return m
}
