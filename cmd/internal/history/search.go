package history

import (
	"context"
	"math"
	"slices"

	"github.com/anishathalye/porcupine"
)

// Porcupine keeps a bit for every operation in every state, so its memory grows
// with the square of a history's length. A search therefore hands it one window
// of events at a time. Each window ends in a gate, which opens only if the next
// window can be ordered from the state at the gate. If not, Porcupine backtracks
// as it would from any other step, so the verdict is that of a single search.

// windowSize is the least number of events in a window. Tests lower it.
var windowSize = 256

// maxDetours bounds a search's memory, as the number of key states that it may
// visit beyond those of one straight pass.
const maxDetours = 2_000_000

type search struct {
	ctx      context.Context
	events   []*event                    // in order of call
	step     func(*state, *event) *state // nil if the event does not fit
	deepest  *state
	path     []*event // the order that led to the state at hand, and then leftovers
	budget   int
	inexact  bool              // some possibility was left untried
	deadEnds map[int][]passage // by the first event of a window
}

// A passage is a way through a gate: a state, and the events still to order.
type passage struct {
	state *state
	open  []*event
}

func (s *search) run(initial *state) Verdict {
	s.deepest = initial
	s.budget = maxDetours + len(s.events)*max(1, len(initial.cells))
	s.deadEnds = map[int][]passage{}
	switch {
	case s.window(0, passage{state: s.deepest}):
		return Linearizable
	case s.inexact:
		return Undecided
	}
	return NotLinearizable
}

// window reports whether the events from start on can be ordered after entry.
func (s *search) window(start int, entry passage) bool {
	if slices.ContainsFunc(s.deadEnds[start], func(p passage) bool {
		return slices.Equal(p.open, entry.open) && p.state.equal(entry.state)
	}) {
		return false
	}
	end := s.cut(start)
	events := slices.Concat(entry.open, s.events[start:end])
	var ops []porcupine.Operation
	var gate *event
	steps := events
	if end < len(s.events) {
		gate = &event{call: s.events[end].call, ret: s.events[end].call}
		steps = append(steps, gate)
	}
	for _, e := range steps {
		ops = append(ops, porcupine.Operation{Input: e, Call: e.call, Return: e.ret})
	}
	var examined *state
	var forced *event // from examined
	// Any step may follow finished, which is how Porcupine is made to return.
	finished, gaveUp := &state{}, false
	ordered := porcupine.CheckOperations(porcupine.Model{
		Init:  func() any { return entry.state },
		Equal: func(a, b any) bool { return a.(*state).equal(b.(*state)) },
		Step: func(current, input, _ any) (bool, any) {
			at, e := current.(*state), input.(*event)
			if at == finished {
				return true, finished
			}
			if at != examined {
				if s.budget < 0 || s.ctx.Err() != nil {
					s.inexact = true
					gaveUp = true
					return true, finished
				}
				examined = at
				forced = s.forcedStep(at, steps, gate)
			}
			switch {
			case forced != nil && e != forced:
				return false, nil
			case e == gate:
				return s.window(end, passage{at, unordered(events, at, entry.state)}), finished
			}
			next := s.advance(at, e)
			return next != nil, next
		},
	}, ops) && !gaveUp
	if !ordered {
		s.deadEnds[start] = append(s.deadEnds[start], entry)
	}
	return ordered
}

// forcedStep returns a step that can come next and rules out no order, or nil.
// No other step need be tried then. The gate is such a step. So is an operation
// that only reads and fits the state as it is: without this rule the search
// would try every subset of the refusals that are in flight.
func (s *search) forcedStep(at *state, steps []*event, gate *event) *event {
	deadline := int64(math.MaxInt64)
	for _, e := range steps {
		switch {
		case e.call > deadline:
			return nil
		case e == gate:
			return gate
		case e.place < at.depth && s.path[e.place] == e:
			continue
		case at.cells != nil && e.op.onlyReads():
			if next := s.step(at, e); next != nil && next.equal(at) {
				return e
			}
		}
		deadline = min(deadline, e.ret)
	}
	return nil
}

// cut picks the end of a window where few events are open, since each of them
// can double the ways through the gate.
func (s *search) cut(start int) int {
	if start+2*windowSize >= len(s.events) {
		return len(s.events)
	}
	var open []int64
	best, fewest := 0, len(s.events)
	for i := start; i < start+2*windowSize && fewest > 0; i++ {
		open = slices.DeleteFunc(open, func(ret int64) bool { return ret < s.events[i].call })
		if i >= start+windowSize && len(open) < fewest {
			best, fewest = i, len(open)
		}
		open = append(open, s.events[i].ret)
	}
	return best
}

// advance takes a step, and keeps the books.
func (s *search) advance(at *state, e *event) *state {
	next := s.step(at, e)
	if next == nil {
		return nil
	}
	s.budget -= max(1, len(next.cells))
	e.place = at.depth
	s.path = append(s.path[:at.depth], e)
	next.last = e
	next.before = at
	next.depth = at.depth + 1
	if next.depth > s.deepest.depth {
		s.deepest = next
	}
	return next
}

// stepCells is the step of the full model.
func (s *search) stepCells(at *state, e *event) *state {
	var cells []cell
	for _, t := range e.touches {
		c, dropped := at.cells[t.key].step(e, t.listed)
		s.inexact = s.inexact || dropped
		if len(c.worlds) == 0 {
			return nil
		}
		if cells == nil {
			cells = slices.Clone(at.cells)
		}
		cells[t.key] = c
		s.budget -= len(c.worlds) / 8
	}
	return &state{cells: cells}
}

// unordered returns the events that were not ordered on the way from since to at.
func unordered(events []*event, at, since *state) []*event {
	ordered := map[*event]bool{}
	for ; at != since && at.before != nil; at = at.before {
		ordered[at.last] = true
	}
	return slices.DeleteFunc(slices.Clone(events), func(e *event) bool { return ordered[e] })
}
