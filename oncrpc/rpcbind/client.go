package rpcbind

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync"

	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/oncrpc/rpcbind/internal/prot"
)

// ErrNotRegistered means that the portmapper has no entry for a program.
var ErrNotRegistered = errors.New("not registered with the portmapper")

// A Client calls one portmapper. It is safe for concurrent use.
type Client struct {
	// Version, if it is 2, 3 or 4, is the only version of the protocol used.
	// Otherwise each call uses the newest that works.
	Version uint32

	dialer           *oncrpc.Dialer
	network, address string
	netid            string
	host             netip.Addr // loopback for a unix socket

	mu      sync.Mutex
	current *connection
	closed  bool
}

// A connection is replaced once it has left a call unanswered: a small device may
// have lost its place in the stream, and may take no other until this one closes.
type connection struct {
	rpc   *oncrpc.Client
	calls int // in flight
}

func (c *Client) acquire() *connection {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.current.calls++
	return c.current
}

func (c *Client) release(conn *connection, replace bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	conn.calls--
	if replace && conn == c.current && !c.closed {
		c.current = &connection{rpc: c.dialer.NewClient(c.network, c.address)}
	}
	if conn != c.current && conn.calls == 0 {
		conn.rpc.Close()
	}
}

// Close closes the connection.
func (c *Client) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
	return c.current.rpc.Close()
}

// Lookup returns where a program listens on the transport that c itself uses,
// TCP or UDP. If only other versions are registered it returns the address of
// one of those, and if none is, an error that wraps [ErrNotRegistered].
//
// If versions 4 and 3 of the protocol fail, for whatever reason, Lookup tries version 2
// before ctx ends. If the portmapper names an IP address other than its own, Lookup tests
// that address. If it cannot be reached, Lookup returns the portmapper's address with the
// program's port.
func (c *Client) Lookup(ctx context.Context, program, version uint32) (netip.AddrPort, error) {
	wanted := Entry{Program: program, Version: version, NetID: c.netid}
	addr, err := request[netip.AddrPort]{
		newer: func(ctx context.Context, b binder) (netip.AddrPort, error) {
			address, err := b.GetAddr(ctx, wanted.binding())
			if err != nil {
				return netip.AddrPort{}, err
			}
			return c.parseAnswer(program, string(address))
		},
		older: func(ctx context.Context, old *prot.V2Client) (netip.AddrPort, error) {
			protocol := protocolOfNetID[transports[c.netid].network]
			port, err := old.PmapGetPort(ctx, prot.Mapping{ProgramNumber: program, VersionNumber: version, Protocol: protocol})
			if err != nil {
				return netip.AddrPort{}, err
			}
			if port > 0xffff {
				return netip.AddrPort{}, fmt.Errorf("rpcbind: the portmapper gave port %d", port)
			}
			return c.parseAnswer(program, UniversalAddress(netip.AddrPortFrom(c.host, uint16(port))))
		},
	}.inAny(ctx, c)
	if err != nil {
		return netip.AddrPort{}, err
	}
	return c.reachableOrHost(ctx, addr, oncrpc.Proc{Program: program, Version: version}), nil
}

func (c *Client) parseAnswer(program uint32, address string) (netip.AddrPort, error) {
	addr, ok := parseUniversal(address)
	switch {
	case address == "" || ok && addr.Port() == 0:
		return netip.AddrPort{}, fmt.Errorf("program %d on %s is %w", program, c.netid, ErrNotRegistered)
	case !ok:
		return netip.AddrPort{}, fmt.Errorf("rpcbind: the portmapper gave %q, which is no IP address and port", address)
	}
	addr, ok = translate(addr, c.host)
	if !ok {
		return netip.AddrPort{}, fmt.Errorf("rpcbind: the portmapper gave %q, which is of another address family", address)
	}
	return addr, nil
}

// Dump returns every entry. Like Lookup it falls back to version 2, which lists
// only the entries on IPv4, by port alone.
func (c *Client) Dump(ctx context.Context) ([]Entry, error) { return dump.inAny(ctx, c) }

var dump = request[[]Entry]{
	newer: func(ctx context.Context, b binder) (entries []Entry, _ error) {
		list, err := b.Dump(ctx)
		if err != nil {
			return nil, err
		}
		for node := list.Head; node != nil; node = node.Next {
			entries = append(entries, entryOf(node.Binding))
		}
		return entries, nil
	},
	older: func(ctx context.Context, old *prot.V2Client) (entries []Entry, _ error) {
		list, err := old.PmapDump(ctx)
		if err != nil {
			return nil, err
		}
		for node := list.Head; node != nil; node = node.Next {
			if e, ok := entryOfMapping(node.Mapping); ok {
				entries = append(entries, e)
			}
		}
		return entries, nil
	},
}

// Set registers e, and reports whether the portmapper took it. A portmapper refuses e if
// it has an entry for the same program, version and transport at another address.
// Portmappers take Set and Unset only from their own machine.
func (c *Client) Set(ctx context.Context, e Entry) (bool, error) {
	return request[bool]{
		newer: func(ctx context.Context, b binder) (bool, error) { return b.Set(ctx, e.binding()) },
		older: func(ctx context.Context, old *prot.V2Client) (bool, error) {
			m, ok := e.mapping()
			if !ok {
				return false, fmt.Errorf("rpcbind: version 2 has no transport %q: %w", e.NetID, errors.ErrUnsupported)
			}
			return old.PmapSet(ctx, m)
		},
	}.inNewest(ctx, c)
}

// Unset removes the entry with e's program, version and netid, and reports whether the
// portmapper agreed. An empty netid stands for every transport. Version 2 of the protocol
// always removes the entries for both TCP and UDP.
func (c *Client) Unset(ctx context.Context, e Entry) (bool, error) {
	return request[bool]{
		newer: func(ctx context.Context, b binder) (bool, error) { return b.Unset(ctx, e.binding()) },
		older: func(ctx context.Context, old *prot.V2Client) (bool, error) {
			m, _ := e.mapping()
			return old.PmapUnset(ctx, m)
		},
	}.inNewest(ctx, c)
}
