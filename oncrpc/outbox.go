package oncrpc

import (
	"sync"

	"github.com/hapax-rpc/hapax/internal/bufpool"
	"github.com/hapax-rpc/hapax/internal/wire"
)

// An outbox gathers records from any goroutine and writes them together. Nobody who
// uses it waits for the peer: what the kernel will not take at once is left to a
// goroutine of the outbox's own. It holds no buffer while it is empty.
type outbox struct {
	try   func([]byte) (int, error) // writes without waiting; nil if the socket cannot
	write func([]byte) error        // waits
	wrote func(error)               // is told of each write that waited, and of any error

	mu      sync.Mutex
	queue   []byte
	writing []byte // not nil while some goroutine has the turn to write
	written int    // how much of it try took
	drain   func() // bound once, since a method value allocates
}

// add queues a message, and returns the backlog.
func (o *outbox) add(message []byte) int {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.queue = wire.AppendRecord(bufpool.Grow(o.queue, wire.MarkSize+len(message)), message)
	return len(o.queue) + len(o.writing)
}

// backlog returns the bytes that are not yet written, and the memory that they hold.
func (o *outbox) backlog() (bytes, memory int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return len(o.queue) + len(o.writing), cap(o.queue) + cap(o.writing)
}

// flush starts writing the queue, unless that is under way.
func (o *outbox) flush() {
	for more := o.takeTurn(false); more; more = o.takeTurn(true) {
		var err error
		if o.written = 0; o.try != nil {
			o.written, err = o.try(o.writing)
		}
		if err != nil {
			o.wrote(err)
		} else if o.written < len(o.writing) {
			if o.drain == nil {
				o.drain = o.writeSlowly
			}
			go o.drain()
			return
		}
	}
}

func (o *outbox) writeSlowly() {
	for more := true; more; {
		err := o.write(o.writing[o.written:])
		o.written = 0
		more = o.takeTurn(true)
		o.wrote(err)
	}
}

// takeTurn moves the queue to o.writing, and reports whether the caller must now
// write it. A caller whose turn it was has finished with the last buffer.
func (o *outbox) takeTurn(hadTurn bool) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if hadTurn {
		bufpool.Put(o.writing)
	} else if o.writing != nil {
		return false
	}
	o.writing, o.queue = o.queue, nil
	return o.writing != nil
}
