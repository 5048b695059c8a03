package rpcbind

import (
	"context"
	"net/netip"

	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/oncrpc/rpcbind/internal/prot"
)

// callIt is the procedure that forwards a call: CALLIT, or BCAST in version 4.
const callIt = 5

// A portmapper serves program 100000. Its procedures are in procedures.go.
type portmapper struct {
	table    table
	counters counters
}

func (p *portmapper) mount(server *oncrpc.Server) {
	server.Handle(prot.PROGRAM, prot.V2, p.guard(prot.NewV2Handler(p)))
	server.Handle(prot.PROGRAM, prot.V3, p.guard(prot.NewV3Handler(p)))
	server.Handle(prot.PROGRAM, prot.V4, p.guard(prot.NewV4Handler(p)))
}

// guard counts each call, and turns away those that the caller may not make.
// The procedures that it names have the same number in every version.
func (p *portmapper) guard(next oncrpc.Handler) oncrpc.Handler {
	return oncrpc.HandlerFunc(func(ctx context.Context, call *oncrpc.Call) error {
		p.counters.called(call.Proc.Version, call.Proc.Procedure)
		local := call.Peer.Transport == oncrpc.Unix || call.Peer.Addr.Addr().IsLoopback()
		switch call.Proc.Procedure {
		case callIt:
			// Forwarding makes an amplifier. It is meant for broadcasts, so it fails in silence.
			return oncrpc.ErrDrop
		case prot.SET, prot.UNSET:
			if !local {
				return oncrpc.ErrAuthTooWeak
			}
		case prot.DUMP, prot.GET_STAT:
			// These replies can be 200 times their call, and a datagram's source may be forged.
			if !local && call.Peer.Transport == oncrpc.UDP {
				return oncrpc.ErrAuthTooWeak
			}
		}
		return next.ServeRPC(ctx, call)
	})
}

func (p *portmapper) set(call *oncrpc.Call, e Entry) bool {
	e.Owner = ownerOf(call.Peer)
	done := e.Program != prot.PROGRAM && p.table.set(e)
	p.counters.update(call.Proc.Version, func(s *prot.VersionStats) { count(&s.Sets, done) })
	return done
}

func (p *portmapper) unset(call *oncrpc.Call, program, version uint32, netids ...string) (done bool) {
	for _, netid := range netids {
		done = p.table.unset(program, version, netid, ownerOf(call.Peer)) || done
	}
	p.counters.update(call.Proc.Version, func(s *prot.VersionStats) { count(&s.Unsets, done) })
	return done
}

// lookup finds wanted, which unless exact may be stood in for by another version.
func (p *portmapper) lookup(call *oncrpc.Call, wanted Entry, exact bool) (Entry, bool) {
	e, ok := p.table.find(wanted.Program, wanted.Version, wanted.NetID)
	ok = ok && (!exact || e.Version == wanted.Version)
	p.counters.lookedUp(call.Proc.Version, wanted, ok)
	return e, ok
}

// address answers GETADDR and GETVERSADDR, for the transport that the call came
// on, whatever netid it names (RFC 1833 section 2.2.1).
func (p *portmapper) address(call *oncrpc.Call, b prot.Binding, exact bool) prot.Universal {
	e, ok := p.lookup(call, Entry{Program: b.ProgramNumber, Version: b.VersionNumber, NetID: arrivedOn(call.Peer)}, exact)
	if !ok {
		return ""
	}
	return prot.Universal(concrete(e, call.Peer))
}

func arrivedOn(peer oncrpc.Peer) (netid string) {
	switch peer.Transport {
	case oncrpc.TCP:
		return netidOf("tcp", peer.Addr.Addr())
	case oncrpc.UDP:
		return netidOf("udp", peer.Addr.Addr())
	}
	return netidLocal
}

// concrete returns e's address, with the one that the peer called in place of a wildcard.
func concrete(e Entry, peer oncrpc.Peer) string {
	addr, ok := e.AddrPort()
	called := peer.Local.Addr().Unmap()
	if !ok || !addr.Addr().IsUnspecified() || called.BitLen() != addr.Addr().BitLen() {
		return e.Address
	}
	return UniversalAddress(netip.AddrPortFrom(called, addr.Port()))
}
