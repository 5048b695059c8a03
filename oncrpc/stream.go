package oncrpc

import (
	"bytes"
	"time"

	"github.com/hapax-rpc/hapax/internal/bufpool"
)

// A source gives a streamReader the input of one connection or of many.
type source interface {
	// next waits for input, which is valid until it is called again. It returns a nil
	// connection when there will be no more.
	next() (c *conn, input []byte, now time.Time)
}

// A streamReader answers all the records of one read with one write.
type streamReader struct {
	server *Server
	source source

	conn     *conn // nil between reads
	unread   []byte
	readAt   time.Time
	finished bool // this read has completed a record
}

func (r *streamReader) handOver(j *job) {
	r.conn.detach(j)
	r.server.workers.start(r)
}

func (r *streamReader) run() {
	for {
		if r.conn == nil {
			if r.conn, r.unread, r.readAt = r.source.next(); r.conn == nil {
				return
			}
			r.finished = false
		}
		c := r.conn
		for len(r.unread) > 0 && (!c.crowded || r.makeRoom()) {
			if detached := r.serveRecords(); detached {
				return
			}
		}
		if r.conn != nil {
			c.out.flush()
			c.noteRead(r.readAt, r.finished)
			r.conn = nil
		}
	}
}

// serveRecords runs calls until the input ends or the connection is crowded. If one
// detached, r has passed to another goroutine.
func (r *streamReader) serveRecords() (detached bool) {
	s, c := r.server, r.conn
	j := s.newJob(r)
	for len(r.unread) > 0 && !c.crowded {
		record, rest, err := c.records.Next(r.unread)
		if r.unread = rest; err != nil {
			s.log.Warn("closing a connection", "peer", c.peer.String(), "error", err)
			r.dropInput()
		}
		if record == nil {
			break
		}
		r.finished = true
		j.Peer, j.MaxReply, j.readAt = c.peer, s.limits.streamResults, r.readAt
		reply := j.run(record)
		if j.detached() {
			c.finish(j, reply)
			return true
		}
		if reply != nil {
			c.crowded = c.out.add(reply) >= maxBacklog
			if j.startTLS {
				r.startTLS()
			}
		}
	}
	j.release()
	return false
}

// dropInput reads no more from the connection, but answers its earlier calls.
func (r *streamReader) dropInput() {
	r.conn.out.flush()
	r.conn.endInput()
	r.conn, r.unread = nil, nil
}

// makeRoom is the back-pressure: it waits until the connection may start another
// call. It reports false if the rest of the input is no longer r's business.
func (r *streamReader) makeRoom() bool {
	c := r.conn
	c.out.flush()
	c.mu.Lock()
	c.crowded = !c.hasRoom()
	c.partial, c.midRecord = cap(c.records.Buffered()), false // the wait is not the sender's doing
	if r.finished {
		c.progressed = r.readAt
	}
	c.unlockAndSettle()
	if !c.crowded {
		return true
	}
	if _, sole := r.source.(*soleSource); !sole {
		r.moveOut(&soleSource{conn: c})
		return false
	}
	if !c.await(c.hasRoom) {
		r.unread = nil
		return false
	}
	c.crowded, r.readAt = false, time.Now()
	return true
}

// moveOut gives the connection a reader of its own, which is free to wait.
func (r *streamReader) moveOut(to *soleSource) {
	r.conn.leaveLoop()
	r.server.workers.start(&streamReader{
		server: r.server, source: to, conn: r.conn, unread: bytes.Clone(r.unread), readAt: r.readAt,
	})
	r.conn, r.unread = nil, nil
}

// minRead is the buffer of a connection that has been sending little.
const minRead = 2 << 10

// A soleSource reads one connection by blocking. It is the portable way, and on
// Linux the way of connections that use TLS or have had to wait.
type soleSource struct {
	conn      *conn
	buf       []byte
	handshake bool // TLS begins before the next read
}

func (s *soleSource) next() (*conn, []byte, time.Time) {
	c := s.conn
	if s.handshake {
		s.handshake = false
		c.handshake()
	}
	size := min(max(2*len(s.buf), minRead), maxRead)
	bufpool.Put(s.buf)
	s.buf = bufpool.Get(size)
	for c.isReading() {
		n, err := c.stream.Read(s.buf[:size])
		if s.buf = s.buf[:n]; n > 0 {
			return c, s.buf, time.Now()
		}
		if err != nil {
			break
		}
	}
	c.endInput()
	return nil, nil, time.Time{}
}

func (c *conn) isReading() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return !c.ended && !c.closed
}
