package fault

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"sync"
	"time"

	"github.com/hapax-rpc/hapax/internal/reserved"
	"github.com/hapax-rpc/hapax/internal/sockerr"
	"github.com/hapax-rpc/hapax/oncrpc"
)

// A server's cache knows a client by its port. So the proxy chooses its ports
// towards the server itself: a client that comes back gets the port that it had,
// and another client gets that port as late as possible.

const (
	firstUnreserved = 1024
	firstDynamic    = 49152 // RFC 6335 §6

	// maxReservedSockets bounds the reserved ports that idle UDP clients hold, and
	// those that NewPort holds. The host has few, and other programs need them too.
	maxReservedSockets = 128

	dialTimeout = 10 * time.Second

	// handoverTime is how long a connection may take to give up its port to the
	// same client's next one.
	handoverTime = 2 * time.Second
)

// An origin is what tells one client from another. On TCP it includes the address
// that was called, since one port can be connected to two of them at once.
type origin struct{ client, called netip.AddrPort }

func originOf(peer oncrpc.Peer) origin {
	if peer.Transport == oncrpc.UDP {
		return origin{client: peer.Addr}
	}
	return origin{peer.Addr, peer.Local}
}

// A portPool hands out ports in a circle, and passes over a port once if it was
// used during the last round.
type portPool struct {
	mu     sync.Mutex
	ports  []uint16
	cursor int
	used   map[uint16]bool
	portOf map[origin]uint16
	owner  map[uint16]origin
}

type poolKind struct {
	transport oncrpc.Transport
	reserved  bool
}

func newPools() map[poolKind]*portPool {
	var dynamic []uint16
	for port := firstDynamic; port < 1<<16; port++ {
		dynamic = append(dynamic, uint16(port))
	}
	low := reserved.Ports()
	return map[poolKind]*portPool{
		{oncrpc.TCP, false}: newPool(dynamic), {oncrpc.TCP, true}: newPool(low),
		{oncrpc.UDP, false}: newPool(dynamic), {oncrpc.UDP, true}: newPool(low),
	}
}

func newPool(ports []uint16) *portPool {
	return &portPool{
		ports: ports, cursor: rand.IntN(1 << 16),
		used: map[uint16]bool{}, portOf: map[origin]uint16{}, owner: map[uint16]origin{},
	}
}

func (p *portPool) next() uint16 {
	p.mu.Lock()
	defer p.mu.Unlock()
	for {
		p.cursor = (p.cursor + 1) % len(p.ports)
		port := p.ports[p.cursor]
		if !p.used[port] {
			return port
		}
		delete(p.used, port)
	}
}

func (p *portPool) touch(port uint16) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.used[port] = true
}

// recall returns the port that a client had, or 0.
func (p *portPool) recall(client origin) uint16 {
	p.mu.Lock()
	defer p.mu.Unlock()
	port := p.portOf[client]
	p.used[port] = true
	return port
}

// assign gives a port to a client, or with the zero origin to nobody.
func (p *portPool) assign(port uint16, client origin) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.portOf, p.owner[port])
	delete(p.owner, port)
	if client.client.IsValid() {
		delete(p.owner, p.portOf[client])
		p.portOf[client] = port
		p.owner[port] = client
	}
}

// isReserved reports whether a client calls the server from a reserved port.
func (p *Proxy) isReserved(client netip.AddrPort) bool {
	return p.config.ReservedPort && client.Port() < firstUnreserved
}

// checkPrivilege fails if this process may not bind reserved ports.
func checkPrivilege() error {
	ports := reserved.Ports()
	if len(ports) == 0 {
		return errors.New("every reserved port is on the host's blacklist")
	}
	socket, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1), Port: int(ports[0])})
	if errors.Is(err, os.ErrPermission) {
		return fmt.Errorf("a reserved port needs root or CAP_NET_BIND_SERVICE: %w", os.ErrPermission)
	}
	if err == nil {
		socket.Close()
	}
	return nil
}

// dialOwnPort connects to the server from the port that the flow's client had,
// or from a fresh one if it is new.
func (f *flow) dialOwnPort() (net.Conn, error) {
	client := originOf(f.peer)
	port := f.pool.recall(client)
	if port == 0 {
		return f.dialFreshPort(client)
	}
	conn, err := f.dialFrom(port)
	// A stream's last packets may still be on their way. On UDP nothing lingers.
	for start := time.Now(); f.isStream() && sockerr.IsPortTaken(err) && time.Since(start) < handoverTime; {
		if !await(f.ctx, time.After(10*time.Millisecond)) {
			return nil, context.Cause(f.ctx)
		}
		conn, err = f.dialFrom(port)
	}
	if !sockerr.IsPortTaken(err) {
		return conn, err
	}
	f.proxy.log.Warn("a client's port towards the server is taken: the server will see a new client", "client", f.peer.Addr, "port", port)
	return f.dialFreshPort(client)
}

func (f *flow) dialFreshPort(owner origin) (net.Conn, error) {
	err := errors.New("there are none")
	for range f.pool.ports {
		port := f.pool.next()
		if port == f.proxy.server.Port() {
			continue // If the server is down, the socket would connect to itself.
		}
		var conn net.Conn
		conn, err = f.dialFrom(port)
		if err == nil {
			f.pool.assign(port, owner)
		}
		if !sockerr.IsPortTaken(err) {
			return conn, err
		}
	}
	return nil, fmt.Errorf("no port is free: %w", err)
}

func (f *flow) dialFrom(port uint16) (net.Conn, error) {
	server := f.proxy.server
	// Only a loopback client's address is ours to call from.
	var host netip.Addr
	if client := f.peer.Addr.Addr(); client.IsLoopback() && server.Addr().IsLoopback() && client.Is4() == server.Addr().Is4() {
		host = client
	}
	local := netip.AddrPortFrom(host, port)
	if f.isStream() {
		dialer := net.Dialer{Timeout: dialTimeout, LocalAddr: net.TCPAddrFromAddrPort(local), Control: reuseAddress}
		return dialer.DialContext(f.ctx, "tcp", server.String())
	}
	dialer := net.Dialer{LocalAddr: net.UDPAddrFromAddrPort(local)}
	return dialer.DialContext(f.ctx, "udp", server.String())
}
