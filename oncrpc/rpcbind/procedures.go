package rpcbind

import (
	"context"
	"slices"
	"time"

	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/oncrpc/rpcbind/internal/prot"
)

// Version 2: RFC 1833 section 3.2.

func (p *portmapper) PmapSet(_ context.Context, call *oncrpc.Call, m prot.Mapping) (bool, error) {
	e, ok := entryOfMapping(m)
	return ok && p.set(call, e), nil
}

// PmapUnset ignores the mapping's protocol and port.
func (p *portmapper) PmapUnset(_ context.Context, call *oncrpc.Call, m prot.Mapping) (bool, error) {
	return p.unset(call, m.ProgramNumber, m.VersionNumber, "tcp", "udp"), nil
}

func (p *portmapper) PmapGetPort(_ context.Context, call *oncrpc.Call, m prot.Mapping) (uint32, error) {
	wanted, _ := entryOfMapping(m)
	e, _ := p.lookup(call, wanted, false)
	found, _ := e.mapping()
	return found.Port, nil
}

func (p *portmapper) PmapDump(context.Context, *oncrpc.Call) (list prot.MappingList, _ error) {
	for _, e := range slices.Backward(p.table.all()) {
		if m, ok := e.mapping(); ok {
			list.Head = &prot.MappingNode{Mapping: m, Next: list.Head}
		}
	}
	return list, nil
}

func (p *portmapper) PmapCallIt(_ context.Context, call *oncrpc.Call, args prot.ForwardArgs) (prot.PmapForwardResult, error) {
	e, err := p.pinged(args, arrivedOn(call.Peer))
	addr, _ := e.AddrPort()
	return prot.PmapForwardResult{Port: uint32(addr.Port())}, err
}

// Versions 3 and 4: RFC 1833 section 2.2.1.

func (p *portmapper) Set(_ context.Context, call *oncrpc.Call, b prot.Binding) (bool, error) {
	return p.set(call, entryOf(b)), nil
}

func (p *portmapper) Unset(_ context.Context, call *oncrpc.Call, b prot.Binding) (bool, error) {
	return p.unset(call, b.ProgramNumber, b.VersionNumber, b.Netid), nil
}

func (p *portmapper) GetAddr(_ context.Context, call *oncrpc.Call, b prot.Binding) (prot.Universal, error) {
	return p.address(call, b, false), nil
}

func (p *portmapper) Dump(context.Context, *oncrpc.Call) (list prot.BindingList, _ error) {
	for _, e := range slices.Backward(p.table.all()) {
		list.Head = &prot.BindingNode{Binding: e.binding(), Next: list.Head}
	}
	return list, nil
}

func (p *portmapper) CallIt(_ context.Context, call *oncrpc.Call, args prot.ForwardArgs) (prot.ForwardResult, error) {
	e, err := p.pinged(args, arrivedOn(call.Peer))
	return prot.ForwardResult{Address: prot.Universal(concrete(e, call.Peer))}, err
}

func (p *portmapper) GetTime(context.Context, *oncrpc.Call) (uint32, error) {
	return uint32(time.Now().Unix()), nil
}

// Version 4 only: RFC 1833 section 2.2.2.

func (p *portmapper) GetVersAddr(_ context.Context, call *oncrpc.Call, b prot.Binding) (prot.Universal, error) {
	return p.address(call, b, true), nil
}

// GetAddrList gives the version's endpoints in the address family that the call came on.
func (p *portmapper) GetAddrList(_ context.Context, call *oncrpc.Call, b prot.Binding) (list prot.EndpointList, _ error) {
	arrived := arrivedOn(call.Peer)
	for _, endpoint := range slices.Backward(endpoints) {
		if !slices.Contains(families[endpoint.Family], arrived) {
			continue
		}
		if e, ok := p.table.find(b.ProgramNumber, b.VersionNumber, endpoint.Netid); ok && e.Version == b.VersionNumber {
			endpoint.Address = concrete(e, call.Peer)
			endpoint.Next = list.Head
			list.Head = &endpoint
		}
	}
	p.counters.lookedUp(prot.V4, Entry{Program: b.ProgramNumber, Version: b.VersionNumber, NetID: arrived}, list.Head != nil)
	return list, nil
}

var families = map[string][]string{"inet": {"tcp", "udp"}, "inet6": {"tcp6", "udp6"}, "loopback": {netidLocal}}

var endpoints = []prot.EndpointNode{
	{Netid: "tcp", Semantics: prot.ORDERLY_STREAM, Family: "inet", Protocol: "tcp"},
	{Netid: "udp", Semantics: prot.CONNECTIONLESS, Family: "inet", Protocol: "udp"},
	{Netid: "tcp6", Semantics: prot.ORDERLY_STREAM, Family: "inet6", Protocol: "tcp"},
	{Netid: "udp6", Semantics: prot.CONNECTIONLESS, Family: "inet6", Protocol: "udp"},
	{Netid: netidLocal, Semantics: prot.ORDERLY_STREAM, Family: "loopback", Protocol: "-"},
}

func (p *portmapper) GetStat(context.Context, *oncrpc.Call) (prot.Stats, error) {
	return p.counters.snapshot(), nil
}
