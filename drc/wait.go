package drc

import (
	"bytes"
	"context"

	"github.com/hapax-rpc/hapax/oncrpc"
)

// A waitingRoom holds the copies of a running call. It gets the reply for itself,
// since the entry may be evicted before they wake.
type waitingRoom struct {
	copies int
	done   chan struct{}
	reply  reply
}

// join returns the room of a running entry, or nil if it is full.
func (c *Cache) join(r ref) *waitingRoom {
	c.stats.Waits++
	room := c.waiting[r]
	if room == nil {
		room = &waitingRoom{done: make(chan struct{})}
		c.waiting[r] = room
	}
	if room.copies == maxWaiters {
		return nil
	}
	room.copies++
	return room
}

// wait answers a copy when its call finishes. A copy that cannot wait gets no
// answer: any other would be taken for the call's own.
func (c *Cache) wait(ctx context.Context, call *oncrpc.Call, room *waitingRoom) error {
	if call.Detach() {
		select {
		case <-room.done:
			if room.reply.err != oncrpc.ErrDrop {
				call.Outcome = oncrpc.Waited
			}
			return room.reply.replay(call)
		case <-ctx.Done():
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	room.copies--
	return oncrpc.ErrDrop
}

// release gives a call's reply to its copies.
func (c *Cache) release(r ref, results []byte, err error) {
	if room := c.waiting[r]; room != nil {
		room.reply = reply{bytes.Clone(results), err}
		close(room.done)
		delete(c.waiting, r)
	}
}
