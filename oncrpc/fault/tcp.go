package fault

import (
	"context"
	"errors"
	"io"
	"net"
	"time"

	"github.com/hapax-rpc/hapax/internal/wire"
	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/oncrpc/internal/datagram"
)

// acceptPause lets a shortage of file descriptors pass.
const acceptPause = 50 * time.Millisecond

func (p *Proxy) serveTCP() {
	for {
		conn, err := p.listener.Accept()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			p.log.Warn("cannot accept a connection", "error", err)
			await(p.ctx, time.After(acceptPause))
		case p.connections.Load() >= int64(p.config.MaxClients):
			p.log.Warn("too many connections: resetting a new one", "limit", p.config.MaxClients)
			reset(conn)
		default:
			p.connections.Add(1)
			p.running.Go(func() {
				defer p.connections.Add(-1)
				p.relay(conn)
			})
		}
	}
}

// relay carries a connection until both its directions have ended.
func (p *Proxy) relay(conn net.Conn) {
	f := p.newFlow(oncrpc.Peer{Transport: oncrpc.TCP, Addr: datagram.AddrPort(conn.RemoteAddr()), Local: datagram.AddrPort(conn.LocalAddr())})
	f.answer = func(msg []byte) { conn.Write(wire.AppendRecord(nil, msg)) }
	context.AfterFunc(f.ctx, func() { f.hangUp(conn) })
	defer f.hangUp(conn)
	defer f.end(nil)
	f.main = f.dial(func(err error) {
		if err != nil {
			f.end(errReset)
		}
		conn.SetReadDeadline(time.Now()) // The server takes no more calls.
		f.stopSending()
	})
	if f.main == nil {
		f.end(errReset)
		return
	}
	if err := p.readRecords(f.ctx, conn, f.fromClient); errors.Is(err, wire.ErrRecordTooLarge) {
		f.end(errReset)
	}
	// A call on its way outlives its client, as it would in a network.
	f.heldCalls.Wait()
	f.stopSending()
	f.replies.Wait()
	if p.config.Observer != nil {
		p.config.Observer.Closed(f.peer)
	}
}

// readRecords passes on a stream's records until it ends, which is no error.
func (p *Proxy) readRecords(ctx context.Context, conn net.Conn, handle func([]byte)) error {
	records, buffer := wire.Splitter{Max: p.config.MaxRecord}, make([]byte, 16<<10)
	for {
		n, readErr := conn.Read(buffer)
		for data := buffer[:n]; len(data) > 0 && ctx.Err() == nil; {
			record, rest, err := records.Next(data)
			if err != nil {
				p.log.Warn("resetting a connection that is not plain RPC, or whose record is too large", "from", conn.RemoteAddr(), "error", err)
				return err
			}
			if data = rest; record != nil {
				handle(record)
			}
		}
		if readErr == io.EOF {
			return nil
		} else if readErr != nil {
			return readErr
		}
	}
}

// hangUp closes one of the flow's sockets, in the way that the flow ended.
func (f *flow) hangUp(conn net.Conn) {
	if context.Cause(f.ctx) == errReset {
		reset(conn)
	}
	conn.Close()
}

func (f *flow) closeWrite(conn net.Conn) {
	if f.ctx.Err() == nil {
		conn.(*net.TCPConn).CloseWrite()
	}
}

func reset(conn net.Conn) {
	if tcp, ok := conn.(*net.TCPConn); ok {
		tcp.SetLinger(0)
	}
	conn.Close()
}
