package rpcbind

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"

	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/oncrpc/rpcbind/internal/prot"
	"github.com/hapax-rpc/hapax/xdr"
)

// An Endpoint is where a server listens.
type Endpoint struct {
	Network string // "tcp" or "udp"
	Addr    netip.AddrPort
}

// Discover is [Dialer.Discover] with the default options.
func Discover(ctx context.Context, address string, program, version uint32) ([]Endpoint, error) {
	return new(Dialer).Discover(ctx, address, program, version)
}

// Discover asks every portmapper that hears address where a program listens. It
// gathers the replies until ctx ends, and returns them sorted by address.
//
// The address is a broadcast or multicast one, such as "192.0.2.255" or "ff02::202%eth0",
// and may have a port. An empty one stands for the broadcast address of each IPv4 subnet
// of this machine. Discover then fails only if it can send to none of them.
func (d *Dialer) Discover(ctx context.Context, address string, program, version uint32) ([]Endpoint, error) {
	targets, port, err := discoveryTargets(ctx, address)
	if err != nil {
		return nil, err
	}
	var (
		asking  sync.WaitGroup
		mu      sync.Mutex
		found   []Endpoint
		failure error
		worked  bool
	)
	for _, target := range targets {
		for _, network := range []string{"tcp", "udp"} {
			asking.Go(func() {
				wanted := Entry{Program: program, Version: version, NetID: netidOf(network, target)}
				endpoints, err := d.askAll(ctx, net.JoinHostPort(target.String(), port), wanted)
				mu.Lock()
				defer mu.Unlock()
				found = append(found, endpoints...)
				failure = cmp.Or(failure, err)
				worked = worked || err == nil
			})
		}
	}
	asking.Wait()
	if !worked {
		return nil, failure
	}
	slices.SortFunc(found, func(a, b Endpoint) int {
		return cmp.Or(a.Addr.Compare(b.Addr), cmp.Compare(a.Network, b.Network))
	})
	return slices.Compact(found), nil
}

func discoveryTargets(ctx context.Context, address string) (targets []netip.Addr, port string, _ error) {
	if address != "" {
		return resolve(ctx, address)
	}
	for _, a := range attachments() {
		subnet, ok := a.broadcast()
		if ok && a.Flags&net.FlagBroadcast != 0 && !slices.Contains(targets, subnet) {
			targets = append(targets, subnet)
		}
	}
	if len(targets) == 0 {
		return nil, "", errors.New("rpcbind: no interface of this machine has an IPv4 subnet to broadcast on")
	}
	return targets, fmt.Sprint(wellKnownPort), nil
}

// askAll broadcasts the look-up of one transport.
func (d *Dialer) askAll(ctx context.Context, address string, wanted Entry) ([]Endpoint, error) {
	request, read := discoveryCall(wanted)
	var found []Endpoint
	err := d.RPC.Broadcast(ctx, address, request, func(from netip.AddrPort, results []byte, err error) bool {
		if err != nil {
			return true
		}
		addr, ok := translate(read(results), from.Addr().Unmap())
		if ok && addr.IsValid() && addr.Port() != 0 {
			found = append(found, Endpoint{transports[wanted.NetID].network, addr})
		}
		return true
	})
	return found, err
}

// discoveryCall returns the call that asks for wanted, and how to read its results.
// Results that name no address, or do not decode, are read as port 0.
func discoveryCall(wanted Entry) (*oncrpc.Request, func(results []byte) netip.AddrPort) {
	call := func(version, procedure uint32, args xdr.Marshaler) *oncrpc.Request {
		encoded, _ := xdr.Append(nil, args) // they are within their bounds
		return &oncrpc.Request{Proc: oncrpc.Proc{Program: prot.PROGRAM, Version: version, Procedure: procedure}, Args: encoded}
	}
	// On IPv4, version 2 is what every device speaks.
	if mapping, ok := wanted.mapping(); ok {
		return call(prot.V2, prot.PMAP_GET_PORT, &mapping), func(results []byte) netip.AddrPort {
			var d xdr.Decoder
			d.Reset(results)
			mapping.Port = d.Uint32()
			e, ok := entryOfMapping(mapping)
			if !ok {
				return netip.AddrPort{}
			}
			addr, _ := e.AddrPort()
			return addr
		}
	}
	// GETADDR takes any version of the program, but answers only for the transport that it came on.
	if wanted.NetID == "udp6" {
		return call(prot.V4, prot.GET_ADDR, new(wanted.binding())), func(results []byte) netip.AddrPort {
			var address prot.Universal
			xdr.Unmarshal(results, &address)
			addr, _ := parseUniversal(string(address))
			return addr
		}
	}
	return call(prot.V4, prot.GET_ADDR_LIST, new(wanted.binding())), func(results []byte) (addr netip.AddrPort) {
		var list prot.EndpointList
		xdr.Unmarshal(results, &list)
		for node := list.Head; node != nil; node = node.Next {
			if node.Netid == wanted.NetID {
				addr, _ = parseUniversal(node.Address)
			}
		}
		return addr
	}
}
