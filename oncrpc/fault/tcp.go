package fault

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"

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
		default:
			p.admit(conn)
		}
	}
}

// A connection is a flow on TCP.
type connection struct {
	*flow
	clientRead chan struct{} // closed when the client has no more to say
	closed     chan struct{} // closed when its port towards the server is free
}

// admit runs in the order of arrival, so that a connection knows which earlier
// one from the same port it replaces.
func (p *Proxy) admit(conn net.Conn) {
	peer := oncrpc.Peer{Transport: oncrpc.TCP, Addr: datagram.AddrPort(conn.RemoteAddr()), Local: datagram.AddrPort(conn.LocalAddr())}
	client := originOf(peer)
	p.mu.Lock()
	previous := p.connections[client]
	if previous == nil && len(p.connections) >= p.config.MaxClients {
		p.mu.Unlock()
		p.log.Warn("too many connections: resetting a new one", "limit", p.config.MaxClients)
		reset(conn)
		return
	}
	c := &connection{flow: p.newFlow(peer), clientRead: make(chan struct{}), closed: make(chan struct{})}
	p.connections[client] = c
	p.mu.Unlock()

	c.client = &link{Conn: conn, stream: true}
	c.answer = c.client.send
	p.running.Go(func() {
		if previous != nil {
			previous.giveWay()
		}
		c.relay()
		close(c.closed)
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.connections[client] == c {
			delete(p.connections, client)
		}
	})
}

// giveWay ends a connection whose client has made a new one from the same port.
// The calls that the client sent on it go first.
func (c *connection) giveWay() {
	select {
	case <-c.clientRead:
	case <-c.closed:
	case <-time.After(handoverTime):
	}
	c.end(errReset)
	<-c.closed
}

// relay carries a connection until both its directions have ended. Each end sees
// the other's close, half-close or reset for what it is.
func (c *connection) relay() {
	context.AfterFunc(c.ctx, func() { c.hangUp(c.client) })
	defer c.hangUp(c.client)
	defer c.end(nil)
	c.main = c.dial(c.dialOwnPort)
	if c.main == nil {
		c.end(errReset)
		return
	}
	defer c.closeMain()
	context.AfterFunc(c.ctx, func() { c.hangUp(c.main) })

	// A failed write may be the only sign of a reset. What that end sent before
	// the reset is still passed on.
	clientDone, finishClient := context.WithCancel(context.Background())
	serverDone, finishServer := context.WithCancel(context.Background())
	c.client.failed = c.resetAfter(clientDone)
	c.main.failed = c.resetAfter(serverDone)

	var directions sync.WaitGroup
	directions.Go(func() {
		defer finishServer()
		c.relayReplies()
	})
	c.relayCalls()
	finishClient()
	directions.Wait()
	if observer := c.proxy.config.Observer; observer != nil {
		observer.Closed(c.peer)
	}
}

func (c *connection) resetAfter(done context.Context) func() {
	return sync.OnceFunc(func() {
		context.AfterFunc(done, func() { c.end(errReset) })
	})
}

func (c *connection) relayCalls() {
	err := c.readRecords(c.client, c.main, c.fromClient)
	close(c.clientRead)
	// A call that a fault has sent astray outlives its client, as it would in a network.
	if err != nil && !c.strayed.Load() {
		c.end(errReset)
	}
	<-c.heldCalls.finished()
	c.stopSpares()
	c.closeWrite(c.main)
}

func (c *connection) relayReplies() {
	if err := c.readServer(c.main); err != nil {
		c.end(errReset)
	}
	c.stopSpares()
	<-c.replies.finished()
	c.closeWrite(c.client)
}

// hangUp closes one of the flow's sockets, in the way that the flow ended.
func (f *flow) hangUp(l *link) {
	if context.Cause(f.ctx) == errReset {
		reset(l.Conn)
	}
	l.Close()
}

func (f *flow) closeWrite(l *link) {
	if f.ctx.Err() == nil {
		l.Conn.(*net.TCPConn).CloseWrite()
	}
}

func reset(conn net.Conn) {
	if tcp, ok := conn.(*net.TCPConn); ok {
		tcp.SetLinger(0)
	}
	conn.Close()
}
