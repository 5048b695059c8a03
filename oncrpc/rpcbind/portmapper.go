package rpcbind

import (
	"context"
	"net/netip"

	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/oncrpc/rpcbind/internal/prot"
)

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
		case prot.CALL_IT:
			return answerBroadcast(ctx, call, next)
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

// The fewest bytes in the headers of a call and of a reply, and in an AUTH_SYS credential.
const (
	callHeaderSize  = 40
	replyHeaderSize = 24
	authSysSize     = 20
)

// answerBroadcast runs CALLIT. It is meant for broadcasts, so it fails in silence.
// So does a reply larger than its call, whose source may be forged.
func answerBroadcast(ctx context.Context, call *oncrpc.Call, next oncrpc.Handler) error {
	received := callHeaderSize + len(call.Args.Rest())
	if call.Cred.Flavor == oncrpc.AuthSys {
		received += authSysSize + len(call.Cred.Machine) + 4*len(call.Cred.GIDs)
	}
	before := call.Reply.Len()
	if call.Peer.Transport != oncrpc.UDP || next.ServeRPC(ctx, call) != nil {
		return oncrpc.ErrDrop
	}
	if replyHeaderSize+call.Reply.Len()-before > received {
		return oncrpc.ErrDrop
	}
	return nil
}

// pinged returns the entry that a CALLIT asks for, if it calls procedure 0. That has no
// results, so the table can answer. Nothing is forwarded: that makes an amplifier.
func (p *portmapper) pinged(args prot.ForwardArgs, netid string) (Entry, error) {
	e, ok := p.table.find(args.ProgramNumber, args.VersionNumber, netid)
	if !ok || e.Version != args.VersionNumber || args.ProcedureNumber != 0 {
		return Entry{}, oncrpc.ErrDrop
	}
	return e, nil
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
	if !ok || !addr.Addr().IsUnspecified() {
		return e.Address
	}
	called := peer.Local.Addr().Unmap()
	if called.IsMulticast() || called.IsUnspecified() {
		called = sourceFor(peer.Addr)
	}
	if called.BitLen() != addr.Addr().BitLen() {
		return e.Address
	}
	return UniversalAddress(netip.AddrPortFrom(called, addr.Port()))
}
