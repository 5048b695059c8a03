package oncrpc

// A connection at the server, in order: accept, read, run, finish, close.

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hapax-rpc/hapax/internal/bufpool"
	"github.com/hapax-rpc/hapax/internal/wire"
	"github.com/hapax-rpc/hapax/oncrpc/internal/budget"
	"github.com/hapax-rpc/hapax/oncrpc/internal/datagram"
	"github.com/hapax-rpc/hapax/oncrpc/internal/poll"
	"github.com/hapax-rpc/hapax/oncrpc/internal/stream"
)

const (
	// flushSize is how many bytes of replies are written without waiting for the batch to end.
	flushSize = 64 << 10
	// maxBacklog is how many may wait for a client before its further calls are held.
	maxBacklog = 256 << 10
	// maxHeld is how many bytes of held calls stop a connection from being read.
	maxHeld = 16 << 10
	// lingerTime is how long a close waits for a busy client to notice it.
	lingerTime = 250 * time.Millisecond
)

var lastConn atomic.Uint64

// A Conn is a server's end of a connection. It closes once its input has ended and every
// reply has left, so a client may half-close and still be answered.
type Conn struct {
	server     *Server
	socket     net.Conn
	raw        *poll.Stream // nil if the socket can only be used by blocking
	account    *budget.Account
	handlerCtx context.Context
	gone       context.CancelCauseFunc // ends ctx

	inbox     stream.Inbox // it belongs to the reader, while reading is set
	out       stream.Outbox
	alarm     stream.Alarm
	crowded   atomic.Bool   // further calls must be held
	lastReply atomic.Int64  // its size, which is the best guess at the next one's
	wake      chan struct{} // interrupts the reader's wait for memory
	closeOnce sync.Once

	mu      sync.Mutex
	changed sync.Cond
	ctx     context.Context
	stream  net.Conn // the socket, or TLS over it
	peer    Peer
	poller  *poller // nil if the connection has a reader to itself
	link    *link   // for calls to the peer; nil until there is one
	held    heldCalls
	partial stream.Partial // zero while the reader is paused, which is not the peer's doing
	charged charge
	life
}

// life says how far a connection has come, and who is still at work on it.
type life struct {
	activeAt time.Time // when it last had a call or a reply
	calls    int       // detached calls, and the reader of held ones
	reading  bool      // a reader is using the inbox
	paused   bool      // and waits until it may read on
	ended    bool      // nothing more will be read
	closing  bool
	closed   bool
	done     bool // end has been called
}

// heldCalls have been read and cannot start yet.
type heldCalls struct {
	records [][]byte // from bufpool
	bytes   int
	served  bool // a heldReader is at work
	waiting int  // the size of the call ahead of them, which waits in Detach; or 0
}

// A charge is what the budget has been told of a connection's own buffers.
type charge struct {
	input, results int
	stall          budget.Stall
}

// 1. Accept.

// Serve answers the calls on each TCP or unix connection that l accepts, and
// closes l when it returns. After Shutdown or Close it returns [ErrServerClosed].
func (s *Server) Serve(l net.Listener) error {
	port := s.begin(l)
	if port == nil {
		return ErrServerClosed
	}
	defer s.end(port)
	defer context.AfterFunc(s.draining, port.close)()

	for pause := time.Duration(0); ; {
		socket, err := l.Accept()
		switch {
		case err == nil:
			c := s.newConn(socket, socket)
			if c.peer.Transport != Unix && !s.allows(c.peer.Addr) || c.open() != nil {
				socket.Close()
			}
			pause = 0
		case s.isDraining():
			return ErrServerClosed
		case !isPassing(err):
			return err
		default:
			s.log.Warn("cannot accept a connection; trying again", "error", err)
			pause = min(2*pause+time.Millisecond, 250*time.Millisecond)
			time.Sleep(pause)
		}
	}
}

func (s *Server) newConn(socket, over net.Conn) *Conn {
	c := &Conn{server: s, socket: socket, stream: over, raw: poll.NewStream(over), wake: make(chan struct{}, 1)}
	c.peer = Peer{TCP, datagram.AddrPort(socket.RemoteAddr()), datagram.AddrPort(socket.LocalAddr()), lastConn.Add(1), nil}
	if _, ok := socket.LocalAddr().(*net.UnixAddr); ok {
		c.peer.Transport = Unix
	}
	c.changed.L = &c.mu
	c.activeAt = time.Now()
	c.account = s.budget.Open(c.evict)
	c.inbox.Init(s.limits.recordSize)
	c.out.Write = c.write
	c.out.Changed = c.wrote
	if c.raw != nil {
		c.out.Try = c.raw.TryWrite
		c.raw.LimitUnsent(maxBacklog)
	}
	c.alarm.Ring = c.checkDeadline
	c.lastReply.Store(int64(s.limits.largeReply)) // a stranger may well ask for much
	return c
}

// open counts the connection among the server's, and gives it to a reader.
func (c *Conn) open() error {
	s := c.server
	c.reading = true
	c.ctx, c.gone = context.WithCancelCause(s.ctx)
	if err := s.track(c); err != nil {
		c.gone(err)
		return err
	}
	if err := c.makeContext(); err != nil {
		c.close(err)
		s.open.Done()
		return err
	}
	poller := s.leastBusyPoller(c)
	c.mu.Lock()
	defer c.unlockAndSettle()
	if poller != nil && !c.ended && poller.add(c) {
		c.reading = false
	} else {
		s.workers.start(&streamReader{server: s, source: &soleSource{conn: c}})
	}
	return nil
}

// 2. Read.

// An input is what one read brought.
type input struct {
	conn *Conn
	data []byte
}

// A source gives a streamReader the input of one connection or of many.
type source interface {
	// read sends the replies to the last inputs, and waits for more. It returns none when
	// there will be no more.
	read() ([]input, time.Time)
	// secure has the connection shake hands before it is read again.
	secure(*Conn)
}

// A soleSource reads one connection by blocking. It is the portable way, and on Linux
// the way of connections that use TLS.
type soleSource struct {
	conn      *Conn
	handshake bool
	buf       []byte
	batch     [1]input
	last      int // the length of the last read
	readAt    time.Time
}

func (s *soleSource) secure(*Conn) { s.handshake = true }

func (s *soleSource) read() ([]input, time.Time) {
	c := s.conn
	c.out.Flush()
	if s.handshake {
		s.handshake = false
		c.handshake()
	}
	if !s.readAt.IsZero() && !c.noteRead(s.readAt, true) {
		c.awaitInput(true)
	}
	s.buf = stream.NextBuffer(s.buf, s.last)
	for c.isOpenForInput() {
		buf := c.inbox.Buffer(s.buf)
		n, err := c.stream.Read(buf)
		if n > 0 {
			s.batch[0] = input{c, buf[:n]}
			s.last = n
			s.readAt = time.Now()
			return s.batch[:], s.readAt
		}
		if err != nil {
			c.endInput(err)
		}
	}
	c.noteRead(time.Time{}, false)
	return nil, time.Time{}
}

func (c *Conn) isOpenForInput() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return !c.ended
}

// noteRead ends a read whose calls have all been started or held. It reports false if the
// connection is now paused, and the caller must see to awaitInput. Otherwise the caller
// gives up the inbox, unless it keeps it.
func (c *Conn) noteRead(readAt time.Time, keep bool) (mayRead bool) {
	c.mu.Lock()
	defer c.unlockAndSettle()
	if readAt.After(c.activeAt) {
		c.activeAt = readAt
	}
	c.setPaused(!c.mayRead())
	c.reading = keep || c.paused
	c.partial = stream.Partial{}
	if !c.paused {
		c.partial = c.inbox.Partial(readAt)
	}
	return !c.paused
}

// mayRead is the back-pressure. The caller holds c.mu and the inbox.
func (c *Conn) mayRead() bool {
	switch {
	case c.ended, c.mustReadAhead():
		return true
	case c.held.bytes >= maxHeld:
		return false
	}
	n := c.inbox.Needs()
	if n > 0 && c.account.TryTake(budget.Input, n) {
		c.grant(n)
	}
	return c.inbox.Needs() == 0
}

func (c *Conn) grant(n int) {
	c.inbox.Grant(n)
	c.charged.input += n
}

// awaitInput waits until a paused connection may be read again.
func (c *Conn) awaitInput(keep bool) {
	c.mu.Lock()
	defer c.unlockAndSettle()
	for !c.mayRead() {
		if c.held.bytes >= maxHeld {
			c.changed.Wait()
			continue
		}
		n := c.inbox.Needs()
		c.mu.Unlock()
		granted := c.account.Take(budget.Input, n, c.wake)
		c.mu.Lock()
		if granted {
			c.grant(n)
		}
	}
	c.inbox.Restart()
	c.partial = c.inbox.Partial(time.Now())
	c.setPaused(false)
	c.reading = keep
}

// wakeReader has a paused reader look again at whether it may read. The caller holds c.mu.
func (c *Conn) wakeReader() {
	c.changed.Broadcast()
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

// 3. Run.

// A streamReader runs the calls in its source's inputs, one after another.
type streamReader struct {
	server *Server
	source source
	unread []input
	readAt time.Time
}

func (r *streamReader) run() {
	j := r.server.newJob(r)
	for {
		for len(r.unread) > 0 {
			in := &r.unread[0]
			if len(in.data) == 0 {
				r.unread = r.unread[1:]
			} else if detached := r.serveRecord(j, in); detached {
				return
			}
		}
		j.trim()
		r.unread, r.readAt = r.source.read()
		if len(r.unread) == 0 {
			j.release()
			return
		}
	}
}

// serveRecord takes the next record from the input, if it is whole, and runs or holds its call.
func (r *streamReader) serveRecord(j *job, in *input) (detached bool) {
	c := in.conn
	record, owned, rest, err := c.inbox.Next(in.data)
	in.data = rest
	switch {
	case err != nil:
		c.server.log.Warn("closing a connection", "peer", c.peer.String(), "error", err)
		in.data = nil
		c.endInput(fmt.Errorf("%w: %v", ErrTooLarge, err))
	case record == nil:
	case wire.IsReply(record):
		c.deliver(record, owned)
	case !c.mayStart() && !c.isProbe(record):
		c.hold(record, owned)
	case c.runCall(j, record, owned, r.readAt):
		return true
	case j.startTLS:
		r.startTLS(in)
	}
	return false
}

func (c *Conn) mayStart() bool {
	return !c.crowded.Load() && c.server.budget.HasRoom(int(c.lastReply.Load()))
}

func (c *Conn) runCall(j *job, record []byte, owned bool, readAt time.Time) (detached bool) {
	j.conn = c
	j.Peer = c.peer
	j.MaxReply = c.server.limits.streamResults
	j.readAt = readAt
	return j.run(record, owned)
}

// hold keeps a call for later. The reader goes on, to serve other connections and to
// notice this one's end or a reply on it.
func (c *Conn) hold(record []byte, owned bool) {
	if !owned {
		record = append(bufpool.Get(len(record)), record...)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.held.records = append(c.held.records, record)
	c.held.bytes += cap(record)
	c.crowded.Store(true)
	if !c.held.served {
		c.held.served = true
		c.calls++
		c.server.workers.start(heldReader{c})
	}
}

// A heldReader runs a connection's held calls, in order, as there is room for them.
type heldReader struct{ conn *Conn }

func (r heldReader) run() {
	c := r.conn
	j := c.server.newJob(r)
	j.conn = c
	for c.awaitTurn(j) {
		if detached := c.runCall(j, c.takeHeld(), true, time.Now()); detached {
			return
		}
		j.unreserve()
		j.trim()
	}
	j.release()
}

// awaitTurn waits until the next held call may start. If there is none, it ends the
// heldReader's work and reports false.
func (c *Conn) awaitTurn(j *job) bool {
	c.mu.Lock()
	if len(c.held.records) == 0 || c.isBlocked() {
		c.mu.Unlock()
		c.out.Flush()
		c.mu.Lock()
	}
	for len(c.held.records) > 0 && !c.closing && c.isBlocked() {
		c.changed.Wait()
	}
	if len(c.held.records) == 0 || c.closing {
		c.held = heldCalls{waiting: c.held.waiting}
		c.calls--
		c.unlockAndSettle()
		return false
	}
	c.mu.Unlock()
	guess := int(c.lastReply.Load())
	if c.server.budget.HasRoom(guess) {
		return true
	}
	c.out.Flush()
	// Many may be given room at once, so each must ask for the most that it might need.
	if j.reserve(max(guess, c.server.limits.largeReply)) {
		return true
	}
	return c.awaitTurn(j) // which finds that the connection has closed
}

// isBlocked reports whether the connection itself keeps its next call from starting.
// The caller holds c.mu.
func (c *Conn) isBlocked() bool { return c.held.waiting > 0 || c.out.State().Backlog >= maxBacklog }

func (c *Conn) takeHeld() []byte {
	c.mu.Lock()
	defer c.unlockAndSettle()
	record := c.held.records[0]
	c.held.records[0] = nil
	c.held.records = c.held.records[1:]
	c.held.bytes -= cap(record)
	return record
}

// detach counts a call that goes on while the connection is read. If it must first wait
// for room, later calls are held until endWait.
func (c *Conn) detach(j *job, mustWait bool) {
	c.mu.Lock()
	c.calls++
	if !mustWait {
		c.mu.Unlock()
		return
	}
	c.held.waiting = len(j.message)
	c.unlockAndSettle()
}

func (c *Conn) endWait() {
	c.mu.Lock()
	defer c.unlockAndSettle()
	c.held.waiting = 0
}

// 4. Finish.

// queue puts a reply in the outbox. Short ones wait there for the rest of their batch.
func (c *Conn) queue(j *job, r reply) {
	backlog := 0
	if r.aside != nil {
		backlog = c.out.Lend(r.head, r.aside, r.tail, j.takeLoans())
	} else if r.head != nil {
		backlog = c.out.Add(r.head, r.tail)
	}
	if size := int64(max(r.size(), budget.Small)); size != c.lastReply.Load() {
		c.lastReply.Store(size)
	}
	if backlog >= flushSize || j.reserved > 0 {
		c.out.Flush()
		c.mu.Lock()
		c.charged.results += j.reserved // the outbox's own charge now takes its place
		j.reserved = 0
		c.unlockAndSettle()
	}
}

// finish sends the reply of a call that detached. Calls that were waiting for the same
// thing have been woken with it, and are given the chance to share its write.
func (c *Conn) finish() {
	c.mu.Lock()
	poller, others := c.poller, c.calls > 1
	c.mu.Unlock()
	if poller != nil && c.server.budget.Calls() > 0 {
		poller.finish(c)
		return
	}
	if others {
		runtime.Gosched()
	}
	c.out.Flush()
	c.endCall(time.Now())
}

func (c *Conn) endCall(now time.Time) {
	c.mu.Lock()
	defer c.unlockAndSettle()
	c.calls--
	c.activeAt = now
}

// write is the outbox's way to wait for the client.
func (c *Conn) write(b []byte) error {
	c.stream.SetWriteDeadline(time.Now().Add(c.server.limits.record))
	_, err := c.stream.Write(b)
	return err
}

func (c *Conn) wrote(err error) {
	if err != nil && !c.isDialled() { // a client reads its link to the end first
		c.abandon("closing a connection that does not take its replies", err)
		err = nil
	}
	c.mu.Lock()
	link := c.link
	c.activeAt = time.Now()
	c.unlockAndSettle()
	if link != nil {
		link.wrote(err)
	}
}

// unlockAndSettle releases c.mu, and draws all the consequences of a change.
func (c *Conn) unlockAndSettle() {
	out := c.out.State()
	if crowded := c.held.served || c.held.waiting > 0 || out.Backlog >= maxBacklog; crowded != c.crowded.Load() {
		c.crowded.Store(crowded)
	}
	if c.ended && !c.reading {
		c.inbox.Discard()
		c.partial = stream.Partial{}
	}
	c.tellBudget(out)
	if !c.ended {
		c.alarm.Set(c.deadline())
	}
	c.changed.Broadcast()

	unused := c.ended && !c.reading && c.calls == 0
	mustClose := unused && out.Backlog == 0 && !c.closing
	c.closing = c.closing || mustClose
	mustLinger := mustClose && (c.peer.TLS != nil || c.mayHaveUnreadInput())
	isDone := unused && c.closed && !c.done
	c.done = c.done || isDone
	c.mu.Unlock()

	switch {
	case mustLinger:
		go c.linger()
	case mustClose:
		c.close(net.ErrClosed)
	case isDone:
		go c.end()
	}
}

func (c *Conn) tellBudget(out stream.State) {
	now := charge{input: c.partial.Memory + c.held.bytes + c.held.waiting, results: out.Memory}
	now.stall = budget.Stall{Since: c.partial.Moved, HasRead: out.Waited >= maxBacklog}
	if !out.Blocked.IsZero() {
		now.stall.Since = out.Blocked
		now.stall.Replies = true
	}
	if now != c.charged {
		c.account.Adjust(now.input-c.charged.input, now.results-c.charged.results, now.stall)
		c.charged = now
	}
}

// 5. Close.

func (c *Conn) deadline() time.Time {
	if !c.partial.Began.IsZero() {
		return c.partial.Began.Add(c.server.limits.record)
	}
	return c.activeAt.Add(c.server.limits.idle)
}

var errIdle = errors.New("the connection was idle for too long")

func (c *Conn) checkDeadline() {
	c.mu.Lock()
	now := time.Now()
	if c.calls > 0 || c.paused || c.out.State().Backlog > 0 || c.link != nil && c.link.keepsConnOpen() {
		c.activeAt = now
	}
	late, midRecord := !now.Before(c.deadline()), !c.partial.Began.IsZero()
	c.unlockAndSettle()

	switch {
	case late && midRecord:
		c.abandon("closing a connection that does not finish its record", fmt.Errorf("waited %v", c.server.limits.record))
	case late:
		c.endInput(errIdle)
	}
}

// evict is the budget's doing.
func (c *Conn) evict() {
	c.abandon("closing a stalled connection to free memory", errors.New("calls or bytes have run out"))
}

// abandon closes the connection, and says why unless the client simply went away.
func (c *Conn) abandon(why string, err error) {
	if first := c.close(err); first && !isPassing(err) {
		c.server.log.Warn(why, "peer", c.Peer().String(), "error", err)
	}
}

// endInput reads no more. The calls that have been read are still answered.
func (c *Conn) endInput(cause error) {
	c.peerIsGone(cause)
	c.mu.Lock()
	defer c.unlockAndSettle()
	c.stopReader()
}

// stopReader is called with c.mu held.
func (c *Conn) stopReader() {
	if c.ended {
		return
	}
	c.ended = true
	c.leavePoller()
	c.wakeReader()
	c.socket.SetReadDeadline(longAgo)
}

// mayHaveUnreadInput reports whether the server stopped reading a client that was still
// sending. The caller holds c.mu.
func (c *Conn) mayHaveUnreadInput() bool {
	cutShort := c.server.isDraining() || errors.Is(context.Cause(c.ctx), ErrTooLarge)
	return cutShort && time.Since(c.activeAt) < time.Second
}

// linger closes a connection politely: TLS wants a last word, and closing with input
// unread is a reset, which can destroy replies that are on their way.
func (c *Conn) linger() {
	if half, ok := c.stream.(interface{ CloseWrite() error }); ok && half.CloseWrite() == nil {
		c.socket.SetReadDeadline(time.Now().Add(lingerTime))
		io.Copy(io.Discard, c.socket)
	}
	c.close(net.ErrClosed)
}

// close reports whether it was the first to close the connection.
func (c *Conn) close(cause error) (first bool) {
	c.closeOnce.Do(func() {
		first = true
		c.peerIsGone(cause)
		c.mu.Lock()
		c.closing = true
		c.stopReader()
		over := c.stream
		c.mu.Unlock()

		c.alarm.Stop()
		if secure, ok := over.(*tls.Conn); ok && c.out.State().Backlog == 0 {
			impatient := time.AfterFunc(lingerTime, func() { c.socket.Close() })
			secure.Close() // with an alert, as RFC 9289 asks
			impatient.Stop()
		}
		c.socket.Close()
		c.account.Close()
		c.server.forget(c)
	})
	if first {
		for _, o := range c.server.observers {
			o.Closed(c.Peer())
		}
		c.mu.Lock()
		c.closed = true
		c.unlockAndSettle()
	}
	return first
}

// end runs when the connection has closed and its last handler has returned.
func (c *Conn) end() {
	defer c.server.open.Done()
	if c.server.ConnDone != nil {
		c.server.ConnDone(c)
	}
}
