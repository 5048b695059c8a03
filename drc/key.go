package drc

import (
	"encoding/binary"
	"hash/maphash"
	"math/bits"
	"math/rand/v2"
	"net/netip"
	"unsafe"

	"github.com/hapax-rpc/hapax/oncrpc"
)

// An address is what tells one client from another.
type address struct {
	host netip.Addr
	rest uint64 // the transport, and the port or the connection
}

func addressOf(peer *oncrpc.Peer, scope Scope) address {
	who := address{peer.Addr.Addr(), uint64(peer.Transport)}
	switch {
	case scope == ScopeHost:
	case who.host.IsValid():
		who.rest |= uint64(peer.Addr.Port()) << 8
	default:
		who.rest |= peer.Conn << 8
	}
	return who
}

func (a address) hash() uint64 {
	if a.host.Is4() {
		host := a.host.As4()
		return mix(uint64(binary.BigEndian.Uint32(host[:])), a.rest)
	}
	host := a.host.As16()
	return mix(binary.BigEndian.Uint64(host[:8])+binary.BigEndian.Uint64(host[8:]), a.rest)
}

// A key is what tells one call of a client from another.
type key struct {
	// digest is a hash of the procedure, the user and the arguments. Its low byte
	// depends on the procedure alone.
	digest uint64
	xid    uint32
}

// isTwin reports whether a different call has the same XID and procedure.
func (k key) isTwin(other key) bool {
	return k.xid == other.xid && uint8(k.digest) == uint8(other.digest)
}

func keyOf(call *oncrpc.Call, seed maphash.Seed) key {
	// maphash.Bytes goes 128 bytes at a time, which is four times slower for long arguments.
	args := call.Args.Rest()
	digest := maphash.Comparable(seed, unsafe.String(unsafe.SliceData(args), len(args)))
	if call.Cred.Flavor != oncrpc.AuthNone || call.Principal != "" || call.Peer.TLS != nil {
		digest = maphash.Comparable(seed, [2]uint64{digest, hashUser(call, seed)})
	}
	p := &call.Proc
	digest ^= mix(uint64(p.Program)<<32|uint64(p.Version), uint64(p.Procedure))
	procedure := uint8(p.Program*101 + p.Version*37 + p.Procedure)
	return key{digest<<8 | uint64(procedure), call.XID}
}

// hashUser leaves out what a client may change between copies: the credential's stamp
// and, if there is a principal, the way in which it was proved.
func hashUser(call *oncrpc.Call, seed maphash.Seed) uint64 {
	var user struct{ principal, flavor, uid, gid, certificate uint64 }
	if call.Principal != "" {
		user.principal = maphash.String(seed, call.Principal)
	} else {
		user.flavor = uint64(call.Cred.Flavor)
		user.uid = uint64(call.Cred.UID)
		user.gid = uint64(call.Cred.GID)
	}
	if session := call.Peer.TLS; session != nil && len(session.PeerCertificates) > 0 {
		user.certificate = maphash.Bytes(seed, session.PeerCertificates[0].Raw)
	}
	return maphash.Comparable(seed, user)
}

// The salt is secret, so that no client can choose numbers that collide.
var salt = [...]uint64{rand.Uint64(), rand.Uint64(), rand.Uint64() | 1}

// mix hashes two words, at a fraction of the cost of maphash.
func mix(a, b uint64) uint64 {
	high, low := bits.Mul64(a^salt[0], b^salt[1])
	high, low = bits.Mul64(high^low, salt[2])
	return high ^ low
}
