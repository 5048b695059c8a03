package rpcbind

import (
	"context"
	"errors"
	"fmt"
	"net/netip"

	"github.com/hapax-rpc/hapax/internal/sockerr"
	"github.com/hapax-rpc/hapax/oncrpc"
)

// translate turns an address as the portmapper at host knows it into one that
// leads there from here. It reports false if it knows of none in that family.
func translate(addr netip.AddrPort, host netip.Addr) (netip.AddrPort, bool) {
	ip := addr.Addr().Unmap()
	switch {
	case ip.IsLinkLocalUnicast() && host.IsLoopback():
		own, _ := attachmentOf(ip.WithZone(""))
		ip = ip.WithZone(own.Name)
	case ip.IsLinkLocalUnicast():
		ip = ip.WithZone(host.Zone())
	case !ip.IsUnspecified() && (!ip.IsLoopback() || host.IsLoopback()):
	case ip.Is4() == host.Is4():
		ip = host
	case !host.IsLoopback():
		return addr, false
	case ip.Is4():
		ip = loopback
	default:
		ip = netip.IPv6Loopback()
	}
	return netip.AddrPortFrom(ip, addr.Port()), true
}

// reachableOrHost returns listed or, if that cannot be reached, the same port on the
// portmapper's host. A portmapper in a container or behind NAT lists an inner address.
func (c *Client) reachableOrHost(ctx context.Context, listed netip.AddrPort, null oncrpc.Proc) netip.AddrPort {
	asked := netip.AddrPortFrom(c.host, listed.Port())
	if listed == asked || c.netid == netidLocal {
		return listed
	}
	err := c.probe(ctx, listed, null)
	if err == nil {
		return listed
	}
	// The address may be right, with a server that is down or slow.
	doubtful := errors.Is(err, sockerr.ECONNREFUSED) || errors.Is(err, oncrpc.ErrUnanswered)
	if doubtful && c.probe(ctx, asked, null) != nil {
		return listed
	}
	return asked
}

// probe returns nil if addr takes a connection or, on UDP, answers a call in any way.
func (c *Client) probe(ctx context.Context, addr netip.AddrPort, null oncrpc.Proc) error {
	ctx, cancel := impatient(ctx)
	defer cancel()
	rpc, err := c.dialer.Dial(ctx, c.network, addr.String())
	if err != nil {
		return err
	}
	defer rpc.Close()
	if c.network == "tcp" {
		return nil
	}
	err = rpc.Call(ctx, null, nil, nil)
	if _, answered := errors.AsType[*oncrpc.Error](err); answered {
		return nil
	}
	return err
}

// Ping calls procedure 0 of an entry that c's portmapper listed. The error
// wraps [errors.ErrUnsupported] if there is no way to try from here: for a unix
// socket on another machine, say, or IPv6 on a host known only by its IPv4 address.
func (c *Client) Ping(ctx context.Context, e Entry) error {
	network, address := "unix", e.Address
	reachable := (e.NetID == netidLocal || e.NetID == "unix") && c.host.IsLoopback()
	if addr, ok := e.AddrPort(); ok {
		addr, reachable = translate(addr, c.host)
		network = transports[e.NetID].network
		address = addr.String()
	}
	if !reachable {
		return fmt.Errorf("rpcbind: no way from here to %q on %q: %w", e.Address, e.NetID, errors.ErrUnsupported)
	}
	rpc, err := c.dialer.Dial(ctx, network, address)
	if err != nil {
		return err
	}
	defer rpc.Close()
	return rpc.Call(ctx, oncrpc.Proc{Program: e.Program, Version: e.Version}, nil, nil)
}
