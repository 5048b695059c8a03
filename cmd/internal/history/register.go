package history

import (
	"fmt"
	"strings"
)

// A register is what the model knows of one key, or of the counter of ids.
// Revisions need not be recorded, so it may know only a lower bound.
type register struct {
	exists   bool
	value    string
	verifier string
	revision uint64 // the key's own if exact, else one that it is above
	exact    bool
	excluded string // revisions that a failed swap has ruled out, each in brackets
}

// step returns the register after o, and whether o's reply fits.
func (r register) step(o *Op) (register, bool) {
	switch o.Status {
	case StatusNoEnt:
		return r, !r.exists && (o.Kind != Swap || o.Expect != 0)
	case StatusExist:
		return r, r.exists && !r.createdBy(o)
	case StatusConflict:
		return r.notAt(o.Expect)
	}
	switch {
	case o.Kind == ID:
		return register{revision: o.ID, exact: true}, o.ID > r.revision
	case o.sawValue() && o.Result != r.value:
		return r, false
	case o.Kind == Get || o.Kind == Create && r.createdBy(o):
		if o.Revision == 0 {
			return r, r.exists
		}
		return r.at(o.Revision)
	}
	next, ok := r.write(o)
	if o.Revision != 0 {
		ok = ok && o.Revision > next.revision
		next.revision = o.Revision
		next.exact = true
	}
	return next, ok
}

// write returns the register after o changes it, and whether o can.
func (r register) write(o *Op) (register, bool) {
	next, ok := register{exists: true, value: o.Value}, true
	switch o.Kind {
	case Put:
	case Append:
		next.value = r.value + o.Value
	case Delete:
		next = register{}
		ok = r.exists
	case Create:
		next.verifier = o.Verifier
		ok = !r.exists
	case Swap:
		r, ok = r.at(o.Expect)
	default:
		panic("history: " + string(o.Kind) + " is not a write")
	}
	next.revision = r.revision
	return next, ok
}

func (r register) createdBy(o *Op) bool { return o.Verifier != "" && o.Verifier == r.verifier }

// at learns that the key is at a revision, of which 0 stands for missing.
func (r register) at(revision uint64) (register, bool) {
	switch {
	case revision == 0 || !r.exists:
		return r, revision == 0 && !r.exists
	case r.exact:
		return r, revision == r.revision
	}
	ok := revision > r.revision && !strings.Contains(r.excluded, bracket(revision))
	r.revision = revision
	r.exact = true
	r.excluded = ""
	return r, ok
}

// notAt learns that the key is not at a revision.
func (r register) notAt(revision uint64) (register, bool) {
	if _, possible := r.at(revision); !possible {
		return r, true
	}
	if r.exact || !r.exists {
		return r, false
	}
	r.excluded += bracket(revision)
	return r, true
}

func bracket(revision uint64) string { return fmt.Sprintf("[%d]", revision) }

func (r register) describe(q quoter) string {
	switch {
	case !r.exists:
		return "missing"
	case r.exact:
		return fmt.Sprintf("%s at revision %d", q.quote(r.value), r.revision)
	}
	return q.quote(r.value)
}
