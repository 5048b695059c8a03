package history

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"
)

// A partition is a set of keys whose operations can be ordered apart from all
// others. The ids are one, with no keys.
type partition struct {
	keys  []string
	ops   [][]*Op // for each key, in order of call; lists included
	alone []int   // for each key of a joint partition, the index of its own
	names quoter  // tells all the history's keys apart
}

// split returns a partition for the ids and one for each key, in which a list
// says only whether that key existed. A list must also be true of all its keys
// at one moment, so the keys that were in flux during one come again, together.
func split(ops []Op) (single, joint []partition) {
	byKey := map[string][]*Op{}
	var ids, lists []*Op
	for i := range ops {
		switch o := &ops[i]; {
		case !o.informative():
		case o.Kind == ID:
			ids = append(ids, o)
		case o.Kind == List:
			lists = append(lists, o)
		default:
			byKey[o.Key] = append(byKey[o.Key], o)
		}
	}
	for _, l := range lists {
		for _, key := range l.Keys {
			byKey[key] = slices.Clip(byKey[key]) // A key that nobody wrote is checked too.
		}
	}
	keys := slices.Sorted(maps.Keys(byKey))
	names := quoter{}
	names.tellApart(keys)
	inFlux := map[*Op][]int{}
	for i, key := range keys {
		flux := fluxOf(byKey[key])
		for _, l := range lists {
			if l.covers(key) {
				byKey[key] = append(byKey[key], l)
				if flux(l) {
					inFlux[l] = append(inFlux[l], i)
				}
			}
		}
		single = append(single, partition{keys: keys[i : i+1], ops: [][]*Op{inCallOrder(byKey[key])}, names: names})
	}
	for _, group := range connect(len(keys), inFlux) {
		p := partition{alone: group, names: names}
		for _, i := range group {
			p.keys = append(p.keys, keys[i])
			p.ops = append(p.ops, single[i].ops[0])
		}
		joint = append(joint, p)
	}
	if ids != nil {
		single = append(single, partition{ops: [][]*Op{inCallOrder(ids)}})
	}
	return single, joint
}

func inCallOrder(ops []*Op) []*Op {
	slices.SortStableFunc(ops, func(a, b *Op) int { return cmp.Compare(a.Call, b.Call) })
	return ops
}

// covers reports whether the list o says that key exists or that it does not.
func (o *Op) covers(key string) bool {
	if !strings.HasPrefix(key, o.Prefix) || key <= o.After {
		return false
	}
	return !o.More || len(o.Keys) > 0 && key <= o.Keys[len(o.Keys)-1]
}

// wellFormed reports whether a list's keys are in order and were asked for.
func (o *Op) wellFormed() bool {
	for i, key := range o.Keys {
		if !o.covers(key) || i > 0 && key <= o.Keys[i-1] {
			return false
		}
	}
	return true
}

// fluxOf returns a test of whether one of a key's operations may have made or
// removed the key while a list ran.
func fluxOf(ops []*Op) func(list *Op) bool {
	var calls, busyUntil []int64
	made, deleted, until := int64(math.MaxInt64), false, int64(math.MinInt64)
	for _, o := range inCallOrder(ops) {
		switch {
		case o.Pending():
			until = math.MaxInt64
		case o.ok() && o.writes():
			until, made = max(until, o.Return), min(made, o.Return)
		default:
			continue
		}
		deleted = deleted || o.Kind == Delete
		calls, busyUntil = append(calls, o.Call), append(busyUntil, until)
	}
	return func(list *Op) bool {
		begun, _ := slices.BinarySearchFunc(calls, list.Return, func(call, ret int64) int { return cmp.Or(cmp.Compare(call, ret), -1) })
		return begun > 0 && busyUntil[begun-1] >= list.Call && (deleted || made >= list.Call)
	}
}

// connect returns the groups of two or more of n keys that the ties join.
func connect(n int, ties map[*Op][]int) [][]int {
	parent := make([]int, n)
	for i := range parent {
		parent[i] = i
	}
	root := func(i int) int {
		for parent[i] != i {
			parent[i] = parent[parent[i]]
			i = parent[i]
		}
		return i
	}
	for _, keys := range ties {
		for _, i := range keys {
			parent[root(i)] = root(keys[0])
		}
	}
	groups := make([][]int, n)
	for i := range n {
		groups[root(i)] = append(groups[root(i)], i)
	}
	return slices.DeleteFunc(groups, func(g []int) bool { return len(g) < 2 })
}

// relaxed leaves out a key's replies that show neither value nor revision. Any
// of many pending writes explains those, which makes a violation slow to prove;
// and one that stands without them stands with them.
func (p partition) relaxed() (easier partition, ok bool) {
	if len(p.keys) != 1 || !slices.ContainsFunc(p.ops[0], (*Op).Pending) {
		return p, false
	}
	telling := slices.DeleteFunc(slices.Clone(p.ops[0]), func(o *Op) bool { return o.Kind == List || !o.ok() && !o.Pending() })
	return partition{keys: p.keys, ops: [][]*Op{telling}, names: p.names}, len(telling) < len(p.ops[0])
}

// events returns what there is to order, in order of call.
func (p partition) events() []*event {
	var all []*event
	lists := map[*Op]*event{}
	for key, ops := range p.ops {
		classes, first, offered := classify(ops), len(all), 0
		for _, o := range ops {
			e := lists[o]
			if e == nil {
				e = &event{op: o, call: o.Call, ret: o.Return, class: classes[o]}
				all = append(all, e)
			}
			t := touch{key: key}
			if o.Kind == List {
				lists[o] = e
				_, t.listed = slices.BinarySearch(o.Keys, p.keys[key])
			}
			if o.Pending() {
				e.ret = e.call
				e.after = offered
				offered++
			}
			e.touches = append(e.touches, t)
		}
		orderByRank(all[first:])
	}
	slices.SortStableFunc(all, func(a, b *event) int { return cmp.Compare(a.call, b.call) })
	return all
}
