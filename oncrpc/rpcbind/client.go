package rpcbind

import (
	"context"
	"errors"
	"fmt"
	"net/netip"

	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/oncrpc/rpcbind/internal/prot"
)

// ErrNotRegistered means that the portmapper has no entry for a program.
var ErrNotRegistered = errors.New("not registered with the portmapper")

// A Client calls one portmapper. It is safe for concurrent use.
type Client struct {
	// Version, if it is 2, 3 or 4, is the only version of the protocol used.
	// Otherwise each call uses the newest that the portmapper serves.
	Version uint32

	rpc   *oncrpc.Client
	netid string
	host  netip.Addr // loopback for a unix socket
}

// Close closes the connection.
func (c *Client) Close() error { return c.rpc.Close() }

// binder is what versions 3 and 4 have in common.
type binder interface {
	Set(context.Context, prot.Binding) (bool, error)
	Unset(context.Context, prot.Binding) (bool, error)
	GetAddr(context.Context, prot.Binding) (prot.Universal, error)
	Dump(context.Context) (prot.BindingList, error)
}

// negotiate makes a call in the newest version that both sides speak.
func negotiate[T any](c *Client, newer func(binder) (T, error), older func(*prot.V2Client) (T, error)) (result T, err error) {
	pinned := prot.V2 <= c.Version && c.Version <= prot.V4
	for version := uint32(prot.V4); version >= prot.V2; version-- {
		switch {
		case pinned && version != c.Version:
			continue
		case version == prot.V4:
			result, err = newer(prot.NewV4Client(c.rpc))
		case version == prot.V3:
			result, err = newer(prot.NewV3Client(c.rpc))
		default:
			result, err = older(prot.NewV2Client(c.rpc))
		}
		// Small devices deny the whole program rather than name their versions.
		if !servesOther(err) {
			break
		}
	}
	return result, err
}

// servesOther reports whether a server answered that it lacks the program or the version.
func servesOther(err error) bool {
	return errors.Is(err, &oncrpc.Error{Status: oncrpc.ProgMismatch}) || errors.Is(err, oncrpc.ErrProgUnavail)
}

// Lookup returns where a program listens on the transport that c itself uses,
// TCP or UDP. If only other versions are registered it returns the address of
// one of those, and if none is, an error that wraps [ErrNotRegistered].
func (c *Client) Lookup(ctx context.Context, program, version uint32) (netip.AddrPort, error) {
	wanted := Entry{Program: program, Version: version, NetID: c.netid}
	address, err := negotiate(c, func(b binder) (string, error) {
		address, err := b.GetAddr(ctx, wanted.binding())
		return string(address), err
	}, func(old *prot.V2Client) (string, error) {
		port, err := old.PmapGetPort(ctx, prot.Mapping{
			ProgramNumber: program, VersionNumber: version, Protocol: protocolOfNetID[transports[c.netid].network],
		})
		if port > 0xffff {
			return "", fmt.Errorf("rpcbind: the portmapper gave port %d", port)
		}
		return UniversalAddress(netip.AddrPortFrom(c.host, uint16(port))), err
	})
	if err != nil {
		return netip.AddrPort{}, err
	}
	addr, ok := parseUniversal(address)
	switch {
	case address == "" || ok && addr.Port() == 0:
		return netip.AddrPort{}, fmt.Errorf("program %d on %s is %w", program, c.netid, ErrNotRegistered)
	case !ok:
		return netip.AddrPort{}, fmt.Errorf("rpcbind: the portmapper gave %q, which is no IP address and port", address)
	}
	if addr, ok = c.reach(addr); !ok {
		return netip.AddrPort{}, fmt.Errorf("rpcbind: the portmapper gave %q, which is of another address family", address)
	}
	return addr, nil
}

// Dump returns every entry. Version 2 lists only those on IPv4, by port alone.
func (c *Client) Dump(ctx context.Context) ([]Entry, error) {
	return negotiate(c, func(b binder) (entries []Entry, _ error) {
		list, err := b.Dump(ctx)
		if err != nil {
			return nil, err
		}
		for node := list.Head; node != nil; node = node.Next {
			entries = append(entries, entryOf(node.Binding))
		}
		return entries, nil
	}, func(old *prot.V2Client) (entries []Entry, _ error) {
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
	})
}

// Set registers e, and reports whether the portmapper took it. It does not
// while the version has an entry with another address on that transport.
// Portmappers take Set and Unset only from their own machine.
func (c *Client) Set(ctx context.Context, e Entry) (bool, error) {
	return negotiate(c, func(b binder) (bool, error) {
		return b.Set(ctx, e.binding())
	}, func(old *prot.V2Client) (bool, error) {
		m, ok := e.mapping()
		if !ok {
			return false, fmt.Errorf("rpcbind: version 2 has no transport %q: %w", e.NetID, errors.ErrUnsupported)
		}
		return old.PmapSet(ctx, m)
	})
}

// Unset removes the entry with e's program, version and netid, and reports
// whether the portmapper agreed. An empty netid stands for every transport,
// and version 2 always removes both of its own.
func (c *Client) Unset(ctx context.Context, e Entry) (bool, error) {
	return negotiate(c, func(b binder) (bool, error) {
		return b.Unset(ctx, e.binding())
	}, func(old *prot.V2Client) (bool, error) {
		m, _ := e.mapping()
		return old.PmapUnset(ctx, m)
	})
}
