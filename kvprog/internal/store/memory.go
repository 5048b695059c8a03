package store

import (
	"context"
	"sync"

	"github.com/google/btree"

	"github.com/hapax-rpc/hapax/internal/bufpool"
	"github.com/hapax-rpc/hapax/kvprog/internal/machine"
	"github.com/hapax-rpc/hapax/kvprog/internal/pebbledb"
)

const (
	// keyOverhead is about what a key takes in memory beyond its bytes and its value's.
	keyOverhead = 128
	// maxPermits bounds Memory.permitted, which may hold views that the pool has dropped.
	maxPermits = 1024
)

// Memory is the back end in which a command is final as soon as it is applied.
// None of its methods waits for more than a lock.
//
// Readers on two cores would slow each other down by counting themselves in one
// sync.RWMutex. So each core keeps a view in a pool, with a lock of its own and a
// permit to read that lasts until the next command revokes it.
type Memory struct {
	maxMemory uint64
	failure   *pebbledb.Failure
	views     sync.Pool

	mu        sync.Mutex // taken before a view's
	permitted []*memoryView
	data      memoryData
	machine   *machine.Machine
}

// NewMemory returns an empty store. Unless maxMemory is 0, the store does not grow
// once its keys, their values and their overhead take so many bytes.
func NewMemory(maxMemory uint64) *Memory {
	m := &Memory{maxMemory: maxMemory, failure: pebbledb.NewFailure()}
	m.views.New = func() any { return &memoryView{store: m} }
	m.data.items = map[string]*item{}
	m.data.order = btree.NewOrderedG[string](32)
	m.machine = machine.New(&m.data, machine.Marks{})
	return m
}

// Commit implements [Backend]. It may lower c's limits.
func (m *Memory) Commit(_ context.Context, c *machine.Command, r *machine.Result) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.revokePermits()
	if m.maxMemory > 0 {
		overhead := min(keyOverhead*uint64(len(m.data.items)), m.maxMemory)
		c.Limits.Bytes = min(c.Limits.Bytes, m.maxMemory-overhead)
	}
	return m.machine.Apply(c, r)
}

// revokePermits waits for the views that are in use to be released.
func (m *Memory) revokePermits() {
	for _, v := range m.permitted {
		v.mu.Lock()
		v.permit = false
		v.mu.Unlock()
	}
	m.permitted = m.permitted[:0]
}

// Read implements [Backend]. Commands wait until the view is released.
func (m *Memory) Read(context.Context) (View, error) {
	v := m.views.Get().(*memoryView)
	v.mu.Lock()
	if v.permit {
		return v, nil
	}
	v.mu.Unlock()

	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.permitted) == maxPermits {
		m.revokePermits()
	}
	m.permitted = append(m.permitted, v)
	v.mu.Lock()
	v.permit = true
	return v, nil
}

// Stats implements [Backend].
func (m *Memory) Stats() Stats {
	m.mu.Lock()
	defer m.mu.Unlock()
	return Stats{Usage: m.machine.Usage()}
}

// Term implements [Backend].
func (m *Memory) Term() uint64 { return 1 }

// Format implements [Backend].
func (m *Memory) Format() uint32 { return machine.NewestFormat }

// Failure implements [Backend].
func (m *Memory) Failure() *pebbledb.Failure { return m.failure }

// Close implements [Backend].
func (m *Memory) Close() error { return nil }

type memoryView struct {
	store  *Memory
	mu     sync.Mutex // held from Read to Release
	permit bool
	_      [104]byte // so that no two views share a cache line
}

func (v *memoryView) Get(dst []byte, key string, limit int) ([]byte, machine.Info, error) {
	it := v.store.data.items[key]
	if it == nil {
		return dst, machine.Info{}, nil
	}
	if int(it.size) <= limit {
		dst = append(bufpool.Grow(dst, int(it.size)), it.value()...)
	}
	return dst, it.info(), nil
}

func (v *memoryView) Keys(first string, yield func(string) bool) error {
	v.store.data.order.AscendGreaterOrEqual(first, yield)
	return nil
}

func (v *memoryView) LastID() uint64 { return v.store.machine.Usage().ID }

func (v *memoryView) Release() {
	v.mu.Unlock()
	v.store.views.Put(v)
}

// memoryData is a [machine.Storage], whose places are items. Values are overwritten
// where they lie, so they leave it only as copies.
type memoryData struct {
	items map[string]*item
	order *btree.BTreeG[string] // touched only when an item is made or goes
}

func (d *memoryData) Find(key string) (machine.Place, machine.Info, error) {
	it := d.items[key]
	if it == nil {
		return it, machine.Info{}, nil
	}
	return it, it.info(), nil
}

func (d *memoryData) AppendValue(dst []byte, at machine.Place, _ string) ([]byte, error) {
	return append(dst, at.(*item).value()...), nil
}

func (d *memoryData) Put(at machine.Place, key string, info machine.Info, value []byte) {
	it := at.(*item)
	if it == nil || !it.suits(len(value)) {
		it = newItem(key, len(value), it != nil)
		d.items[it.key()] = it // this replaces the map's key too, which lay in the old item
		d.order.ReplaceOrInsert(it.key())
	}
	it.set(info, value)
}

func (d *memoryData) Delete(_ machine.Place, key string) {
	delete(d.items, key)
	d.order.Delete(key)
}

// The machine's own copy of the sequence table and the cache is the only one.

func (*memoryData) SaveClient(machine.ClientID, machine.Client)     {}
func (*memoryData) SaveSlot(machine.ClientID, uint32, machine.Slot) {}
func (*memoryData) SavePage(uint64, []byte)                         {}
func (*memoryData) DeletePage(uint64, int)                          {}
func (*memoryData) DeleteClient(machine.ClientID)                   {}
func (*memoryData) DeleteSlot(machine.ClientID, uint32)             {}
