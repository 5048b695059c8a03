package oncrpc

import (
	"encoding/binary"
	"fmt"
	"net"
	"slices"

	"github.com/hapax-rpc/hapax/internal/wire"
	"github.com/hapax-rpc/hapax/oncrpc/internal/datagram"
	"github.com/hapax-rpc/hapax/oncrpc/internal/poll"
)

// An inbox reads a link's socket, delivers the replies and reports the errors.
type inbox interface {
	canTry() bool
	// try reads without waiting, and reports whether anything happened.
	try() bool
	wait()
}

type streamInbox struct {
	link    *link
	stream  net.Conn
	raw     *poll.Stream
	records wire.Splitter
	buf     []byte
}

func (l *link) useStream(stream net.Conn) {
	in := &streamInbox{link: l, stream: stream, raw: poll.NewStream(stream), buf: make([]byte, minRead)}
	in.records.Max = l.client.dialer.MaxRecord
	if l.in = in; in.canTry() {
		l.out.try = in.raw.TryWrite
	}
	l.out.write = func(b []byte) error {
		_, err := stream.Write(b)
		return err
	}
}

func (in *streamInbox) canTry() bool { return in.raw != nil }
func (in *streamInbox) try() bool    { return in.consume(in.raw.TryRead(in.buf)) }
func (in *streamInbox) wait()        { in.consume(in.stream.Read(in.buf)) }

func (in *streamInbox) consume(n int, err error) bool {
	for data := in.buf[:n]; len(data) > 0; {
		in.link.heard.Store(true)
		record, rest, err := in.records.Next(data)
		if err != nil {
			in.refuse(slices.Concat(in.records.Buffered(), rest), err)
			break
		}
		if data = rest; record != nil {
			in.link.client.deliver(record)
		}
	}
	if err != nil {
		in.link.report(err)
	}
	if n == len(in.buf) && n < maxRead {
		in.buf = make([]byte, 2*n)
	}
	return n > 0 || err != nil
}

// refuse ends the call whose reply is too large, and the link. The other calls go on
// over the next, unless the reply's XID has not arrived to say whose it is.
func (in *streamInbox) refuse(begin []byte, why error) {
	err := fmt.Errorf("%w: %v", ErrTooLarge, why)
	if len(begin) >= 4 {
		if p := in.link.client.claim(binary.BigEndian.Uint32(begin)); p != nil {
			p.unreadable = err
			p.answered <- struct{}{}
		}
		err = why
	}
	in.link.fail(err)
}

type datagramInbox struct {
	link    *link
	reader  datagram.Reader
	batched bool
}

func (l *link) useDatagrams(conn net.PacketConn) error {
	growReceiveBuffer(conn)
	socket, err := datagram.New(conn, !l.client.dialer.DisableGSO)
	if err != nil {
		return err
	}
	l.in = &datagramInbox{l, socket.NewReader(), socket.Batched()}
	w := socket.NewWriter()
	l.out.try = func(queue []byte) (int, error) {
		records := wire.Splitter{Max: datagram.MaxSize}
		for rest := queue; len(rest) > 0; {
			var m datagram.Message
			m.Data, rest, _ = records.Next(rest)
			w.Add(m)
		}
		return len(queue), w.Flush()
	}
	return nil
}

func (in *datagramInbox) canTry() bool { return in.batched }

func (in *datagramInbox) try() bool {
	ok := in.reader.Try()
	if ok {
		in.consume()
	}
	return ok
}

func (in *datagramInbox) wait() {
	in.reader.Wait()
	in.consume()
}

func (in *datagramInbox) consume() {
	batch, err := in.reader.Batch()
	for i := range batch {
		in.link.heard.Store(true)
		in.link.client.deliver(batch[i].Data)
	}
	if err != nil {
		in.link.report(err)
	}
}
