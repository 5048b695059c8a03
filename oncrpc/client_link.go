package oncrpc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hapax-rpc/hapax/internal/sockerr"
	"github.com/hapax-rpc/hapax/oncrpc/internal/datagram"
	"github.com/hapax-rpc/hapax/oncrpc/internal/poll"
	"github.com/hapax-rpc/hapax/oncrpc/internal/stream"
)

const (
	// maxLinkBacklog is how many bytes of calls may wait for a server to read them
	// before further callers are held up.
	maxLinkBacklog = 4 << 20
	// fullBatch is how many calls leave without waiting for more. The server can then
	// work on them while the client makes the rest.
	fullBatch = 32
	// lastReadTime bounds the reading that follows a failed write.
	lastReadTime = 2 * time.Second
)

// A link is a client's socket, from dialling until it fails. This file sends on it,
// and client_read.go reads it.
type link struct {
	endpoint  *endpoint
	socket    net.Conn
	stream    net.Conn // the socket, or TLS over it
	local     netip.AddrPort
	addresses []netip.AddrPort // on UDP, those of the server's name; the first is in use
	in        receiver         // nil if conn is set
	polls     bool             // in can try
	conn      *Conn            // the server's connection that reads this link, if calls go both ways
	out       *stream.Outbox
	ctx       context.Context // it ends when the link fails
	cancel    context.CancelCauseFunc
	failing   sync.Once
	heard     atomic.Bool  // something has been read
	spinner   poll.Spinner // it belongs to whoever is reading
	checkup   stream.Alarm
	reader    func() // readWhileNeeded, bound once since a method value allocates

	mu       sync.Mutex
	reading  bool      // some goroutine has the turn to read
	readAt   time.Time // when a turn last ended
	flushing bool      // some caller is about to flush
	checking bool      // the checkup is set
	queued   int       // calls since the last flush
	sent     int
	refusal  error         // the last ICMP error
	written  chan struct{} // closed when the backlog shrinks; nil if nobody waits
}

func newLink(e *endpoint, socket net.Conn, addresses []netip.AddrPort) *link {
	l := &link{endpoint: e, socket: socket, stream: socket, addresses: addresses, readAt: time.Now()}
	l.local = datagram.AddrPort(socket.LocalAddr())
	l.ctx, l.cancel = context.WithCancelCause(context.Background())
	l.spinner.Window = e.dialer.Poll
	l.reader = l.readWhileNeeded
	return l
}

// start readies a link whose socket has been dialled.
func (l *link) start() error {
	l.watchForSilence()
	if s := l.endpoint.dialer.Callbacks; s != nil && l.endpoint.transport != UDP {
		return l.serveCallbacks(s)
	}
	l.out = &stream.Outbox{Changed: l.wrote}
	if l.endpoint.transport != UDP {
		l.useStream()
	} else if err := l.useDatagrams(); err != nil {
		return err
	}
	if !l.polls {
		l.startReader()
	}
	return nil
}

// send queues a call and sees that it is written. It reports false, with nothing
// sent, if ctx ends or the link fails first.
func (l *link) send(ctx context.Context, header, args []byte) bool {
	l.mu.Lock()
	if !l.awaitOutbox(ctx, func(s stream.State) bool { return !s.Failed && s.Backlog < maxLinkBacklog }) {
		l.mu.Unlock()
		return false
	}
	l.out.Add(header, args)
	l.sent++
	l.queued++
	l.scheduleCheckup()

	switch {
	case l.queued >= fullBatch:
	case l.flushing:
		l.mu.Unlock()
		return true
	case l.endpoint.isShared() && l.polls:
		// Other callers have probably just been woken too. Let them add their calls.
		l.flushing = true
		l.mu.Unlock()
		runtime.Gosched()
		l.mu.Lock()
		l.flushing = false
	}
	l.queued = 0
	l.mu.Unlock()
	l.out.Flush()
	return true
}

// drain waits until all that is queued now has been written.
func (l *link) drain(ctx context.Context) error {
	now := l.out.State()
	isWritten := func(s stream.State) bool { return !s.Failed && s.Written >= now.Written+int64(now.Backlog) }
	l.mu.Lock()
	l.awaitOutbox(ctx, isWritten)
	l.mu.Unlock()
	if !isWritten(l.out.State()) {
		return cmp.Or(l.trouble(ctx), errConnectionLost)
	}
	return nil
}

// awaitOutbox waits for a condition, and reports false if ctx ends or the link fails.
// The caller holds l.mu.
func (l *link) awaitOutbox(ctx context.Context, condition func(stream.State) bool) bool {
	for l.ctx.Err() == nil && ctx.Err() == nil {
		if condition(l.out.State()) {
			return true
		}
		if l.written == nil {
			l.written = make(chan struct{})
		}
		written := l.written
		if !l.reading { // or a server that waits for us to read would never read on
			l.startReader()
		}
		l.mu.Unlock()
		select {
		case <-written:
		case <-ctx.Done():
		case <-l.ctx.Done():
		}
		l.mu.Lock()
	}
	return false
}

func (l *link) isBackedUp() bool { return l.endpoint.transport != UDP && l.out.State().Backlog > 0 }

// wrote leaves it to the reader to fail the link after an error. Replies may have arrived
// whose calls would otherwise be sent again, and under TLS only the reader learns the cause.
func (l *link) wrote(err error) {
	if err != nil {
		time.AfterFunc(lastReadTime, func() { l.report(err) })
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.written != nil {
		close(l.written)
		l.written = nil
	}
}

// watchForSilence arranges for a TCP connection to fail if its peer's host stops
// acknowledging. Keep-alive probes cover the time when nothing is being sent, and the
// checkup covers the rest.
func (l *link) watchForSilence() {
	tcp, ok := l.socket.(*net.TCPConn)
	limit := l.endpoint.dialer.DeadAfter
	if !ok || limit < 0 {
		return
	}
	step := max(limit/5, time.Second)
	tcp.SetKeepAliveConfig(net.KeepAliveConfig{Enable: true, Idle: 2 * step, Interval: step, Count: 3})
	l.checkup.Ring = func() {
		l.mu.Lock()
		silence, pending := poll.Silence(tcp)
		l.checking = false
		if pending || l.out.State().Backlog > 0 {
			l.scheduleCheckup()
		}
		l.mu.Unlock()
		if silence >= limit {
			l.report(fmt.Errorf("the server's host has acknowledged nothing for %v", limit))
		}
	}
}

// scheduleCheckup is called with l.mu held.
func (l *link) scheduleCheckup() {
	if !l.checking && l.checkup.Ring != nil {
		l.checking = true
		l.checkup.Set(time.Now().Add(l.endpoint.dialer.DeadAfter / 5))
	}
}

var errConnectionLost = errors.New("connection lost")

// report deals with an error from the socket.
func (l *link) report(err error) {
	switch {
	case l.endpoint.transport == UDP && isPassing(err):
		if l.noteRefusal(err) {
			l.fail(err)
		}
	case isRejection(err):
		l.fail(err)
	default:
		l.fail(fmt.Errorf("%w: %w", errConnectionLost, err))
	}
}

// noteRefusal records an ICMP error, and reports whether to give up the link. The error
// tells of one datagram, and which one is certain only if there has been no other.
func (l *link) noteRefusal(err error) (giveUp bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.refusal = err
	if len(l.addresses) > 1 && !l.heard.Load() {
		return true
	}
	return l.sent == 1 && !l.heard.Load() && errors.Is(err, sockerr.PortUnreachable)
}

// fail closes the socket before anyone hears of it, or a redial would find the port taken.
func (l *link) fail(err error) {
	l.failing.Do(func() {
		l.checkup.Stop()
		if err == net.ErrClosed && l.out.State().Backlog == 0 {
			l.stream.Close()
		} else {
			abort(l.socket)
		}
		l.cancel(err)
	})
}

func (l *link) failure() error {
	if l.ctx.Err() == nil {
		return nil
	}
	return context.Cause(l.ctx)
}

// trouble returns the best explanation of why a call under ctx has had no reply.
func (l *link) trouble(ctx context.Context) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return cmp.Or(l.failure(), l.refusal, ctx.Err())
}

// wasTurnedAway reports whether the link failed in a way that shows that nothing
// sent over it can have run.
func (l *link) wasTurnedAway() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	err := l.failure()
	return err != nil && !l.heard.Load() && (err == l.refusal && l.sent == 1 || isRejection(err))
}
