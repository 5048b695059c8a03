package oncrpc

import (
	"context"
	"io"
	"net"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hapax-rpc/hapax/internal/wire"
	"github.com/hapax-rpc/hapax/oncrpc/internal/datagram"
	"github.com/hapax-rpc/hapax/oncrpc/internal/poll"
)

// lingerTime is how long a shutdown waits for a busy client to notice it.
const lingerTime = 250 * time.Millisecond

var lastConn atomic.Uint64

// A conn is a server's end of a connection. It closes once its input has ended
// and every reply has left, so a client may half-close and still be answered.
type conn struct {
	server *Server
	socket net.Conn
	raw    *poll.Stream // nil if the socket can only be used by blocking
	out    outbox

	// These belong to the connection's reader.
	stream  net.Conn // the socket, or TLS over it
	records wire.Splitter
	crowded bool // there may be no room for another call

	reserving chan struct{} // the queue of calls in Reserve, so that a change wakes only one

	mu         sync.Mutex
	changed    sync.Cond
	peer       Peer  // only the reader writes it
	loop       *loop // nil if the connection has a reader to itself
	calls      int   // detached
	args       int   // the bytes of their arguments
	partial    int   // the memory of the unfinished record
	waiting    int   // and of the calls in Reserve
	reserved   int   // the room that calls have been given there
	held       int   // what has been added to server.buffered
	writes     int   // those that had to wait
	progressed time.Time
	midRecord  bool // and it began when the connection last progressed
	alarm      *time.Timer
	alarmAt    time.Time
	ended      bool // nothing more will be read
	closed     bool
	unwatch    func() bool
}

func (s *Server) accept(socket net.Conn) {
	c := &conn{server: s, socket: socket, stream: socket, raw: poll.NewStream(socket), progressed: time.Now()}
	c.peer = Peer{TCP, datagram.AddrPort(socket.RemoteAddr()), datagram.AddrPort(socket.LocalAddr()), lastConn.Add(1), nil}
	if _, ok := socket.LocalAddr().(*net.UnixAddr); ok {
		c.peer.Transport = Unix
	}
	c.changed.L, c.records.Max, c.reserving = &c.mu, s.limits.recordSize, make(chan struct{}, 1)
	c.out.write, c.out.wrote = c.write, c.wrote
	if c.raw != nil {
		c.out.try = func(b []byte) (int, error) { return c.raw.TryWrite(b, false) }
	}
	if c.peer.Transport != Unix && !s.allows(c.peer.Addr) || !s.track(c) {
		socket.Close()
		return
	}
	if !s.share(c) {
		s.workers.start(&streamReader{server: s, source: &soleSource{conn: c}})
	}
}

// watch starts the clock, and arranges for a shutdown to interrupt a read.
func (c *conn) watch() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.alarmAt = c.deadline()
	c.alarm = time.AfterFunc(time.Until(c.alarmAt), c.checkDeadline)
	c.unwatch = context.AfterFunc(c.server.draining, func() { c.socket.SetReadDeadline(longAgo) })
}

func (c *conn) write(b []byte) error {
	c.stream.SetWriteDeadline(time.Now().Add(c.server.limits.record))
	_, err := c.stream.Write(b)
	return err
}

func (c *conn) wrote(err error) {
	if err != nil {
		c.abandon("closing a connection that does not take its replies", err)
		return
	}
	c.mu.Lock()
	c.writes++
	c.progress()
	c.unlockAndSettle()
}

// detach counts a call that goes on while the connection is read.
func (c *conn) detach(j *job) {
	c.mu.Lock()
	defer c.mu.Unlock()
	j.conn = c
	c.calls, c.args = c.calls+1, c.args+len(j.message)
	c.crowded = !c.hasRoom()
}

// finish sends the reply to a call that detached.
func (c *conn) finish(j *job, reply []byte) {
	if len(reply) >= largeReply && j.reserved == 0 {
		c.addInTurn(reply)
	} else if reply != nil {
		c.out.add(reply)
	}
	c.unreserve(j)
	args := len(j.message)
	j.release()

	c.mu.Lock()
	c.calls, c.args = c.calls-1, c.args-args
	others := c.calls > 0
	c.mu.Unlock()
	if others {
		runtime.Gosched() // calls that were waiting for the same thing can then share a write
	}
	c.out.flush()
	c.mu.Lock()
	c.progress()
	c.unlockAndSettle()
}

// hasRoom reports whether another call may be read. The caller holds c.mu.
func (c *conn) hasRoom() bool {
	backlog, _ := c.out.backlog()
	return backlog < maxBacklog && c.waiting < maxWaiting && c.calls < c.server.limits.connCalls && c.args < c.server.limits.connArgs
}

// isQuiet reports whether nothing is owed to the client. The caller holds c.mu.
func (c *conn) isQuiet() bool {
	backlog, _ := c.out.backlog()
	return backlog == 0 && c.calls == 0
}

// await waits for a condition, and reports false if the connection closes first.
func (c *conn) await(condition func() bool) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for !c.closed && !condition() {
		c.changed.Wait()
	}
	return !c.closed
}

// endInput is the reader's last word.
func (c *conn) endInput() {
	c.leaveLoop()
	c.records.Reset()
	c.mu.Lock()
	c.ended, c.partial, c.midRecord = true, 0, false
	c.unlockAndSettle()
}

// unlockAndSettle releases c.mu, and draws the consequences of a change.
func (c *conn) unlockAndSettle() {
	s := c.server
	backlog, memory := c.out.backlog()
	done := c.ended && !c.closed && backlog == 0 && c.calls == 0
	busy := done && time.Since(c.progressed) < time.Second
	secure, over := c.peer.TLS != nil, false
	if held := c.partial + memory; held != c.held && !c.closed {
		over = s.buffered.add(held-c.held) > s.limits.buffered
		c.held = held
	}
	c.changed.Broadcast()
	c.mu.Unlock()

	switch {
	case busy && s.isDraining(), done && secure:
		go c.linger()
	case done:
		c.close()
	case over:
		s.reclaim()
	}
}

// linger closes a connection politely: TLS wants a last word, and closing with input
// unread is a reset, which can destroy replies that are on their way.
func (c *conn) linger() {
	if half, ok := c.stream.(interface{ CloseWrite() error }); ok && half.CloseWrite() == nil {
		c.socket.SetReadDeadline(time.Now().Add(lingerTime))
		io.Copy(io.Discard, c.socket)
	}
	c.close()
}

// abandon closes the connection, and says why unless the client simply went away.
func (c *conn) abandon(why string, err error) {
	if peer, first := c.close(); first && !isPassing(err) {
		c.server.log.Warn(why, "peer", peer.String(), "error", err)
	}
}

// close reports whether it was the first to close the connection.
func (c *conn) close() (peer Peer, first bool) {
	c.mu.Lock()
	peer, first = c.peer, !c.closed
	c.server.buffered.add(-c.held)
	c.closed, c.held = true, 0
	c.changed.Broadcast()
	c.mu.Unlock()
	if !first {
		return peer, false
	}
	c.alarm.Stop()
	c.unwatch()
	c.leaveLoop()
	c.socket.Close()
	if c.server.Observer != nil {
		c.server.Observer.Closed(peer)
	}
	c.server.forget(c)
	return peer, true
}
