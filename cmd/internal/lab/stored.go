package lab

// The table's last column: version 1 under "hapax serve --data DIR --drc-store".

import (
	"net"
	"net/netip"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/hapax-rpc/hapax/drc"
	"github.com/hapax-rpc/hapax/kvprog/kvserver"
)

// cached gives a store the cache that the run's scheme calls for.
func (r *run) cached(store kvserver.Config, cache drc.Config) kvserver.Config {
	if r.scheme != Stored {
		store.Cache = r.cache(cache)
		return store
	}
	dir, err := os.MkdirTemp("", "hapax-lab-")
	r.check(err)
	r.atEnd(func() { os.RemoveAll(dir) })
	store.Dir = dir
	store.StoredCache = &cache
	return store
}

// retryAtMovedAddress is a failover as a stock client meets it: the client knows one
// address, which moves to another node.
func retryAtMovedAddress(r *run, nodes []*node, leader *node) {
	// A node that cannot settle a datagram's write stays silent, where it would refuse another's.
	const silence = 30 * time.Second
	spoil := time.AfterFunc(silence, func() { r.net.locked(func() { r.net.spoiled = true }) })
	defer spoil.Stop()

	survivor := nodes[(slices.Index(nodes, leader)+1)%len(nodes)]
	service := r.movingAddress(leader.address)
	r.net.locked(func() { r.net.diagram.servers = nil }) // the client sees one server
	c := r.client(clientLane, r.proxy("", service.socket.LocalAddr().String()))
	r.readBack(c, r.retryAfter(c, appendX, func() {
		leader.kill()
		r.leader(nodes)
		service.moveTo(survivor.address)
		r.net.banner("kill -9 of the leader, %s; its address moves to %s", leader.name, survivor.name)
	}))
}

// A movingAddress passes one client's datagrams to a server that can be changed. Every
// server sees them come from the same port.
type movingAddress struct {
	socket *net.UDPConn
	server atomic.Pointer[netip.AddrPort]
}

func (r *run) movingAddress(first string) *movingAddress {
	socket, err := net.ListenUDP("udp4", net.UDPAddrFromAddrPort(netip.MustParseAddrPort(anyPort)))
	r.check(err)
	r.atEnd(func() { socket.Close() })
	m := &movingAddress{socket: socket}
	m.moveTo(first)
	go m.forward()
	return m
}

func (m *movingAddress) moveTo(server string) { m.server.Store(new(netip.MustParseAddrPort(server))) }

func (m *movingAddress) forward() {
	var client netip.AddrPort
	message := make([]byte, 64<<10)
	for {
		n, from, err := m.socket.ReadFromUDPAddrPort(message)
		if err != nil {
			return
		}
		to := *m.server.Load()
		if from == to {
			to = client
		} else {
			client = from
		}
		m.socket.WriteToUDPAddrPort(message[:n], to)
	}
}
