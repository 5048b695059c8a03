package history

import (
	"cmp"
	"slices"
	"strings"
)

// Porcupine would try every order of the pending writes at every step, and ten
// are too many. So they are not its operations. Each joins a pool at the time
// of its call, and the model draws on the pool only for a reply that nothing
// else explains. No linearization is lost: a pending write that is not needed
// yet can just as well happen later, or never.

// A world is one possibility for a key: its register and its unused pool.
type world struct {
	register
	pool  []stock // in order of class
	flips *flip   // the latest on the way here
}

// become returns the world with another register.
func (w world) become(next register, during *event, hidden bool) world {
	if next.exists != w.exists {
		w.flips = &flip{during, hidden, w.flips}
	}
	w.register = next
	return w
}

// A class stands for pending writes that no reply can tell apart.
type class struct {
	index int
	op    *Op
	mute  bool // no reply shows its value
}

type stock struct {
	class *class
	count int
}

// classify returns the class of each of a key's pending writes.
func classify(ops []*Op) map[*Op]*class {
	var shown []string
	verifiers := map[string]int{}
	for _, o := range ops {
		if o.sawValue() {
			if last := len(shown) - 1; last >= 0 && strings.HasPrefix(o.Result, shown[last]) {
				shown = shown[:last]
			}
			shown = append(shown, o.Result)
		}
		if o.Kind == Create && o.Verifier != "" {
			verifiers[o.Verifier]++
		}
	}
	type effect struct {
		kind            Kind
		mute            bool
		value, verifier string
		expect          uint64
	}
	classes, result := map[effect]*class{}, map[*Op]*class{}
	for _, o := range ops {
		if !o.Pending() {
			continue
		}
		e, shows := effect{kind: o.Kind, value: o.Value}, strings.HasPrefix
		switch {
		case o.Kind == Append:
			shows = strings.Contains
		case o.Kind == Create && verifiers[o.Verifier] > 1:
			e.verifier = o.Verifier
		case o.Kind == Swap && o.Expect == 0:
			e.kind = Create
		case o.Kind == Swap:
			e.expect = o.Expect
		}
		if o.Kind != Delete && e.verifier == "" && !slices.ContainsFunc(shown, func(s string) bool { return shows(s, o.Value) }) {
			e.mute = true
			e.value = ""
			if e.kind == Append {
				e.kind = Put
			}
		}
		if classes[e] == nil {
			classes[e] = &class{index: len(classes), op: o, mute: e.mute}
		}
		result[o] = classes[e]
	}
	return result
}

// add returns the world with n more writes of a class in its pool, and without
// the swaps whose revision has passed.
func (w world) add(c *class, n int) world {
	pool := slices.Clone(w.pool)
	i, found := slices.BinarySearchFunc(pool, c.index, func(s stock, index int) int { return cmp.Compare(s.class.index, index) })
	if !found {
		pool = slices.Insert(pool, i, stock{class: c})
	}
	pool[i].count += n
	w.pool = slices.DeleteFunc(pool, func(s stock) bool {
		o := s.class.op
		return s.count == 0 || o.Kind == Swap && o.Expect != 0 && o.Expect < w.revision
	})
	return w
}

func (w world) equal(v world) bool { return w.register == v.register && slices.Equal(w.pool, v.pool) }

// An explanation collects the worlds that can follow a reply.
type explanation struct {
	*event
	listed bool // whether a list has the key
	worlds []world
	effort int // writes tried; explain gives up at maxEffort
}

const maxEffort = 100_000

// explain adds the worlds in which the reply fits after w, and after as few
// pending writes as it takes. passed holds the registers that led to w.
func (e *explanation) explain(w world, passed []register) {
	next, fits := w.register, w.exists == e.listed
	if e.op.Kind != List {
		next, fits = w.step(e.op)
	}
	if fits {
		if found := w.become(next, e.event, false); !slices.ContainsFunc(e.worlds, found.equal) {
			e.worlds = append(e.worlds, found)
		}
		if !e.forecloses(w, next) {
			return
		}
	}
	for _, s := range w.pool {
		e.effort++
		if e.effort > maxEffort {
			return
		}
		if next, ok := w.write(s.class.op); ok && e.useful(s.class, w, next, passed) {
			e.explain(w.add(s.class, -1).become(next, e.event, true), append(passed, w.register))
		}
	}
}

// forecloses reports the two cases in which a pending write cannot wait until
// after a reply that fits: a failed swap rules out a revision that the write
// may need, and of two creates with one verifier only the first sets the value.
func (e *explanation) forecloses(w world, next register) bool {
	if o := e.op; o.Kind == Create && o.ok() && o.Verifier != "" {
		return w.createdBy(o) || slices.ContainsFunc(w.pool, func(s stock) bool { return s.class.op.Verifier == o.Verifier })
	}
	return len(next.excluded) > len(w.excluded)
}

// useful reports whether a write of class c, which takes w to next, can lead
// anywhere that fewer or less versatile pending writes do not.
func (e *explanation) useful(c *class, w world, next register, passed []register) bool {
	o := c.op
	conditional := func(o *Op) bool { return o.Kind == Create || o.Kind == Swap }
	switch {
	case len(passed) == 0 && c.mute && !conditional(o) && !w.exists:
		// A mute create does as well here, and could be used nowhere else.
		return !slices.ContainsFunc(w.pool, func(s stock) bool {
			return s.class.mute && conditional(s.class.op) && s.class.op.Expect == 0
		})
	case len(passed) == 0:
		return true
	case o.Kind == Append:
		return e.op.sawValue() && strings.HasPrefix(e.op.Result, next.value) && (o.Value != "" || !w.exists)
	case conditional(o):
		return !slices.ContainsFunc(passed, func(r register) bool { _, ok := r.write(o); return ok })
	}
	return false // A put or a delete undoes the writes before it.
}
