package oncrpc

import (
	"sync"
	"sync/atomic"
)

// A reader takes calls from sockets and runs them one after another. All its state
// is in the value and none on a stack, so that when a handler is about to block,
// the handler keeps the goroutine and the reader carries on in another.
type reader interface {
	// run reads until there is nothing more, or until a call has detached and ended.
	run()
}

// maxIdleWorkers bounds the goroutines that wait for a reader to run.
const maxIdleWorkers = 256

// workers run readers. They are reused because a new goroutine would have to grow
// its stack again for every call that detaches.
type workers struct {
	busy *sync.WaitGroup
	stop <-chan struct{}
	next chan reader
	idle atomic.Int32
}

func (w *workers) init(busy *sync.WaitGroup, stop <-chan struct{}) {
	w.busy = busy
	w.stop = stop
	w.next = make(chan reader)
}

func (w *workers) start(r reader) {
	w.busy.Add(1)
	select {
	case w.next <- r:
	default:
		go w.work(r)
	}
}

func (w *workers) work(r reader) {
	for r != nil {
		w.run(r)
		r = w.await()
	}
}

func (w *workers) run(r reader) {
	defer w.busy.Done() // even if a handler exits the goroutine
	r.run()
}

// await returns the next reader to run, or nil if the goroutine should end.
func (w *workers) await() reader {
	defer w.idle.Add(-1)
	if w.idle.Add(1) > maxIdleWorkers {
		return nil
	}
	select {
	case r := <-w.next:
		return r
	case <-w.stop:
		return nil
	}
}
