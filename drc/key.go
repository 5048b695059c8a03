package drc

import (
	"encoding/binary"
	"hash/maphash"
	"net/netip"

	"github.com/hapax-rpc/hapax/oncrpc"
)

// An address is what tells one client from another.
type address struct {
	host netip.Addr
	rest uint64 // the transport, and the port or the connection
}

// A key finds a call's entry. A copy must have the same digest too.
type key struct {
	client ref
	proc   oncrpc.Proc
	xid    uint32
}

// identify returns a call's client, and a digest of its user and its arguments.
func (c *Cache) identify(call *oncrpc.Call) (address, uint64) {
	peer := &call.Peer
	who := address{peer.Addr.Addr(), uint64(peer.Transport)}
	switch {
	case c.config.Scope == ScopeHost:
	case peer.Addr.IsValid():
		who.rest |= uint64(peer.Addr.Port()) << 8
	default:
		who.rest |= peer.Conn << 8
	}

	digest := maphash.Bytes(c.seed, call.Args.Rest())
	if call.Cred.Flavor == oncrpc.AuthNone && peer.TLS == nil {
		return who, digest
	}
	// The stamp is left out: a client may change it between copies.
	user := [...]uint64{digest, uint64(call.Cred.Flavor), uint64(call.Cred.UID), uint64(call.Cred.GID), 0}
	if peer.TLS != nil && len(peer.TLS.PeerCertificates) > 0 {
		user[4] = maphash.Bytes(c.seed, peer.TLS.PeerCertificates[0].Raw)
	}
	return who, maphash.Comparable(c.seed, user)
}

// hash places a key in the table. Most clients count their XIDs up, so sixteen in
// a row get buckets side by side, and a miss in the CPU's cache serves them all.
func (c *Cache) hash(k key) uint32 {
	var b [20]byte
	for i, word := range [...]uint32{uint32(k.client), k.proc.Program, k.proc.Version, k.proc.Procedure, k.xid / 16} {
		binary.LittleEndian.PutUint32(b[4*i:], word)
	}
	return uint32(maphash.Bytes(c.seed, b[:])) ^ k.xid%16
}
