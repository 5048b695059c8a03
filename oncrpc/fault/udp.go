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

// makeRoom keeps a burst from causing losses that no rule asked for. The system
// may grant less.
func makeRoom(socket any) { socket.(*net.UDPConn).SetReadBuffer(4 << 20) }

func (p *Proxy) serveUDP(socket datagram.Socket) {
	clients := udpClients{proxy: p, byAddress: map[netip.AddrPort]*list.Element{}, writer: socket.NewWriter()}
	for reader := socket.NewReader(); p.ctx.Err() == nil; {
		reader.Wait()
		batch, _ := reader.Batch() // Until Close, an error is about one datagram.
		for _, m := range batch {
			if f := clients.flowOf(m.Peer, m.Local); f != nil {
				f.fromClient(m.Data)
			}
		}
	}
}

// udpClients keeps a client's flow for as long as there is room: a new socket
// would be a fault that nobody asked for.
type udpClients struct {
	proxy     *Proxy
	byAddress map[netip.AddrPort]*list.Element
	recent    list.List // of *flow, the one silent longest first

	writing sync.Mutex
	writer  datagram.Writer
}

func (c *udpClients) flowOf(client, local netip.AddrPort) *flow {
	if entry := c.byAddress[client]; entry != nil {
		c.recent.MoveToBack(entry)
		return entry.Value.(*flow)
	}
	p := c.proxy
	if c.recent.Len() >= p.config.MaxClients {
		oldest := c.recent.Remove(c.recent.Front()).(*flow)
		delete(c.byAddress, oldest.peer.Addr)
		oldest.end(nil)
		p.log.Warn("too many UDP clients: the one silent longest will get a new port", "client", oldest.peer.Addr, "limit", p.config.MaxClients)
	}
	f := p.newFlow(oncrpc.Peer{Transport: oncrpc.UDP, Addr: client, Local: local})
	f.answer = func(msg []byte) {
		c.writing.Lock()
		defer c.writing.Unlock()
		c.writer.Add(datagram.Message{Data: msg, Peer: client, Local: local})
		c.writer.Flush()
	}
	if f.main = f.dial(func(error) {}); f.main == nil {
		f.end(nil)
		return nil
	}
	c.byAddress[client] = c.recent.PushBack(f)
	return f
}

// readDatagrams passes on what arrives until conn is closed.
func (p *Proxy) readDatagrams(conn net.Conn, handle func([]byte)) {
	buffer := make([]byte, 64<<10)
	for {
		switch n, err := conn.Read(buffer); {
		case err == nil:
			handle(buffer[:n])
		case errors.Is(err, net.ErrClosed):
			return
		default:
			p.log.Warn("cannot reach the server", "error", err)
		}
	}
}
