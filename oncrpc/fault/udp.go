package fault

import (
	"container/list"
	"errors"
	"net"
	"net/netip"
	"sync"

	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/oncrpc/internal/datagram"
)

// growReadBuffer keeps a burst from causing losses that no rule asked for. The system
// may grant less.
func growReadBuffer(socket any) { socket.(*net.UDPConn).SetReadBuffer(4 << 20) }

func (p *Proxy) serveUDP(socket datagram.Socket) {
	clients := udpClients{proxy: p, byAddress: map[netip.AddrPort]*list.Element{}, writer: socket.NewWriter()}
	for reader := socket.NewReader(); p.ctx.Err() == nil; {
		reader.Wait()
		batch, _ := reader.Batch() // Until Close, an error is about one datagram.
		for _, m := range batch {
			if c := clients.find(m.Peer, m.Local); c != nil && c.fromClient(nil, m.Data, false) {
				c.main.send(m.Data)
			}
		}
	}
}

// A udpClient is a flow on UDP.
type udpClient struct {
	*flow
	called netip.AddrPort // the address that it called last, which replies come from
}

// udpClients keeps a client's socket for as long as the limit allows, since a reply
// may come at any time.
type udpClients struct {
	proxy              *Proxy
	byAddress          map[netip.AddrPort]*list.Element
	ordinary, reserved list.List // of *udpClient, the one silent longest first

	writing sync.Mutex // also for changes of udpClient.called
	writer  datagram.Writer
}

func (u *udpClients) find(address, called netip.AddrPort) *udpClient {
	p := u.proxy
	recent, limit := &u.ordinary, p.config.MaxClients
	if p.isReserved(address) {
		recent = &u.reserved
		limit = min(limit, maxReservedSockets)
	}
	if entry := u.byAddress[address]; entry != nil {
		recent.MoveToBack(entry)
		c := entry.Value.(*udpClient)
		if c.called != called {
			u.writing.Lock()
			c.called = called
			u.writing.Unlock()
		}
		return c
	}
	if recent.Len() >= limit {
		oldest := recent.Remove(recent.Front()).(*udpClient)
		delete(u.byAddress, oldest.peer.Addr)
		oldest.closeMain()
		oldest.end(nil)
		p.log.Warn("too many UDP clients: closing the socket of the one silent longest", "client", oldest.peer.Addr, "limit", limit)
	}
	c := u.open(address, called)
	if c != nil {
		u.byAddress[address] = recent.PushBack(c)
	}
	return c
}

func (u *udpClients) open(address, called netip.AddrPort) *udpClient {
	c := &udpClient{u.proxy.newFlow(oncrpc.Peer{Transport: oncrpc.UDP, Addr: address, Local: called}), called}
	c.answer = func(msg []byte) {
		u.writing.Lock()
		defer u.writing.Unlock()
		u.writer.Add(datagram.Message{Data: msg, Peer: address, Local: c.called})
		u.writer.Flush()
	}
	c.main = c.dial(c.dialOwnPort)
	if c.main == nil {
		c.end(nil)
		return nil
	}
	u.proxy.running.Go(func() {
		c.readServer(c.main)
		c.main.Close()
	})
	return c
}

// readDatagrams passes on what the server sends, until l is closed.
func (f *flow) readDatagrams(l *link) {
	buffer := make([]byte, 64<<10)
	for {
		switch n, err := l.Read(buffer); {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			f.proxy.log.Warn("cannot reach the server", "error", err)
		case f.fromServer(l, buffer[:n], false):
			f.answer(buffer[:n])
		}
	}
}
