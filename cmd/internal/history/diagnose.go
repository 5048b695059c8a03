package history

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"
)

// diagnose explains a violation, given the deepest state that the search reached
// and the events that were left. Nothing here bears on the verdict.
func (part *Part) diagnose(p partition, deepest *state, left []*event) {
	part.Stuck, part.Misfit = stuck(left)
	part.quoter = quoter{}
	var held register
	if len(p.keys) == 1 {
		held = deepest.cells[0].worlds[0].register
		part.Repeat = findRepeat(part, held)
		part.Clues = slices.DeleteFunc([]string{difference(held, part.Misfit), part.staleness(held), part.disappearance(held)}, func(clue string) bool { return clue == "" })
		if part.Misfit.sawValue() {
			part.quoter.contrast(held.value, part.Misfit.Result)
		}
		if name, ok := p.names[p.keys[0]]; ok {
			part.quoter[p.keys[0]] = name
		}
	}
	part.quoter.tellApart(append(textsOf(slices.Concat(part.lastOrdered(), part.Stuck)), held.value))
	part.State = p.describe(deepest, part.quoter)
}

// stuck returns the operations, among those left, that could have come next:
// the ones called before any returned. But if one of them returned before a lower
// revision or id was even asked for, those two are the whole story.
func stuck(left []*event) (ops []*Op, misfit *Op) {
	deadline := slices.MinFunc(left, byReturn).ret
	var next []*event
	var lowest *event
	for _, e := range left {
		if e.call <= deadline && e.class == nil {
			next = append(next, e)
		}
		if e.rank() != 0 && (lowest == nil || e.rank() < lowest.rank()) {
			lowest = e
		}
	}
	for _, e := range next {
		if lowest != nil && e.rank() > lowest.rank() && e.ret < lowest.call && e.touches[0] == lowest.touches[0] {
			return []*Op{lowest.op, e.op}, lowest.op
		}
	}
	return opsOf(next), blame(next, left).op
}

func byReturn(a, b *event) int { return cmp.Compare(a.ret, b.ret) }

// blame returns the first of next to return that waits for no other event.
func blame(next, left []*event) *event {
	next = slices.SortedStableFunc(slices.Values(next), byReturn)
	for _, e := range next {
		if !slices.ContainsFunc(left, e.waitsFor) {
			return e
		}
	}
	return next[0]
}

// waitsFor reports whether e's reply may fit once other has been ordered.
func (e *event) waitsFor(other *event) bool {
	o, w := e.op, other.op
	switch {
	case other == e || other.call > e.ret:
		return false
	case e.rank() != 0 && other.rank() != 0:
		return other.touches[0] == e.touches[0] && other.after < e.after
	case w.onlyReads():
		return false
	case o.sawValue():
		return o.Result == w.Result+w.Value || w.Pending() && w.Kind == Append && strings.HasSuffix(o.Result, w.Value)
	}
	return true // Its reply shows too little to rule any write out.
}

// source returns the latest ordered write that left the value which the misfit saw.
func (part *Part) source() *Op {
	for _, w := range slices.Backward(part.Order) {
		if part.Misfit.sawValue() && !w.onlyReads() && w.Kind != Delete && w.Result+w.Value == part.Misfit.Result {
			return w
		}
	}
	return nil
}

// staleness says so if the misfit saw a value that had been replaced.
func (part *Part) staleness(held register) string {
	o, w := part.Misfit, part.source()
	if w == nil || part.Repeat != nil || o.Result == held.value {
		return ""
	}
	clue := fmt.Sprintf("line %d saw the value that line %d left, which had changed since", o.Line, w.Line)
	if w.Kind == Put && (o.Kind != Get || o.Revision == 0) {
		clue += ": the read is stale, or a late copy of that put ran"
	}
	return clue
}

// disappearance says so if the misfit found a key missing while a delete was in
// flight. A delete leaves no value, so nothing can prove that it ran twice.
func (part *Part) disappearance(held register) string {
	o := part.Misfit
	if !held.exists || o.Kind == Put || o.Kind == List || part.Repeat != nil {
		return ""
	}
	_, fitsIfMissing := register{}.step(o)
	deleting := slices.ContainsFunc(part.Ops, func(d *Op) bool {
		return d.Kind == Delete && d.Call <= o.Return && (d.Return >= o.Call || d.Pending())
	})
	if !fitsIfMissing || !deleting {
		return ""
	}
	return fmt.Sprintf("line %d found the key missing: a write was lost, or a delete that was in flight ran again", o.Line)
}

// difference shows how the value that o saw departs from the one held, if that is easy to miss.
func difference(held register, o *Op) string {
	if o.Kind == Get && o.ok() && o.Result == "" && !held.exists {
		return fmt.Sprintf(`line %d saw an empty value; a get of a missing key has "status":"KV_NOENT"`, o.Line)
	}
	if !o.sawValue() || o.Result == held.value {
		return ""
	}
	at := firstDifference(o.Result, held.value)
	seen, want := shorten(o.Result[at:], nil), shorten(held.value[at:], nil)
	quote := quoteWhole
	switch {
	case appearance(seen) == appearance(want):
		quote = strconv.QuoteToASCII
	case shorten(o.Result, nil) == o.Result && shorten(held.value, nil) == held.value:
		return ""
	}
	return fmt.Sprintf("from byte %d on, line %d saw %s and not %s", at, o.Line, quote(beginning(seen)), quote(beginning(want)))
}

func beginning(text string) string {
	if end := around(text, 0, keptAround).end; end < len(text) {
		return text[:end] + "…"
	}
	return text
}

// appearance is the same for texts that differ only in spaces, in invisible
// characters or in how their accents are encoded.
func appearance(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.In(r, unicode.Zs, unicode.Cf, unicode.Variation_Selector) {
			return -1
		}
		return r
	}, norm.NFKC.String(text))
}
