package history

import (
	"context"
	"math"
	"slices"
)

// A search over many keys at once tries their interleavings, which few
// histories allow. So the orders already found for single keys are tried first.
// They say when each key was made and deleted, within some slack, and that leaves
// only the lists to order. Success is a linearization; failure says nothing.

// A flip is a step at which a key was made or deleted, in one world.
type flip struct {
	during *event
	hidden bool // by a pending write, just before that event
	before *flip
}

// A slack is the time within which a flip can be moved.
type slack struct{ earliest, latest int64 }

// slacks returns those of a key's flips, on the way to its final state.
func slacks(final *state) []slack {
	order := final.order()
	place, calls, returns := map[*event]int{}, make([]int64, len(order)+1), make([]int64, len(order)+1)
	calls[0] = math.MinInt64
	returns[len(order)] = math.MaxInt64
	for i, e := range order {
		place[e], calls[i+1] = i, calls[i]
		if e.op.Kind != List {
			calls[i+1] = max(calls[i], e.call)
		}
	}
	for i, e := range slices.Backward(order) {
		returns[i] = returns[i+1]
		if e.op.Kind != List && e.class == nil {
			returns[i] = min(returns[i], e.ret)
		}
	}
	var all []slack
	for f := final.cells[0].worlds[0].flips; f != nil; f = f.before {
		i := place[f.during]
		s := slack{calls[i+1], returns[i]}
		if f.hidden {
			s.earliest = calls[i]
		}
		all = append(all, s)
	}
	slices.Reverse(all)
	return all
}

// A cursor is how far the lists have got: the time of the last, and the keys
// that they needed flipped sooner than their slack demands.
type cursor struct {
	now   int64
	early []flipCount // in order of key
}

type flipCount struct{ key, flips int }

// orderLists reports whether the lists among events fit between the keys' flips.
func orderLists(ctx context.Context, events []*event, keys [][]slack) bool {
	s := search{ctx: ctx, events: slices.DeleteFunc(slices.Clone(events), func(e *event) bool { return e.op.Kind != List })}
	s.step = func(at *state, list *event) *state {
		if next, ok := at.cursor.place(list, keys); ok {
			return &state{cursor: next}
		}
		return nil
	}
	return s.run(&state{cursor: cursor{now: math.MinInt64}}) == Linearizable
}

// place puts a list as early as it can go, after as few flips as it can, which
// leaves the most time for the lists after it.
func (c cursor) place(list *event, keys [][]slack) (cursor, bool) {
	next := cursor{max(c.now, list.call), slices.Clone(c.early)}
	due := func(key int) int {
		n, _ := slices.BinarySearchFunc(keys[key], next.now, func(s slack, now int64) int {
			if s.latest < now {
				return -1
			}
			return 1
		})
		return n
	}
	for settled := false; !settled && next.now <= list.ret; {
		settled = true
		for _, t := range list.touches {
			i, found := slices.BinarySearchFunc(next.early, t.key, func(f flipCount, key int) int { return f.key - key })
			flips := due(t.key)
			if found {
				flips = max(flips, next.early[i].flips)
			}
			if exists := flips%2 == 1; exists == t.listed {
				continue
			}
			if flips == len(keys[t.key]) {
				return next, false
			}
			if !found {
				next.early = slices.Insert(next.early, i, flipCount{key: t.key})
			}
			next.early[i].flips = flips + 1
			next.now = max(next.now, keys[t.key][flips].earliest)
			settled = false
		}
	}
	next.early = slices.DeleteFunc(next.early, func(f flipCount) bool { return f.flips <= due(f.key) })
	return next, next.now <= list.ret
}

func (c cursor) equal(d cursor) bool { return c.now == d.now && slices.Equal(c.early, d.early) }
