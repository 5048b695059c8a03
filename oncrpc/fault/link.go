package fault

import (
	"context"
	"net"
	"time"

	"github.com/hapax-rpc/hapax/internal/wire"
	"github.com/hapax-rpc/hapax/oncrpc"
)

const dialTimeout = 10 * time.Second

// A link is one of a flow's sockets towards the server.
type link struct {
	net.Conn
	stream bool
}

// dial opens a link and relays what arrives on it, or returns nil. ended is
// called once the link is closed.
func (f *flow) dial(ended func(error)) *link {
	p, stream, network := f.proxy, f.peer.Transport == oncrpc.TCP, "udp"
	if stream {
		network = "tcp"
	}
	conn, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(f.ctx, network, p.server.String())
	if err != nil {
		if f.ctx.Err() == nil {
			p.log.Warn("cannot reach the server", "error", err)
		}
		return nil
	}
	if !stream {
		makeRoom(conn)
	}
	f.replies.Add(1)
	p.running.Go(func() {
		defer f.replies.Done()
		defer context.AfterFunc(f.ctx, func() { f.hangUp(conn) })()
		var err error
		if stream {
			defer context.AfterFunc(f.sending, func() { f.closeWrite(conn) })()
			err = p.readRecords(f.ctx, conn, f.fromServer)
		} else {
			p.readDatagrams(conn, f.fromServer)
		}
		ended(err)
		f.hangUp(conn)
	})
	return &link{conn, stream}
}

// dialSpare opens a link for one call. It stays open as long as it can, so that
// every reply arrives and the system does not hand out its port again.
func (f *flow) dialSpare() *link {
	p := f.proxy
	p.mu.Lock()
	entry := p.spares.PushBack(nil)
	p.mu.Unlock()
	forget := func(error) {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.spares.Remove(entry)
	}
	spare := f.dial(forget)
	if spare == nil {
		forget(nil)
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	entry.Value = spare
	if oldest, ok := p.spares.Front().Value.(*link); ok && p.spares.Len() > p.config.MaxClients {
		p.spares.Remove(p.spares.Front())
		oldest.Close()
	}
	return spare
}

// send ignores errors: the link's reader meets them too.
func (l *link) send(msg []byte) {
	if l.stream {
		l.Write(wire.AppendRecord(nil, msg))
	} else if _, err := l.Write(msg); err != nil {
		l.Write(msg) // The error may have been an earlier datagram's.
	}
}
