package oncrpc

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hapax-rpc/hapax/oncrpc/internal/datagram"
	"github.com/hapax-rpc/hapax/oncrpc/internal/poll"
)

const (
	// maxLinkBacklog is how many bytes of calls may wait for a server to read them
	// before further callers are held up.
	maxLinkBacklog = 4 << 20
	// staleAfter is how long a link may go unread before it is checked for a close.
	staleAfter = time.Millisecond
	// fullBatch is how many calls leave without waiting for more. The server can then
	// work on them while the client makes the rest.
	fullBatch = 32
)

// A link is a client's socket, from dialling until it fails.
//
// Where the socket can be read without waiting, a lone caller reads its own reply,
// which saves waking a goroutine twice a call. A goroutine takes over when calls
// are many or slow.
type link struct {
	client  *Client
	socket  net.Conn
	stream  net.Conn // the socket, or TLS over it
	local   netip.AddrPort
	in      inbox
	out     outbox
	spinner poll.Spinner // it belongs to whoever is reading
	ctx     context.Context
	cancel  context.CancelCauseFunc
	failing sync.Once
	heard   atomic.Bool // something has been read

	mu       sync.Mutex
	reading  bool      // some goroutine has the turn to read
	readAt   time.Time // when a turn last ended
	flushing bool      // some caller is about to flush
	queued   int       // calls since the last flush
	sent     int
	refusal  error         // the last ICMP error
	room     chan struct{} // closed when the backlog shrinks; nil if nobody waits
	reader   func()        // bound once, since a method value allocates
}

func newLink(c *Client, socket, stream net.Conn) (*link, error) {
	l := &link{client: c, socket: socket, stream: stream, local: datagram.AddrPort(socket.LocalAddr()), readAt: time.Now()}
	l.ctx, l.cancel = context.WithCancelCause(context.Background())
	l.spinner.Window, l.out.wrote, l.reader = c.dialer.Poll, l.wrote, l.readWhileNeeded
	if c.transport != UDP {
		l.useStream(stream)
	} else if err := l.useDatagrams(socket.(net.PacketConn)); err != nil {
		return nil, err
	}
	if !l.in.canTry() {
		l.reading = true
		go l.reader()
	}
	return l, nil
}

func (l *link) failure() error {
	if l.ctx.Err() == nil {
		return nil
	}
	return context.Cause(l.ctx)
}

// trouble returns the best explanation of why there has been no reply, or nil.
func (l *link) trouble() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.failure(); err != nil {
		return err
	}
	return l.refusal
}

// wasTurnedAway reports whether the link failed in a way that shows that nothing
// sent over it can have run.
func (l *link) wasTurnedAway() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	err := l.failure()
	return err != nil && !l.heard.Load() && (err == l.refusal && l.sent == 1 || isRejection(err))
}

func (l *link) fail(err error) {
	l.failing.Do(func() { l.close(err) })
}

// close closes the socket before anyone hears of it, or a redial would find the port taken.
func (l *link) close(err error) {
	if backlog, _ := l.out.backlog(); err == net.ErrClosed && backlog == 0 {
		l.stream.Close()
	} else {
		abort(l.socket)
	}
	l.cancel(err)
}

// send queues a message and sees that it is written. It reports false, with nothing
// sent, if ctx ends or the link fails first.
func (l *link) send(ctx context.Context, message []byte) bool {
	l.mu.Lock()
	for l.ctx.Err() == nil && ctx.Err() == nil {
		if backlog, _ := l.out.backlog(); backlog < maxLinkBacklog {
			l.sent++
			l.out.add(message)
			l.unlockAndFlush()
			return true
		}
		if l.room == nil {
			l.room = make(chan struct{})
		}
		if !l.reading { // or a server that waits for us to read would never make room
			l.reading = true
			go l.reader()
		}
		room := l.room
		l.mu.Unlock()
		select {
		case <-room:
		case <-ctx.Done():
		case <-l.ctx.Done():
		}
		l.mu.Lock()
	}
	l.mu.Unlock()
	return false
}

// unlockAndFlush writes the queue, unless another caller is about to.
func (l *link) unlockAndFlush() {
	switch l.queued++; {
	case l.queued >= fullBatch:
	case l.flushing:
		l.mu.Unlock()
		return
	case l.client.isShared() && l.in.canTry():
		// Other callers have probably just been woken too. Let them add their calls.
		l.flushing = true
		l.mu.Unlock()
		runtime.Gosched()
		l.mu.Lock()
		l.flushing = false
	}
	l.queued = 0
	l.mu.Unlock()
	l.out.flush()
	l.wrote(nil)
}

func (l *link) isBackedUp() bool {
	backlog, _ := l.out.backlog()
	return backlog > 0 && l.client.transport != UDP
}

func (l *link) wrote(err error) {
	if err != nil && l.client.dialer.TLS == nil { // under TLS the reader will learn why
		l.report(err)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.room != nil {
		close(l.room)
		l.room = nil
	}
}

// report deals with an error from the socket. On UDP it tells of one datagram, and
// which one is certain only if there has been no other.
func (l *link) report(err error) {
	if l.client.transport == UDP && isPassing(err) {
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.refusal = err; l.sent != 1 || l.heard.Load() || !errors.Is(err, syscall.ECONNREFUSED) {
			return
		}
	} else if !isRejection(err) {
		err = fmt.Errorf("connection lost: %w", err)
	}
	l.fail(err)
}

// takeTurn reports whether the caller may now read.
func (l *link) takeTurn() (ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	ok, l.reading = !l.reading, true
	return ok
}

// endTurn gives up reading, unless calls besides the caller's own are waiting, or
// are likely to follow.
func (l *link) endTurn(own int) (ended bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.client.isShared() || l.client.waiting() > own {
		return false
	}
	l.reading, l.readAt = false, time.Now()
	return true
}

// catchUp notices a close that came while nobody was reading, so that a call is
// not sent into a dead connection and left in doubt.
func (l *link) catchUp() {
	l.mu.Lock()
	stale := !l.reading && time.Since(l.readAt) > staleAfter
	l.reading = l.reading || stale
	l.mu.Unlock()
	if stale {
		if l.in.try(); !l.endTurn(1) {
			go l.reader()
		}
	}
}

// listen sees to it that p's reply will be read, if it has not been by the return.
func (l *link) listen(p *pending) {
	if !l.takeTurn() {
		return
	}
	if !l.client.isShared() {
		l.spinner.Spin(func() bool { return l.in.try() && (len(p.answered) > 0 || l.failure() != nil) })
	}
	if !l.endTurn(0) {
		go l.reader()
	}
}

func (l *link) readWhileNeeded() {
	for l.failure() == nil {
		if !l.in.canTry() || !l.client.isShared() || !l.spinner.Spin(l.yieldAndTry) {
			l.in.wait()
		}
		if l.in.canTry() && l.endTurn(0) {
			return
		}
	}
}

// yieldAndTry polls without keeping the core from callers that have just been answered.
func (l *link) yieldAndTry() bool {
	runtime.Gosched()
	return l.in.try()
}
