package once

import (
	"container/heap"
	"context"
	"slices"
	"sync"
	"time"
)

// A MemoryStore is the [Store] of a program whose own data is in memory too, so that a
// restart loses both. The zero value is ready to use.
//
// It does not isolate different calls from each other, so handlers must lock their own
// data.
type MemoryStore struct {
	locks locks

	mu    sync.Mutex
	kinds map[Kind]*shelf
}

// undoKey leads from a context to the undo list of one store's Update.
type undoKey struct{ store *MemoryStore }

// OnRollback has undo called if the handler that was given ctx fails or panics. The last
// one registered is called first. It panics if ctx is not that of a guarded procedure.
func (s *MemoryStore) OnRollback(ctx context.Context, undo func()) {
	list, ok := ctx.Value(undoKey{s}).(*[]func())
	if !ok {
		panic("once: OnRollback outside a transaction: list the procedure in Guard.Handle")
	}
	*list = append(*list, undo)
}

// Update implements [Store].
func (s *MemoryStore) Update(ctx context.Context, id ID, run func(context.Context, *Record) (Change, error)) error {
	unlock, _, err := s.locks.lock(ctx, id)
	if err != nil {
		return err
	}
	defer unlock()

	var undo []func()
	defer func() {
		for _, f := range slices.Backward(undo) {
			f()
		}
	}()
	change, err := run(context.WithValue(ctx, undoKey{s}, &undo), s.get(id))
	if err != nil {
		return err
	}
	if !change.Undo {
		undo = nil
	}
	s.put(id, change.Record)
	return nil
}

func (s *MemoryStore) get(id ID) *Record {
	s.mu.Lock()
	defer s.mu.Unlock()
	if it := s.shelf(id.Kind).byKey[id.Key]; it != nil {
		return it.record
	}
	return nil
}

func (s *MemoryStore) put(id ID, r *Record) {
	s.mu.Lock()
	defer s.mu.Unlock()
	shelf := s.shelf(id.Kind)
	if old := shelf.byKey[id.Key]; old != nil {
		heap.Remove(shelf, old.index)
	}
	if r != nil {
		heap.Push(shelf, &item{key: id.Key, record: r})
	}
}

// Sweep implements [Store].
func (s *MemoryStore) Sweep(_ context.Context, kind Kind, before time.Time) error {
	for s.removeOldest(kind, before) {
	}
	return nil
}

func (s *MemoryStore) removeOldest(kind Kind, before time.Time) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	shelf := s.shelf(kind)
	if shelf.Len() == 0 || !shelf.byAge[0].record.Used.Before(before) {
		return false
	}
	heap.Pop(shelf)
	return true
}

// Usage implements [Store].
func (s *MemoryStore) Usage(_ context.Context, kind Kind) (Usage, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.shelf(kind).usage, nil
}

func (s *MemoryStore) shelf(kind Kind) *shelf {
	if s.kinds == nil {
		s.kinds = map[Kind]*shelf{}
	}
	if s.kinds[kind] == nil {
		s.kinds[kind] = &shelf{byKey: map[[16]byte]*item{}}
	}
	return s.kinds[kind]
}

// A shelf holds the records of one kind. It is a heap with the oldest on top.
type shelf struct {
	byAge []*item
	byKey map[[16]byte]*item
	usage Usage
}

type item struct {
	key    [16]byte
	record *Record
	index  int // in byAge
}

func (s *shelf) Len() int { return len(s.byAge) }

func (s *shelf) Less(i, j int) bool { return s.byAge[i].record.Used.Before(s.byAge[j].record.Used) }

func (s *shelf) Swap(i, j int) {
	s.byAge[i], s.byAge[j] = s.byAge[j], s.byAge[i]
	s.byAge[i].index = i
	s.byAge[j].index = j
}

func (s *shelf) Push(x any) {
	it := x.(*item)
	it.index = len(s.byAge)
	s.byAge = append(s.byAge, it)
	s.byKey[it.key] = it
	s.usage.add(it.record.usage())
}

func (s *shelf) Pop() any {
	last := len(s.byAge) - 1
	it := s.byAge[last]
	s.byAge = slices.Delete(s.byAge, last, last+1)
	delete(s.byKey, it.key)
	s.usage = s.usage.minus(it.record.usage())
	return it
}
