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
//  3. If the scans get long, as with random XIDs, the log builds an index (index.go).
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
func (f *finder) mayHold(xid uint32) bool {
	return f.xids.holds(f.offsetOf(xid)) && (f.index == nil || f.index.filter.mayHold(xid))
}

// A match is the outcome of a search.
type match struct {
	found    bool
	twins    int    // if none was found: the entries with the call's XID and procedure
	position uint64 // of the entry that was found, or else of the oldest twin
}

// consider compares a call with an entry of the same XID.
func (m *match) consider(k key, e *entry, position uint64) {
	switch {
	case m.found || e.kind() == dead:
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
	from := max(l.head, l.firstPageFor(k.xid)<<l.pageShift)
	position := from
	for position < l.tail && !m.found {
		entries := l.pages.at(position >> l.pageShift).entries[position&(l.pageSize()-1):]
		entries = entries[:min(uint64(len(entries)), l.tail-position)]
		for i := range entries {
			if entries[i].xid == k.xid {
				m.consider(k, &entries[i], position+uint64(i))
			}
		}
		position += uint64(len(entries))
	}

	l.debt -= min(l.debt, (l.tail-l.lastScanAt)*scanAllowance)
	l.debt += position - from
	l.lastScanAt = l.tail
	return m
}

// firstPageFor returns the number of the oldest page that could have an XID.
func (l *log) firstPageFor(xid uint32) uint64 {
	o := l.offsetOf(xid)
	first, last := l.pages.first, l.pages.next-1
	if last-first > 2 && !l.pages.at(last-2).xids.holds(o) {
		first = last - 1 // as for most calls that were overtaken
	}
	return first + uint64(sort.Search(int(last-first), func(i int) bool {
		return l.pages.at(first + uint64(i)).xids.holds(o)
	}))
}
