// Package callid names calls and their users by digests that are the same in every
// process. Stores keep these digests, so what goes into them must never change.
package callid

import (
	"crypto/rand"
	"crypto/sha256"

	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/xdr"
)

// A Digest is the first half of a SHA-256 sum.
type Digest [16]byte

// process sets this process's connection numbers apart from those of any other.
var process = rand.Text()

// Stock returns what all copies of a stock client's call have in common: the transport,
// the client's address and port, the procedure, the XID, the [User] and the arguments.
// Call it before the arguments are decoded.
//
// A client of a unix socket has no address, so its connection stands for it.
func Stock(call *oncrpc.Call) Digest {
	var e xdr.Encoder
	e.Reset(make([]byte, 0, 128))
	peer := &call.Peer
	e.String(peer.Transport.String(), xdr.Unbounded)
	if peer.Addr.IsValid() {
		e.Opaque(peer.Addr.Addr().AsSlice(), xdr.Unbounded)
		e.String(peer.Addr.Addr().Zone(), xdr.Unbounded)
		e.Uint32(uint32(peer.Addr.Port()))
	} else {
		e.String(process, xdr.Unbounded)
		e.Uint64(peer.Conn)
	}
	e.Uint32(call.XID)
	user := User(call)
	e.FixedOpaque(user[:])
	return sum(&e, call.Proc, call.Args.Rest())
}

// Content tells one procedure and its arguments from any other.
func Content(proc oncrpc.Proc, args []byte) Digest { return sum(new(xdr.Encoder), proc, args) }

// sum hashes what e holds, a procedure and its arguments.
func sum(e *xdr.Encoder, proc oncrpc.Proc, args []byte) Digest {
	e.Uint32(proc.Program)
	e.Uint32(proc.Version)
	e.Uint32(proc.Procedure)
	h := sha256.New()
	h.Write(e.Bytes())
	h.Write(args)
	return Digest(h.Sum(nil))
}

// User names who made a call: the principal that an authenticator has proved, or else
// the credential's flavor, uid and gid. A verified TLS certificate counts as well.
func User(call *oncrpc.Call) Digest {
	var e xdr.Encoder
	e.Reset(make([]byte, 0, 64))
	e.String(call.Principal, xdr.Unbounded)
	if call.Principal == "" {
		e.Uint32(uint32(call.Cred.Flavor))
		e.Uint32(call.Cred.UID)
		e.Uint32(call.Cred.GID)
	}
	if tls := call.Peer.TLS; tls != nil && len(tls.VerifiedChains) > 0 {
		e.Opaque(tls.VerifiedChains[0][0].Raw, xdr.Unbounded)
	}
	whole := sha256.Sum256(e.Bytes())
	return Digest(whole[:])
}
