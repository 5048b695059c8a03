package history

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
)

// A store is the KV program at its plainest: the tests' source of true
// histories, and their oracle.
type store struct {
	entries map[string]entry
	id      uint64
}

type entry struct {
	exists          bool
	value, verifier string
	revision        uint64 // kept across deletes
}

// run answers o, giving revision to the key if it changes.
func (s *store) run(o Op, revision uint64) Op {
	e := s.entries[o.Key]
	o.Status, o.Result, o.Revision, o.Keys = StatusOK, "", 0, nil
	next := entry{exists: true, value: o.Value, revision: revision}
	switch {
	case o.Kind == ID:
		s.id++
		o.ID = s.id
	case o.Kind == List:
		for _, key := range slices.Sorted(maps.Keys(s.entries)) {
			if s.entries[key].exists && strings.HasPrefix(key, o.Prefix) {
				o.Keys = append(o.Keys, key)
			}
		}
	case !e.exists && (o.Kind == Get || o.Kind == Delete):
		o.Status = StatusNoEnt
	case o.Kind == Get:
		o.Result, o.Revision = e.value, e.revision
	case o.Kind == Create && e.exists && e.verifier == o.Verifier:
		o.Revision = e.revision
	case o.Kind == Create && e.exists:
		o.Status = StatusExist
	case o.Kind == Swap && (e.exists && o.Expect != e.revision || !e.exists && o.Expect != 0):
		o.Status = StatusConflict
	default:
		switch o.Kind {
		case Append:
			o.Result, next.value = e.value, e.value+o.Value
		case Create:
			next.verifier = o.Verifier
		case Delete:
			next = entry{revision: revision}
		}
		s.entries[o.Key], o.Revision = next, revision
	}
	return o
}

type workload struct {
	ops, keys int
	overlap   int64   // about how many operations are in flight
	pending   float64 // share of the writes
	revisions float64 // share that are recorded
	values    int     // distinct ones; 0 for all distinct
	kinds     []Kind
	doubled   int // the line of an append that runs twice, or 0
}

var allKinds = []Kind{Get, Get, Put, Append, Append, Delete, Create, Swap, List, ID}

// history returns a history that is linearizable unless a write is doubled.
// Revisions are multiples of 100.
func (w workload) history(r *rand.Rand) []Op {
	s := store{entries: map[string]entry{}}
	var ops []Op
	for i := range w.ops {
		n, now := i, int64(i)*2
		if w.values > 0 {
			n = r.IntN(w.values)
		}
		o := Op{Client: i % 8, Kind: w.kinds[r.IntN(len(w.kinds))], Key: fmt.Sprint("k", r.IntN(w.keys)), Line: i + 1}
		o.Value, o.Verifier = fmt.Sprintf("<%d>", n), fmt.Sprint(r.IntN(w.ops/2+1))
		o.Expect = []uint64{0, s.entries[o.Key].revision, uint64(r.IntN(i+1)) * 100}[r.IntN(3)]
		o.Call, o.Return = now-r.Int64N(2*w.overlap), now+r.Int64N(2*w.overlap)
		if o.Line == w.doubled {
			o.Kind = Append
			s.run(o, uint64(i+1)*100-50)
		}
		pending := o.writes() && r.Float64() < w.pending
		if !pending || r.IntN(2) == 0 {
			o = s.run(o, uint64(i+1)*100)
		}
		if pending {
			o.Status, o.Result, o.Revision = StatusUnknown, "", 0
			o.Call -= r.Int64N(20 * w.overlap)
			o.Return = o.Call
		}
		if r.Float64() >= w.revisions {
			o.Revision = 0
		}
		ops = append(ops, o)
	}
	return ops
}

// bruteForce tries every order of ops, and every revision that could matter.
func bruteForce(s store, ops []Op) bool {
	if !slices.ContainsFunc(ops, func(o Op) bool { return !o.Pending() }) {
		return true
	}
	for i, o := range ops {
		if slices.ContainsFunc(ops, func(p Op) bool { return !p.Pending() && p.Return < o.Call }) {
			continue
		}
		floor := s.entries[o.Key].revision
		revisions := []uint64{floor + 1}
		for _, p := range ops {
			if o.writes() && p.Key == o.Key {
				revisions = append(revisions, p.Revision, p.Expect)
			}
		}
		slices.Sort(revisions)
		for _, revision := range slices.Compact(revisions) {
			if revision <= floor {
				continue
			}
			next := store{maps.Clone(s.entries), s.id}
			got := next.run(o, revision)
			fits := got.Status == o.Status && got.Result == o.Result && slices.Equal(got.Keys, o.Keys) && (o.Revision == 0 || got.Revision == o.Revision)
			if o.Kind == ID {
				fits, next.id = o.ID > s.id, o.ID
			}
			if (fits || o.Pending()) && bruteForce(next, slices.Delete(slices.Clone(ops), i, i+1)) {
				return true
			}
			if next.entries[o.Key].revision != revision {
				break
			}
		}
	}
	return false
}
