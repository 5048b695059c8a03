package drc

import "unsafe"

// A ring is a queue whose items are numbered in the order that they were pushed.
// It allocates only to grow or shrink.
type ring[T any] struct {
	items       []T // a power of two
	first, next uint64
}

func (r *ring[T]) len() int { return int(r.next - r.first) }

func (r *ring[T]) bytes() int { return len(r.items) * int(unsafe.Sizeof(r.items[0])) }

func (r *ring[T]) at(n uint64) *T { return &r.items[n&uint64(len(r.items)-1)] }

func (r *ring[T]) push(item T) {
	if r.len() == len(r.items) {
		r.resize(max(1, 2*len(r.items)))
	}
	*r.at(r.next) = item
	r.next++
}

func (r *ring[T]) pop() T {
	var zero T
	item := *r.at(r.first)
	*r.at(r.first) = zero
	r.first++
	if r.len() < len(r.items)/4 {
		r.resize(len(r.items) / 2)
	}
	return item
}

func (r *ring[T]) resize(size int) {
	old := *r
	r.items = make([]T, size)
	for n := r.first; n < r.next; n++ {
		*r.at(n) = *old.at(n)
	}
}
