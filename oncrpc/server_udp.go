package oncrpc

import (
	"context"
	"net"
	"runtime"
	"sync"
	"time"

	"github.com/hapax-rpc/hapax/oncrpc/internal/datagram"
	"github.com/hapax-rpc/hapax/oncrpc/internal/poll"
)

const (
	// receiveBuffer is asked of the kernel, whose default holds about 256 datagrams.
	receiveBuffer = 4 << 20
	// busyBatch is a batch so large that calls must be queueing, and another core would help.
	busyBatch = 4
)

// longAgo is a deadline that interrupts at once.
var longAgo = time.Unix(1, 0)

// ServePacket answers the calls that arrive on a UDP socket, and closes it when
// it returns. After Shutdown or Close it returns [ErrServerClosed].
func (s *Server) ServePacket(conn net.PacketConn) error {
	port := s.begin(conn)
	if port == nil {
		return ErrServerClosed
	}
	defer s.end(port)
	growReceiveBuffer(conn)
	socket, err := datagram.New(conn, !s.DisableGSO)
	if err != nil && s.isDraining() {
		return ErrServerClosed // Close has taken the socket
	} else if err != nil {
		return err
	}
	cores := runtime.GOMAXPROCS(0)
	p := &packetSocket{server: s, Socket: socket, helpers: make(chan *packetReader, cores)}
	p.ctx, p.fail = context.WithCancelCause(s.draining)
	defer p.fail(nil)
	defer context.AfterFunc(p.ctx, func() { conn.SetReadDeadline(longAgo) })()

	// Readers share one socket: SO_REUSEPORT would let a second server take half the calls.
	for i := range cores {
		r := &packetReader{socket: p, helper: i > 0 && socket.Batched(), spinner: poll.Spinner{Window: s.limits.poll}}
		if r.helper {
			p.helpers <- r
		} else {
			p.start(r)
		}
	}
	p.busy.Wait()
	if s.isDraining() {
		return ErrServerClosed
	}
	return context.Cause(p.ctx)
}

func growReceiveBuffer(conn any) {
	if udp, ok := conn.(interface{ SetReadBuffer(int) error }); ok {
		_ = udp.SetReadBuffer(receiveBuffer) // a smaller one only drops more in a burst
	}
}

// A packetSocket is what the readers of one UDP socket share.
type packetSocket struct {
	datagram.Socket
	server  *Server
	ctx     context.Context // it ends when reading should
	fail    context.CancelCauseFunc
	busy    sync.WaitGroup     // goroutines that may still send
	helpers chan *packetReader // those that are not running
	writers sync.Pool          // for detached calls
}

func (p *packetSocket) start(r reader) {
	p.busy.Add(1)
	p.server.workers.start(r)
}

func (p *packetSocket) flush(w datagram.Writer) {
	if err := w.Flush(); err != nil && p.ctx.Err() == nil {
		p.server.log.Warn("cannot send a UDP reply", "error", err)
	}
}

// send adds a reply to its reader's batch, or sends it at once if the call detached.
func (p *packetSocket) send(j *job, reply []byte) {
	if reply == nil {
		return
	}
	m := datagram.Message{Data: reply, Peer: j.Peer.Addr, Local: j.Peer.Local}
	if r, ok := j.reader.(*packetReader); ok {
		r.out.Add(m)
		return
	}
	w, ok := p.writers.Get().(datagram.Writer)
	if !ok {
		w = p.NewWriter()
	}
	w.Add(m)
	p.flush(w)
	p.writers.Put(w)
}

// A packetReader answers a batch of datagrams with a batch of replies.
type packetReader struct {
	socket  *packetSocket
	helper  bool // it runs only while there is more than one reader can do
	in      datagram.Reader
	out     datagram.Writer
	spinner poll.Spinner
	unread  []datagram.Message
	readAt  time.Time
}

func (r *packetReader) run() {
	p, s := r.socket, r.socket.server
	defer p.busy.Done()
	if r.in == nil {
		r.in = p.NewReader()
		r.out = p.NewWriter()
	}
	j := s.newJob(r)
	j.packets = p
	for len(r.unread) > 0 || r.read() {
		m := &r.unread[0]
		r.unread = r.unread[1:]
		if !s.allows(m.Peer) {
			continue
		}
		j.Peer = Peer{Transport: UDP, Addr: m.Peer, Local: m.Local}
		j.MaxReply = s.limits.datagramResults
		j.readAt = r.readAt
		if detached := j.run(m.Data, false); detached {
			return
		}
	}
	j.release()
	if r.helper {
		p.helpers <- r
	}
}

// read sends the replies to the last batch and gets the next, if there will be one.
func (r *packetReader) read() bool {
	p := r.socket
	p.flush(r.out)
	for len(r.unread) == 0 {
		if p.ctx.Err() != nil {
			return false
		}
		if !p.Batched() || !p.server.spin(&r.spinner, r.in.Try) {
			if r.helper {
				return false
			}
			r.in.Wait()
		}
		var err error
		r.unread, err = r.in.Batch()
		if isPassing(err) {
			p.server.log.Warn("cannot read from UDP; trying again", "error", err)
		} else if err != nil {
			p.fail(err)
		}
	}
	r.readAt = time.Now()
	if len(r.unread) >= busyBatch {
		select {
		case helper := <-p.helpers:
			p.start(helper)
		default:
		}
	}
	return true
}

// spin polls for input, unless detached calls could make better use of the core.
func (s *Server) spin(spinner *poll.Spinner, try func() bool) bool {
	if s.budget.Calls() > 0 {
		return false
	}
	return spinner.Spin(try)
}
