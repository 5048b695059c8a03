package oncrpc

import (
	"context"
	"maps"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/hapax-rpc/hapax/oncrpc/internal/poll"
)

// A loop is the source of many connections. Against a goroutine for each, it saves
// a failed read and a switch for every call, and an idle connection holds no buffer.
// There is at most one for each core.
type loop struct {
	server  *Server
	set     *poll.Set
	spinner poll.Spinner
	buf     []byte
	batch   []*conn
	ready   []*conn // the part of batch that has not been read
	now     time.Time

	mu    sync.Mutex
	conns map[int32]*conn // nil once the loop has ended
}

// share gives c to a loop, and reports false if it needs a reader of its own.
func (s *Server) share(c *conn) bool {
	if c.raw == nil {
		return false
	}
	l := s.nextLoop()
	return l != nil && l.add(c)
}

func (s *Server) nextLoop() *loop {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.loops) < runtime.GOMAXPROCS(0) {
		if set, err := poll.NewSet(); err == nil {
			l := &loop{
				server: s, set: set, spinner: poll.Spinner{Window: s.limits.poll},
				buf: make([]byte, maxRead), conns: map[int32]*conn{},
			}
			context.AfterFunc(s.draining, set.Interrupt)
			s.workers.start(&streamReader{server: s, source: l})
			s.loops = append(s.loops, l)
		}
	}
	var least *loop
	for _, l := range s.loops {
		if least == nil || l.size() < least.size() {
			least = l
		}
	}
	return least
}

func (l *loop) size() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.conns)
}

func (l *loop) add(c *conn) bool {
	id := int32(c.peer.Conn)
	if l.set.Add(c.raw, id) != nil {
		return false
	}
	c.mu.Lock()
	l.mu.Lock()
	ok := !c.closed && l.conns != nil && l.conns[id] == nil
	if ok {
		l.conns[id], c.loop = c, l
	}
	l.mu.Unlock()
	c.mu.Unlock()
	if !ok {
		l.set.Remove(c.raw)
	}
	return ok
}

// leaveLoop takes c out of its loop, if it has one.
func (c *conn) leaveLoop() {
	c.mu.Lock()
	l, id := c.loop, int32(c.peer.Conn)
	c.loop = nil
	c.mu.Unlock()
	if l != nil {
		l.set.Remove(c.raw)
		l.mu.Lock()
		delete(l.conns, id)
		l.mu.Unlock()
	}
}

func (l *loop) next() (*conn, []byte, time.Time) {
	for len(l.ready) > 0 || l.wait() {
		c := l.ready[0]
		l.ready[0], l.ready = nil, l.ready[1:]
		switch n, err := c.raw.TryRead(l.buf); {
		case n > 0:
			return c, l.buf[:n], l.now
		case err != nil:
			c.endInput()
		}
	}
	l.end()
	return nil, nil, time.Time{}
}

// wait finds connections with input, and reports false at a shutdown.
func (l *loop) wait() bool {
	for len(l.ready) == 0 {
		if l.server.isDraining() || !l.server.spin(&l.spinner, l.set.Try) && l.set.Wait() != nil {
			return false
		}
		l.batch = l.batch[:0]
		l.mu.Lock()
		for _, id := range l.set.Ready() {
			if c := l.conns[id]; c != nil {
				l.batch = append(l.batch, c)
			}
		}
		l.mu.Unlock()
		l.ready = l.batch
	}
	l.now = time.Now()
	return true
}

func (l *loop) end() {
	l.mu.Lock()
	conns := slices.Collect(maps.Values(l.conns))
	l.conns = nil
	l.mu.Unlock()
	for _, c := range conns {
		c.endInput()
	}
	l.set.Close()
}
