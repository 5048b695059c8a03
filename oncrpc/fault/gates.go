package fault

import (
	"context"
	"sync"
	"time"
)

const (
	// headStart lets released messages take effect before the one that released them goes on.
	headStart = 20 * time.Millisecond

	// releaseTime bounds the wait for released messages, whose reader may have stalled.
	releaseTime = time.Second
)

// gates hold the messages of rules with behind=. Each gate is opened by the message
// with a certain number, counted over the whole proxy.
type gates struct {
	mu       sync.Mutex
	byNumber map[uint64]chan struct{}
	waiting  map[<-chan struct{}]*pending
}

// at returns the gate that the message with this number opens.
func (g *gates) at(number uint64) <-chan struct{} {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.byNumber == nil {
		g.byNumber = map[uint64]chan struct{}{}
		g.waiting = map[<-chan struct{}]*pending{}
	}
	if g.byNumber[number] == nil {
		gate := make(chan struct{})
		g.byNumber[number] = gate
		g.waiting[gate] = new(pending)
	}
	return g.byNumber[number]
}

// join counts a held message at the gate that it waits for, if there is one, and
// returns what to call once the message has been sent.
func (g *gates) join(waits []Fault) (sent func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, w := range waits {
		if waiting := g.waiting[w.Until]; waiting != nil && w.By == 0 {
			waiting.add()
			return waiting.done
		}
	}
	return func() {}
}

// open opens the gate of a message, if it has one, and lets those behind it go first.
func (g *gates) open(ctx context.Context, number uint64) {
	g.mu.Lock()
	gate := g.byNumber[number]
	waiting := g.waiting[gate]
	delete(g.byNumber, number)
	delete(g.waiting, gate)
	g.mu.Unlock()
	if gate == nil {
		return
	}
	close(gate)
	select {
	case <-waiting.finished():
	case <-time.After(releaseTime):
	}
	await(ctx, time.After(headStart))
}
