package history

import (
	"fmt"
	"slices"
	"strings"
)

// A Repeat is a write that ran twice, with the evidence.
type Repeat struct {
	Write   *Op
	Witness *Op // whose reply shows it; it may be Write

	evidence string
}

// String names the write and gives the evidence.
func (r *Repeat) String() string {
	return fmt.Sprintf("line %d ran twice: %s", r.Write.Line, r.evidence)
}

// maxSuspects bounds the writes examined, since each costs a pass over the key's operations.
const maxSuspects = 64

// findRepeat looks for a write whose second run explains a violation on one key.
// A write is known by its value, so none is named if another's could be taken for it.
func findRepeat(p *Part, held register) *Repeat {
	for _, w := range suspects(p, held) {
		for _, witness := range witnesses(p, w) {
			if r := repeatShownBy(p.Ops, w, witness); r != nil {
				return r
			}
		}
	}
	return nil
}

// suspects returns the misfit if it is a write, and then the writes
// whose values are in the part of its reply that does not fit, the latest first.
func suspects(p *Part, held register) []*Op {
	var found []*Op
	misfit := p.Misfit
	if misfit.Value != "" {
		found = append(found, misfit)
	}
	if !misfit.sawValue() {
		return found
	}
	fits := firstDifference(misfit.Result, held.value)
	for _, w := range slices.Backward(p.Ops) {
		if w != misfit && w.writes() && w.Value != "" && w.Call <= misfit.Return && len(found) < maxSuspects &&
			strings.Contains(misfit.Result[max(0, fits-len(w.Value)):], w.Value) {
			found = append(found, w)
		}
	}
	return found
}

// witnesses returns the operations that saw w's value, itself and the misfit if it can.
func witnesses(p *Part, w *Op) []*Op {
	shows := func(o *Op) bool { return o.sawValue() && o.Return >= w.Call && strings.Contains(o.Result, w.Value) }
	found := slices.DeleteFunc([]*Op{w, p.Misfit}, func(o *Op) bool { return !shows(o) })
	if len(found) > 0 {
		return found
	}
	// A write that is the misfit shows no value itself, unless it is an append.
	for _, o := range p.Ops {
		if len(found) < maxSuspects && shows(o) {
			found = append(found, o)
		}
	}
	return found
}

// repeatShownBy returns the proof, if there is one, in a reply that has w's value.
func repeatShownBy(ops []*Op, w, witness *Op) *Repeat {
	r := &Repeat{Write: w, Witness: witness}
	needed := 1
	switch {
	case witness == w:
		r.evidence = "the old value in its reply already has what it appended"
	case w.Kind == Append && strings.Count(witness.Result, w.Value) > 1:
		needed = 2
		r.evidence = fmt.Sprintf("line %d saw its value more than once", witness.Line)
	case w.Kind == Create && w.Status == StatusExist, w.Kind == Swap && w.Status == StatusConflict:
		r.evidence = fmt.Sprintf("it was answered %s, yet line %d saw its value", w.Status, witness.Line)
	case w.Revision == 0 || witness.Revision == 0:
		return nil
	case witness.Revision < w.Revision && witness.Call <= w.Return:
		r.evidence = fmt.Sprintf("it was answered with revision %d, yet line %d saw its value at revision %d", w.Revision, witness.Line, witness.Revision)
	case witness.Kind == Get && witness.Revision > w.Revision && onlyMaker(ops, w, witness):
		r.evidence = fmt.Sprintf("it made revision %d, yet line %d saw it make revision %d", w.Revision, witness.Line, witness.Revision)
	default:
		return nil
	}
	if runsNeeded(ops, w, witness) < needed {
		return nil
	}
	return r
}

// onlyMaker reports whether w, and no other write, can have made the revision that get saw.
func onlyMaker(ops []*Op, w, get *Op) bool {
	return strings.HasSuffix(get.Result, w.Value) && !slices.ContainsFunc(ops, func(o *Op) bool {
		if o == w || o.onlyReads() || o.Call > get.Return {
			return false
		}
		return o.Revision == get.Revision || o.Kind == Append && strings.HasSuffix(get.Result, o.Value)
	})
}

// runsNeeded returns how often w must have run for the witness to see its value, however
// often the other writes ran. Finding w's value in it is not enough: "12" and "13" show a
// "21". It returns 0 for a value that no writes can have made.
func runsNeeded(ops []*Op, w, witness *Op) int {
	seen := witness.Result
	fewest := map[int]int{0: 0} // the runs of w that make seen[:n], by n
	reach := func(n, runs int) {
		if known, ok := fewest[n]; !ok || runs < known {
			fewest[n] = runs
		}
	}
	appended, lengths := map[string]bool{}, map[int]bool{}
	for _, o := range ops {
		switch {
		case o == w || o.Value == "" || o.Call > witness.Return:
		case o.Kind == Append:
			appended[o.Value] = true
			lengths[len(o.Value)] = true
		case strings.HasPrefix(seen, o.Value):
			reach(len(o.Value), 0)
		}
	}
	for n := range len(seen) {
		runs, reached := fewest[n]
		if !reached {
			continue
		}
		if (n == 0 || w.Kind == Append) && strings.HasPrefix(seen[n:], w.Value) {
			reach(n+len(w.Value), runs+1)
		}
		for length := range lengths {
			if n+length <= len(seen) && appended[seen[n:n+length]] {
				reach(n+length, runs)
			}
		}
	}
	return fewest[len(seen)]
}
