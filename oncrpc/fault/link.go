package fault

import (
	"container/list"
	"context"
	"net"
	"sync"

	"github.com/hapax-rpc/hapax/internal/wire"
	"github.com/hapax-rpc/hapax/oncrpc/internal/datagram"
)

// A link is one of a flow's own sockets: towards the server, or on TCP the client's.
type link struct {
	net.Conn
	stream bool

	// writing is held for a whole record, even one that is written in pieces.
	writing sync.Mutex

	// failed, if not nil, is called when a write to a stream fails.
	failed func()
}

// send writes a whole message.
func (l *link) send(msg []byte) {
	if l.stream {
		l.writing.Lock()
		defer l.writing.Unlock()
		l.write(wire.AppendRecord(nil, msg))
	} else if _, err := l.Write(msg); err != nil {
		l.Write(msg) // The error may have been an earlier datagram's.
	}
}

func (l *link) write(data []byte) {
	if _, err := l.Write(data); err != nil && l.failed != nil {
		l.failed()
	}
}

// dial opens a link to the server, or returns nil. The flow's end closes it.
func (f *flow) dial(connect func() (net.Conn, error)) *link {
	conn, err := connect()
	if err != nil {
		if f.ctx.Err() == nil {
			f.proxy.log.Warn("cannot reach the server", "error", err)
		}
		return nil
	}
	if !f.isStream() {
		growReadBuffer(conn)
	}
	return &link{Conn: conn, stream: f.isStream()}
}

// readServer passes on what the server sends on l, until there is no more.
func (f *flow) readServer(l *link) error {
	defer context.AfterFunc(f.ctx, func() { f.hangUp(l) })()
	if l.stream {
		return f.readRecords(l, f.client, f.fromServer)
	}
	f.readDatagrams(l)
	return nil
}

// closeMain frees the flow's port, and keeps it for the client as long as it can.
func (f *flow) closeMain() {
	f.pool.touch(datagram.AddrPort(f.main.LocalAddr()).Port())
	f.hangUp(f.main)
}

// dialSpare opens a link for one call, or returns nil. The link stays open as long
// as it can, so that every reply arrives.
func (f *flow) dialSpare() *link {
	spare := f.dial(func() (net.Conn, error) { return f.dialFreshPort(origin{}) })
	if spare == nil {
		return nil
	}
	p := f.proxy
	spares, limit := &p.spares, p.config.MaxClients
	if p.isReserved(f.peer.Addr) {
		spares = &p.reservedSpares
		limit = min(limit, maxReservedSockets)
	}
	entry := p.addSpare(spare, spares, limit)
	f.replies.add()
	p.running.Go(func() {
		defer f.replies.done()
		f.readServer(spare)
		f.hangUp(spare)
		p.mu.Lock()
		defer p.mu.Unlock()
		spares.Remove(entry)
	})
	return spare
}

func (p *Proxy) addSpare(spare *link, spares *list.List, limit int) *list.Element {
	p.mu.Lock()
	defer p.mu.Unlock()
	if spares.Len() >= limit {
		spares.Remove(spares.Front()).(*link).Close()
	}
	return spares.PushBack(spare)
}
