package history

import (
	"cmp"
	"slices"
)

// An event is what Porcupine orders: an answered operation, or the moment at
// which a pending write was sent.
type event struct {
	op        *Op
	call, ret int64
	touches   []touch
	class     *class // of a pending write
	after     int    // how many of its key's ranked events, or pending writes, come first
	place     int    // in the search's path, when it was last ordered
}

// A touch names a key of the partition. Only a list touches several.
type touch struct {
	key    int
	listed bool
}

// rank is the revision or id that fixes an event's place among its key's, or 0.
func (e *event) rank() uint64 {
	switch {
	case !e.op.ok() || e.op.Kind == List:
		return 0
	case e.op.Kind == ID:
		return e.op.ID
	}
	return e.op.Revision
}

// orderByRank spares the search the orders that recorded revisions rule out,
// and all but one order of the reads of a revision. It takes one key's events,
// in order of call.
func orderByRank(events []*event) {
	ranked := slices.DeleteFunc(slices.Clone(events), func(e *event) bool { return e.rank() == 0 })
	// A create may be the write or a repeat of it, so it has no fixed place.
	place := map[Kind]int{Get: 1, Create: 2}
	slices.SortStableFunc(ranked, func(a, b *event) int {
		return cmp.Or(cmp.Compare(a.rank(), b.rank()), cmp.Compare(place[a.op.Kind], place[b.op.Kind]))
	})
	first := 0
	for i, e := range ranked {
		if e.rank() != ranked[first].rank() {
			first = i
		}
		e.after = first
		if e.op.Kind == Get {
			e.after = i
		}
	}
}

// A cell is the model's state for one key.
type cell struct {
	worlds          []world
	ranked, offered int // events so far with a rank, and pending writes so far
}

// maxWorlds bounds the possibilities kept for a key. A search that had to drop
// some can still find an order, but cannot rule one out.
const maxWorlds = 128

// step returns the cell after e, which has no worlds if e does not fit.
func (c cell) step(e *event, listed bool) (next cell, dropped bool) {
	next = cell{ranked: c.ranked, offered: c.offered}
	if e.class != nil {
		if c.offered == e.after {
			next.offered++
			for _, w := range c.worlds {
				next.worlds = append(next.worlds, w.add(e.class, 1))
			}
		}
		return next, false
	}
	if e.rank() != 0 {
		if c.ranked < e.after {
			return next, false
		}
		next.ranked++
	}
	x := explanation{event: e, listed: listed}
	for _, w := range c.worlds {
		x.explain(w, nil)
	}
	next.worlds = x.worlds[:min(len(x.worlds), maxWorlds)]
	return next, len(x.worlds) > maxWorlds || x.effort > maxEffort
}

func (c cell) equal(d cell) bool { return slices.EqualFunc(c.worlds, d.worlds, world.equal) }

// A state is the model's state for a partition, with the order that led to it.
type state struct {
	cells  []cell
	cursor cursor // in place of cells, when only lists are ordered
	last   *event
	before *state
	depth  int
}

func (s *state) equal(t *state) bool {
	return s.cursor.equal(t.cursor) && slices.EqualFunc(s.cells, t.cells, cell.equal)
}

// order returns the events that led to s.
func (s *state) order() []*event {
	events := make([]*event, s.depth)
	for ; s.before != nil; s = s.before {
		events[s.depth-1] = s.last
	}
	return events
}
