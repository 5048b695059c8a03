package datagram

import (
	"io"
	"net"
)

// portable works with any PacketConn. It cannot learn which address of a
// wildcard socket was called, so the kernel chooses where replies come from.
type portable struct{ conn net.PacketConn }

func (p portable) Batched() bool     { return false }
func (p portable) NewWriter() Writer { return &portableWriter{conn: p.conn} }

func (p portable) NewReader() Reader {
	r := &portableReader{conn: p.conn, buf: make([]byte, bufferSize)}
	r.batch[0].Local = AddrPort(p.conn.LocalAddr())
	return r
}

type portableReader struct {
	conn  net.PacketConn
	buf   []byte
	batch [1]Message
	err   error
}

func (r *portableReader) Try() bool { return false }

func (r *portableReader) Wait() {
	n, from, err := r.conn.ReadFrom(r.buf)
	r.err = err
	if err == nil {
		r.batch[0].Data = r.buf[:n]
		r.batch[0].Peer = AddrPort(from)
	}
}

func (r *portableReader) Batch() ([]Message, error) {
	if r.err != nil {
		return nil, r.err
	}
	return r.batch[:], nil
}

type portableWriter struct {
	conn net.PacketConn
	err  error
}

func (w *portableWriter) Add(m Message) {
	var err error
	if connected, ok := w.conn.(io.Writer); ok && !m.Peer.IsValid() {
		_, err = connected.Write(m.Data)
	} else {
		_, err = w.conn.WriteTo(m.Data, net.UDPAddrFromAddrPort(m.Peer))
	}
	if err != nil {
		w.err = err
	}
}

func (w *portableWriter) Flush() (err error) {
	err = w.err
	w.err = nil
	return err
}

// PacketConn returns conn as a PacketConn. Each of its reads and writes must be one datagram.
func PacketConn(conn net.Conn) net.PacketConn {
	if packets, ok := conn.(net.PacketConn); ok {
		return packets
	}
	return connected{conn}
}

type connected struct{ net.Conn }

func (c connected) WriteTo(b []byte, _ net.Addr) (int, error) { return c.Write(b) }

func (c connected) ReadFrom(b []byte) (int, net.Addr, error) {
	n, err := c.Read(b)
	return n, c.RemoteAddr(), err
}
