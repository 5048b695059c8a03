package rpcbind

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/hapax-rpc/hapax/oncrpc"
)

var loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// Dial connects to a portmapper. The network is "tcp" or "udp", with a host
// that may be followed by a port other than 111, or "unix", with a path.
func Dial(ctx context.Context, network, address string) (*Client, error) {
	if network == "unix" {
		rpc, err := oncrpc.Dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return &Client{rpc: rpc, netid: netidLocal, host: loopback}, nil
	}
	return withEachAddress(ctx, network, address, func(c *Client) (*Client, error) { return c, nil })
}

// Lookup asks a host's portmapper where a program listens on network, "tcp" or
// "udp". It is [Dial] and [Client.Lookup], for each of the host's addresses in turn.
func Lookup(ctx context.Context, network, host string, program, version uint32) (netip.AddrPort, error) {
	return withEachAddress(ctx, network, host, func(c *Client) (netip.AddrPort, error) {
		defer c.Close()
		return c.Lookup(ctx, program, version)
	})
}

// withEachAddress returns the first success of use, or else the first error.
// It resolves the name itself because a portmapper's answers depend on the family that it is asked in.
func withEachAddress[T any](ctx context.Context, network, address string, use func(*Client) (T, error)) (none T, firstErr error) {
	if network != "tcp" && network != "udp" {
		return none, fmt.Errorf("rpcbind: %w", net.UnknownNetworkError(network))
	}
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		host, port = strings.Trim(address, "[]"), fmt.Sprint(wellKnownPort)
	}
	ips, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	if err != nil {
		return none, err
	}
	// Many RPC servers listen on IPv4 alone.
	slices.SortStableFunc(ips, func(a, b netip.Addr) int { return a.Unmap().BitLen() - b.Unmap().BitLen() })
	for _, ip := range ips {
		ip = ip.Unmap()
		rpc, err := oncrpc.Dial(ctx, network, net.JoinHostPort(ip.String(), port))
		if err == nil {
			var result T
			if result, err = use(&Client{rpc: rpc, netid: netidOf(network, ip), host: ip}); err == nil {
				return result, nil
			}
		}
		firstErr = cmp.Or(firstErr, err)
	}
	return none, firstErr
}

// reach turns an address as the portmapper's machine knows it into one that
// leads there from here. It reports false if it knows of none in that family.
func (c *Client) reach(addr netip.AddrPort) (netip.AddrPort, bool) {
	ip := addr.Addr().Unmap()
	switch {
	case ip.IsLinkLocalUnicast():
		ip = ip.WithZone(c.host.Zone())
	case !ip.IsUnspecified() && (!ip.IsLoopback() || c.host.IsLoopback()):
	case ip.Is4() == c.host.Is4():
		ip = c.host
	case !c.host.IsLoopback():
		return addr, false
	case ip.Is4():
		ip = loopback
	default:
		ip = netip.IPv6Loopback()
	}
	return netip.AddrPortFrom(ip, addr.Port()), true
}

// Ping calls procedure 0 of an entry that c's portmapper listed. The error
// wraps [errors.ErrUnsupported] if there is no way to try from here: for a unix
// socket on another machine, say, or IPv6 on a host known only by its IPv4 address.
func (c *Client) Ping(ctx context.Context, e Entry) error {
	network, address := "unix", e.Address
	reachable := (e.NetID == netidLocal || e.NetID == "unix") && c.host.IsLoopback()
	if addr, ok := e.AddrPort(); ok {
		addr, reachable = c.reach(addr)
		network, address = transports[e.NetID].network, addr.String()
	}
	if !reachable {
		return fmt.Errorf("rpcbind: no way from here to %q on %q: %w", e.Address, e.NetID, errors.ErrUnsupported)
	}
	rpc, err := oncrpc.Dial(ctx, network, address)
	if err != nil {
		return err
	}
	defer rpc.Close()
	return rpc.Call(ctx, oncrpc.Proc{Program: e.Program, Version: e.Version}, nil, nil)
}
