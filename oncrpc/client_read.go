package oncrpc

// Reading a link. Where the socket can be read without waiting, a lone caller reads its
// own reply, which saves waking a goroutine twice a call. A goroutine takes over when
// calls are many or slow.

import (
	"encoding/binary"
	"fmt"
	"runtime"
	"time"

	"github.com/hapax-rpc/hapax/internal/bufpool"
	"github.com/hapax-rpc/hapax/internal/wire"
	"github.com/hapax-rpc/hapax/oncrpc/internal/datagram"
	"github.com/hapax-rpc/hapax/oncrpc/internal/poll"
	"github.com/hapax-rpc/hapax/oncrpc/internal/stream"
)

// staleAfter is how long a link may go unread before it is checked for a close.
const staleAfter = time.Millisecond

// catchUp notices a close that came while nobody was reading, so that a call is
// not sent into a dead connection and left in doubt.
func (l *link) catchUp() {
	l.mu.Lock()
	stale := !l.reading && time.Since(l.readAt) > staleAfter
	if stale {
		l.reading = true
	}
	l.mu.Unlock()
	if stale {
		l.in.try()
		if !l.endTurn(1) {
			go l.reader()
		}
	}
}

// listen sees to it that p's reply will be read, if it has not been by the return.
func (l *link) listen(p *pending) {
	if l.conn != nil {
		l.conn.expectReply()
		return
	}
	if !l.takeTurn() {
		return
	}
	if !l.endpoint.isShared() {
		l.spinner.Spin(func() bool { return l.in.try() && (len(p.ended) > 0 || l.failure() != nil) })
	}
	if !l.endTurn(0) {
		go l.reader()
	}
}

// takeTurn reports whether the caller may now read.
func (l *link) takeTurn() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	free := !l.reading
	l.reading = true
	return free
}

// endTurn gives up reading, unless calls besides the caller's own are waiting, or
// are likely to follow.
func (l *link) endTurn(own int32) (ended bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.endpoint.isShared() || l.endpoint.unanswered.Load() > own || l.written != nil {
		return false
	}
	l.reading = false
	l.readAt = time.Now()
	return true
}

// startReader gives the free turn to a goroutine.
func (l *link) startReader() {
	l.reading = true
	go l.reader()
}

func (l *link) readWhileNeeded() {
	for l.failure() == nil {
		if !l.polls || !l.endpoint.isShared() || !l.spinner.Spin(l.yieldAndTry) {
			l.in.wait()
		}
		if l.polls && l.endTurn(0) {
			return
		}
	}
}

// yieldAndTry polls without keeping the core from callers that have just been answered.
func (l *link) yieldAndTry() bool {
	runtime.Gosched()
	return l.in.try()
}

// A receiver reads a link's socket, delivers the replies and reports the errors.
type receiver interface {
	// try reads without waiting, and reports whether anything happened.
	try() bool
	wait()
}

type streamReceiver struct {
	link     *link
	raw      *poll.Stream
	inbox    stream.Inbox
	buf      []byte
	tooLarge error // about the record that is being skipped, until its call is told
}

func (l *link) useStream() {
	in := &streamReceiver{link: l, raw: poll.NewStream(l.stream), buf: stream.NextBuffer(nil, 0)}
	in.inbox.Init(positiveOr(l.endpoint.dialer.MaxRecord, DefaultMaxRecord))
	l.in = in
	l.polls = in.raw != nil
	if l.polls {
		l.out.Try = in.raw.TryWrite
	}
	l.out.Write = func(b []byte) error {
		_, err := l.stream.Write(b)
		return err
	}
}

func (in *streamReceiver) try() bool {
	buf := in.inbox.Buffer(in.buf)
	n, err := in.raw.TryRead(buf)
	in.consume(buf[:n], err)
	return n > 0 || err != nil
}

func (in *streamReceiver) wait() {
	buf := in.inbox.Buffer(in.buf)
	n, err := in.link.stream.Read(buf)
	in.consume(buf[:n], err)
}

func (in *streamReceiver) consume(data []byte, readErr error) {
	if len(data) == len(in.buf) {
		defer func() { in.buf = stream.NextBuffer(in.buf, len(in.buf)) }()
	}
	for len(data) > 0 {
		in.link.heard.Store(true)
		record, owned, rest, err := in.inbox.Next(data)
		data = rest
		switch {
		case err != nil:
			// Closing the link would have the other calls sent again, and perhaps run again.
			in.tooLarge = fmt.Errorf("%w: %v", ErrTooLarge, err)
			in.inbox.Skip()
		case record == nil:
			in.refuse(in.inbox.Buffered())
		default:
			in.refuse(record)
			in.link.endpoint.deliver(record)
		}
		if owned {
			bufpool.Put(record)
		}
	}
	if readErr != nil {
		in.link.report(readErr)
	}
}

// refuse ends the call whose reply is too large, once the reply's XID has arrived.
func (in *streamReceiver) refuse(begin []byte) {
	if in.tooLarge == nil || len(begin) < 4 {
		return
	}
	e := in.link.endpoint
	if e.fail(binary.BigEndian.Uint32(begin), in.tooLarge) {
		e.heard.Store(true)
	} else if !e.heard.Load() { // the server probably speaks another protocol
		in.link.fail(in.tooLarge)
	}
	in.tooLarge = nil
}

type datagramReceiver struct {
	link   *link
	reader datagram.Reader
}

func (l *link) useDatagrams() error {
	growReceiveBuffer(l.socket)
	socket, err := datagram.New(datagram.PacketConn(l.socket), !l.endpoint.dialer.DisableGSO)
	if err != nil {
		return err
	}
	l.in = &datagramReceiver{l, socket.NewReader()}
	l.polls = socket.Batched()
	var m datagram.Message
	if l.endpoint.dialer.AnySource && l.addresses != nil {
		m.Peer = l.addresses[0]
	}
	w := socket.NewWriter()
	l.out.Try = func(queue []byte, _ bool) (int, error) {
		records := wire.Splitter{Max: datagram.MaxSize}
		for rest := queue; len(rest) > 0; {
			m.Data, rest, _ = records.Next(rest)
			w.Add(m)
		}
		if err := w.Flush(); err != nil {
			l.report(err) // and not to the outbox, since the next datagram may pass
		}
		return len(queue), nil
	}
	return nil
}

func (in *datagramReceiver) try() bool {
	ok := in.reader.Try()
	if ok {
		in.consume()
	}
	return ok
}

func (in *datagramReceiver) wait() {
	in.reader.Wait()
	in.consume()
}

func (in *datagramReceiver) consume() {
	batch, err := in.reader.Batch()
	for i := range batch {
		in.link.heard.Store(true)
		in.link.endpoint.deliver(batch[i].Data)
	}
	if err != nil {
		in.link.report(err)
	}
}
