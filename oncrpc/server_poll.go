package oncrpc

import (
	"context"
	"io"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/hapax-rpc/hapax/oncrpc/internal/poll"
	"github.com/hapax-rpc/hapax/oncrpc/internal/stream"
)

// bufferStride is no power of two, so that a batch's buffers do not all fall into the same few
// sets of the CPU's cache.
const bufferStride = stream.ReadSize + 192

// A poller is the source of many connections. It reads all that are ready, lets their calls
// run, and then writes all the replies. Against a goroutine for each, it saves a failed
// read and a switch for every call, and an idle connection holds no buffer. There is at most
// one for each core.
type poller struct {
	server  *Server
	set     *poll.Set
	batcher poll.Batcher

	// These belong to the reader.
	spinner poll.Spinner
	buffers [poll.MaxBatch][]byte
	batch   batch
	inputs  []input
	readAt  time.Time

	mu       sync.Mutex
	conns    map[int32]*Conn
	finished *batch // connections with replies of detached calls; nil unless one is about to write them
}

// A batch is connections that are read or written together.
type batch struct {
	conns     []*Conn
	transfers []poll.Transfer
	writers   []*Conn // those of the transfers
}

var batches = sync.Pool{New: func() any { return new(batch) }}

// leastBusyPoller returns nil if c needs a reader of its own.
func (s *Server) leastBusyPoller(c *Conn) *poller {
	if c.raw == nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.pollers) < runtime.GOMAXPROCS(0) {
		if set, err := poll.NewSet(); err == nil {
			p := &poller{server: s, set: set, spinner: poll.Spinner{Window: s.limits.poll}, conns: map[int32]*Conn{}}
			context.AfterFunc(s.draining, set.Interrupt)
			s.workers.start(&streamReader{server: s, source: p})
			s.pollers = append(s.pollers, p)
		}
	}
	var least *poller
	for _, p := range s.pollers {
		if least == nil || p.size() < least.size() {
			least = p
		}
	}
	return least
}

func (p *poller) size() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.conns)
}

func (c *Conn) id() int32 { return int32(c.peer.Conn) }

// add reports whether the poller has taken c. The caller holds c.mu.
func (p *poller) add(c *Conn) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.conns[c.id()] != nil || p.set.Add(c.raw, c.id()) != nil {
		return false
	}
	p.conns[c.id()] = c
	c.poller = p
	return true
}

// leavePoller takes c out of its poller, if it has one. The caller holds c.mu.
func (c *Conn) leavePoller() {
	p := c.poller
	if p == nil {
		return
	}
	c.poller = nil
	p.set.Remove(c.raw)
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.conns, c.id())
}

func (p *poller) read() ([]input, time.Time) {
	for {
		p.endBatch()
		if !p.spin() && !p.sleep() {
			p.batcher.Close()
			p.set.Close()
			return nil, time.Time{}
		}
		if len(p.inputs) > 0 {
			return p.inputs, p.readAt
		}
	}
}

// spin polls for a moment, and reports whether it read a batch. A poller's only connection
// is polled by reading it, which saves a system call for each message.
func (p *poller) spin() bool {
	s := p.server
	if s.isDraining() {
		return false
	}
	if c := p.onlyConn(); c != nil && c.beginRead(false) {
		p.batch.conns = append(p.batch.conns, c)
		if s.spin(&p.spinner, p.readBatch) {
			return true
		}
		p.endBatch()
		return false
	}
	if !s.spin(&p.spinner, p.set.Try) {
		return false
	}
	p.readReady()
	return true
}

// sleep waits for input and reads a batch. It reports false at a shutdown.
func (p *poller) sleep() bool {
	if p.server.isDraining() || p.set.Wait() != nil {
		return false
	}
	p.readReady()
	return true
}

func (p *poller) onlyConn() *Conn {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.conns) == 1 {
		for _, c := range p.conns {
			return c
		}
	}
	return nil
}

// readReady reads the connections that epoll has reported.
func (p *poller) readReady() {
	b := &p.batch
	p.mu.Lock()
	for _, id := range p.set.Ready() {
		if c := p.conns[id]; c != nil {
			b.conns = append(b.conns, c)
		}
	}
	p.mu.Unlock()
	b.conns = slices.DeleteFunc(b.conns, func(c *Conn) bool { return !c.beginRead(true) })
	p.readBatch()
}

// beginRead takes a connection's inbox for the poller, if it is free.
func (c *Conn) beginRead(reported bool) bool {
	c.mu.Lock()
	hungUp := reported && c.paused // epoll reports nothing else then
	ok := !c.reading && !c.ended
	c.reading = c.reading || ok
	c.mu.Unlock()
	if hungUp {
		c.gone(io.EOF)
	}
	return ok
}

// readBatch reports whether any connection of the batch had input, or has ended.
func (p *poller) readBatch() (news bool) {
	b := &p.batch
	for i, c := range b.conns {
		if p.buffers[i] == nil {
			p.buffers[i] = make([]byte, stream.ReadSize, bufferStride)
		}
		b.transfers = append(b.transfers, poll.Transfer{Stream: c.raw, Buf: c.inbox.Buffer(p.buffers[i])})
	}
	p.batcher.Read(b.transfers)
	p.readAt = time.Now()
	for i, t := range b.transfers {
		if t.N > 0 {
			p.inputs = append(p.inputs, input{b.conns[i], t.Buf[:t.N]})
		} else if t.Err != nil {
			b.conns[i].endInput(t.Err)
		}
		news = news || t.N > 0 || t.Err != nil
	}
	b.transfers = emptied(b.transfers)
	return news
}

// setPaused is called with c.mu held.
func (c *Conn) setPaused(paused bool) {
	switch {
	case c.poller == nil || paused == c.paused:
	case paused:
		c.poller.set.Pause(c.raw, c.id())
	default:
		c.poller.set.Resume(c.raw, c.id())
	}
	c.paused = paused
}

// secure gives c a reader of its own, since TLS can only be read by blocking.
func (p *poller) secure(c *Conn) {
	p.batch.conns = slices.DeleteFunc(p.batch.conns, func(other *Conn) bool { return other == c })
	c.mu.Lock()
	defer c.mu.Unlock()
	c.leavePoller()
	p.server.workers.start(&streamReader{server: p.server, source: &soleSource{conn: c, handshake: true, readAt: p.readAt}})
}

// endBatch sends the replies to the last batch, and gives up its connections.
func (p *poller) endBatch() {
	b := &p.batch
	p.write(b)
	for _, c := range b.conns {
		if !c.noteRead(p.readAt, false) {
			go c.awaitInput(false)
		}
	}
	b.conns = emptied(b.conns)
	p.inputs = emptied(p.inputs)
}

// finish is [Conn.finish] for the calls that end together on a poller's connections. The
// first of them lets the others run, and then writes for all.
func (p *poller) finish(c *Conn) {
	p.mu.Lock()
	first := p.finished == nil
	if first {
		p.finished = batches.Get().(*batch)
	}
	b := p.finished
	b.conns = append(b.conns, c)
	p.mu.Unlock()
	if !first {
		return
	}
	runtime.Gosched()
	p.mu.Lock()
	p.finished = nil
	p.mu.Unlock()

	p.write(b)
	now := time.Now()
	for _, c := range b.conns {
		c.endCall(now)
	}
	b.conns = emptied(b.conns)
	batches.Put(b)
}

// write flushes the outboxes of a batch.
func (p *poller) write(b *batch) {
	for conns := range slices.Chunk(b.conns, poll.MaxBatch) {
		for _, c := range conns {
			if buf := c.out.Begin(); buf != nil {
				b.transfers = append(b.transfers, poll.Transfer{Stream: c.raw, Buf: buf})
				b.writers = append(b.writers, c)
			}
		}
		p.batcher.Write(b.transfers)
		for i, t := range b.transfers {
			b.writers[i].out.Continue(t.N, t.Err)
		}
		b.transfers = emptied(b.transfers)
		b.writers = emptied(b.writers)
	}
}

// emptied returns s with no elements, and keeps nothing of them alive.
func emptied[T any](s []T) []T {
	clear(s)
	return s[:0]
}
