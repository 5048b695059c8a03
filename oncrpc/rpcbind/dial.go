package rpcbind

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/hapax-rpc/hapax/oncrpc"
)

var loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// A Dialer holds the options for calls to portmappers. The zero value is ready to use.
type Dialer struct {
	// RPC makes the connections: to the portmapper, and to the servers that it lists.
	RPC oncrpc.Dialer
}

// Dial is [Dialer.Dial] with the default options.
func Dial(ctx context.Context, network, address string) (*Client, error) {
	return new(Dialer).Dial(ctx, network, address)
}

// Lookup is [Dialer.Lookup] with the default options.
func Lookup(ctx context.Context, network, host string, program, version uint32) (netip.AddrPort, error) {
	return new(Dialer).Lookup(ctx, network, host, program, version)
}

// Dial connects to a portmapper. The network is "tcp" or "udp", with a host
// that may be followed by a port other than 111, or "unix", with a path.
func (d *Dialer) Dial(ctx context.Context, network, address string) (*Client, error) {
	if network == "unix" {
		return d.connect(ctx, network, address, loopback)
	}
	return withEachAddress(ctx, d, network, address, func(_ context.Context, c *Client) (*Client, error) { return c, nil })
}

// Lookup asks a host's portmapper where a program listens on network, "tcp" or
// "udp". It is Dial and [Client.Lookup], for each of the host's addresses in turn.
func (d *Dialer) Lookup(ctx context.Context, network, host string, program, version uint32) (netip.AddrPort, error) {
	return withEachAddress(ctx, d, network, host, func(ctx context.Context, c *Client) (netip.AddrPort, error) {
		defer c.Close()
		return c.Lookup(ctx, program, version)
	})
}

func (d *Dialer) connect(ctx context.Context, network, address string, host netip.Addr) (*Client, error) {
	rpc, err := d.RPC.Dial(ctx, network, address)
	if err != nil {
		return nil, err
	}
	netid := netidLocal
	if network != "unix" {
		netid = netidOf(network, host)
	}
	return &Client{dialer: new(d.RPC), network: network, address: address, netid: netid, host: host, current: &connection{rpc: rpc}}, nil
}

// withEachAddress returns the first success of use, or else the first error.
// It resolves the name itself because a portmapper's answers depend on the family that it is asked in.
func withEachAddress[T any](ctx context.Context, d *Dialer, network, address string, use func(context.Context, *Client) (T, error)) (none T, firstErr error) {
	if network != "tcp" && network != "udp" {
		return none, fmt.Errorf("rpcbind: %w", net.UnknownNetworkError(network))
	}
	ips, port, err := resolve(ctx, address)
	if err != nil {
		return none, err
	}
	for i, ip := range ips {
		// An address that is silent must leave time for those after it.
		step := ctx
		if deadline, ok := ctx.Deadline(); ok && i < len(ips)-1 {
			var cancel context.CancelFunc
			step, cancel = context.WithTimeout(ctx, time.Until(deadline)/2)
			defer cancel()
		}
		c, err := d.connect(step, network, net.JoinHostPort(ip.String(), port), ip)
		if err != nil {
			firstErr = cmp.Or(firstErr, err)
			continue
		}
		result, err := use(step, c)
		if err == nil {
			return result, nil
		}
		firstErr = cmp.Or(firstErr, err)
	}
	return none, firstErr
}

// resolve reads a host with an optional port. It puts IPv4 first, since many RPC
// servers listen on nothing else.
func resolve(ctx context.Context, address string) (ips []netip.Addr, port string, _ error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		host = strings.Trim(address, "[]")
		port = fmt.Sprint(wellKnownPort)
	}
	addrs, err := net.DefaultResolver.LookupIPAddr(ctx, host) // LookupNetIP drops zones
	for _, addr := range addrs {
		ip, _ := netip.AddrFromSlice(addr.IP)
		ips = append(ips, ip.Unmap().WithZone(addr.Zone))
	}
	slices.SortStableFunc(ips, func(a, b netip.Addr) int { return a.BitLen() - b.BitLen() })
	return ips, port, err
}
