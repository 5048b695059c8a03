package store

import (
	"context"
	"sync"

	"github.com/google/btree"

	"github.com/hapax-rpc/hapax/kvprog/internal/machine"
	"github.com/hapax-rpc/hapax/kvprog/internal/pebbledb"
)

// Memory is the back end in which a command is final as soon as it is applied.
// None of its methods waits for more than a lock.
type Memory struct {
	data    memoryData
	machine *machine.Machine
	failure *pebbledb.Failure
}

// NewMemory returns an empty store.
func NewMemory() *Memory {
	m := &Memory{failure: pebbledb.NewFailure()}
	m.data.items = map[string]item{}
	m.data.order = btree.NewOrderedG[string](32)
	m.machine = machine.New(&m.data, machine.Marks{})
	return m
}

// Commit implements [Backend].
func (m *Memory) Commit(_ context.Context, c *machine.Command, r *machine.Result) error {
	m.data.mu.Lock()
	defer m.data.mu.Unlock()
	return m.machine.Apply(c, r)
}

// Read implements [Backend]. Commands wait until the view is released.
func (m *Memory) Read(context.Context) (View, error) {
	m.data.mu.RLock()
	return (*memoryView)(m), nil
}

// Stats implements [Backend].
func (m *Memory) Stats() Stats {
	m.data.mu.RLock()
	defer m.data.mu.RUnlock()
	return Stats{Usage: m.machine.Usage()}
}

// Term implements [Backend].
func (m *Memory) Term() uint64 { return 1 }

// Failure implements [Backend].
func (m *Memory) Failure() *pebbledb.Failure { return m.failure }

// Close implements [Backend].
func (m *Memory) Close() error { return nil }

type memoryView Memory

func (v *memoryView) Get(dst []byte, key string, limit int) ([]byte, machine.Info, error) {
	it := v.data.items[key]
	if it == nil {
		return dst, machine.Info{}, nil
	}
	if value := it.value(key); len(value) <= limit {
		dst = append(dst, value...)
	}
	return dst, it.info(), nil
}

func (v *memoryView) Keys(first string, yield func(string) bool) error {
	v.data.order.AscendGreaterOrEqual(first, yield)
	return nil
}

func (v *memoryView) LastID() uint64 { return v.machine.Usage().ID }
func (v *memoryView) Release()       { v.data.mu.RUnlock() }

// memoryData is a [machine.Storage]. Values are overwritten in place, so they
// leave it only as copies.
type memoryData struct {
	mu    sync.RWMutex
	items map[string]item
	order *btree.BTreeG[string] // touched only when an item is made or goes
	found item                  // by the last Stat, which every change follows
}

func (d *memoryData) Stat(key string) (machine.Info, error) {
	if d.found = d.items[key]; d.found == nil {
		return machine.Info{}, nil
	}
	return d.found.info(), nil
}

func (d *memoryData) AppendValue(dst []byte, key string) ([]byte, error) {
	return append(dst, d.found.value(key)...), nil
}

func (d *memoryData) Put(key string, info machine.Info, value []byte) {
	it := d.found
	if !it.suits(key, len(value)) {
		it, key = newItem(key, len(value), it != nil)
		d.items[key] = it // this replaces the map's key too, which lay in the old item
		d.order.ReplaceOrInsert(key)
	}
	it.set(key, info, value)
}

func (d *memoryData) Delete(key string) {
	delete(d.items, key)
	d.order.Delete(key)
}

// The machine's own copy of the sequence table is the only one.

func (*memoryData) SaveClient(machine.ClientID, machine.Client)     {}
func (*memoryData) SaveSlot(machine.ClientID, uint32, machine.Slot) {}
func (*memoryData) DeleteClient(machine.ClientID)                   {}
func (*memoryData) DeleteSlot(machine.ClientID, uint32)             {}
