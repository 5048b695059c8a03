package drc

import (
	"hash/maphash"
	"math/bits"
	"net/netip"

	"github.com/hapax-rpc/hapax/oncrpc"
)

// An address is what tells one client from another.
type address struct {
	host netip.Addr
	rest uint64 // the transport, and the port or the connection
}

// A key, with a call's procedure and XID, finds its entry.
type key struct {
	client ref
	hash   uint32
	digest uint64
}

func (c *Cache) addressOf(peer *oncrpc.Peer) address {
	who := address{peer.Addr.Addr(), uint64(peer.Transport)}
	switch {
	case c.config.Scope == ScopeHost:
	case who.host.IsValid():
		who.rest |= uint64(peer.Addr.Port()) << 8
	default:
		who.rest |= peer.Conn << 8
	}
	return who
}

// digestOf hashes a call's user and its arguments.
func (c *Cache) digestOf(call *oncrpc.Call) uint64 {
	digest, session := maphash.Bytes(c.seed, call.Args.Rest()), call.Peer.TLS
	if call.Cred.Flavor == oncrpc.AuthNone && session == nil {
		return digest
	}
	// The stamp is left out: a client may change it between copies.
	user := [...]uint64{digest, uint64(call.Cred.Flavor), uint64(call.Cred.UID), uint64(call.Cred.GID), 0}
	if session != nil && len(session.PeerCertificates) > 0 {
		user[4] = maphash.Bytes(c.seed, session.PeerCertificates[0].Raw)
	}
	return maphash.Comparable(c.seed, user)
}

// hashOf places a call in the index. Most clients count their XIDs up, so eight in
// a row get the lanes of one line.
func (c *Cache) hashOf(client ref, call *oncrpc.Call) uint32 {
	p := &call.Proc
	h := mix(pair(uint32(client), call.XID/lanes)^c.salt[0], pair(p.Program, p.Version)^c.salt[1])
	return uint32(mix(h^uint64(p.Procedure), c.salt[2])) ^ call.XID%lanes
}

func pair(high, low uint32) uint64 { return uint64(high)<<32 | uint64(low) }

func mix(a, b uint64) uint64 {
	high, low := bits.Mul64(a, b)
	return high ^ low
}
