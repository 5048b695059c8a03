package oncrpc

import "sync"

// A reader takes calls from sockets and runs them one after another. All its state
// is in the value and none on a stack, so that when a handler is about to block,
// the handler keeps the goroutine and the reader carries on in another.
type reader interface {
	// run reads until there is nothing more, or until a call has detached and ended.
	run()
	// handOver gives up j, and starts run in another goroutine.
	handOver(j *job)
}

// maxIdleWorkers bounds the goroutines that wait for a reader to run.
const maxIdleWorkers = 256

// workers run readers. They are reused because a new goroutine would have to grow
// its stack again for every call that detaches.
type workers struct {
	busy *sync.WaitGroup
	stop <-chan struct{}
	next chan reader
	idle gauge
}

func (w *workers) init(busy *sync.WaitGroup, stop <-chan struct{}) {
	w.busy, w.stop, w.next = busy, stop, make(chan reader)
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
	for {
		r.run()
		w.busy.Done()
		if !w.idle.take(1, maxIdleWorkers) {
			return
		}
		select {
		case r = <-w.next:
			w.idle.add(-1)
		case <-w.stop:
			return
		}
	}
}
