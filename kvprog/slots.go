package kvprog

import (
	"context"
	"slices"
	"sync"
)

// A slot is a line of numbered writes, one at a time: a session's slot, or a clerk.
type slot struct {
	index uint32
	seq   uint64 // the last number sent

	abandoned bool // a session's slot: seq was never settled
	keepsData bool // the server's reply to seq holds a value that is worth a call to free

	clerk uint64 // a clerk's id
	ack   uint64
}

// A slotPool lends out slots, the last one returned first. So the server
// stores no more replies than there were writes at one time, and a lone
// caller's next write shuts out the one that it abandoned.
type slotPool struct {
	lent chan struct{}

	mu   sync.Mutex
	idle []*slot
	made uint32
}

func newSlotPool(size int) *slotPool { return &slotPool{lent: make(chan struct{}, size)} }

func (p *slotPool) take(ctx context.Context) (*slot, error) {
	select {
	case p.lent <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if last := len(p.idle) - 1; last >= 0 {
		s := p.idle[last]
		p.idle = p.idle[:last]
		return s, nil
	}
	p.made++
	return &slot{index: p.made - 1}, nil
}

func (p *slotPool) put(s *slot) {
	p.mu.Lock()
	p.idle = append(p.idle, s)
	p.mu.Unlock()
	<-p.lent
}

// borrowKeeper lends use an idle slot that keeps data, and reports whether there
// was one. The slot goes back last in line, so it displaces no abandoned one.
func (p *slotPool) borrowKeeper(use func(*slot)) bool {
	select {
	case p.lent <- struct{}{}:
		defer func() { <-p.lent }()
	default:
		return false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	i := slices.IndexFunc(p.idle, func(s *slot) bool { return s.keepsData })
	if i < 0 {
		return false
	}
	s := p.idle[i]
	p.idle = slices.Delete(p.idle, i, i+1)
	p.mu.Unlock()
	use(s)
	p.mu.Lock()
	p.idle = slices.Insert(p.idle, 0, s)
	return true
}

// drain takes every idle slot for good.
func (p *slotPool) drain() []*slot {
	p.mu.Lock()
	defer p.mu.Unlock()
	idle := p.idle
	p.idle = nil
	return idle
}
