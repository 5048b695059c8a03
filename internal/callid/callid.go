// Package callid names calls and their users by digests that are the same in every
// process. Stores keep these digests, so what goes into them must never change.
package callid

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"

	"github.com/hapax-rpc/hapax/oncrpc"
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
	peer := &call.Peer
	b := appendOpaque(make([]byte, 0, 128), peer.Transport.String())
	if peer.Addr.IsValid() {
		ip := peer.Addr.Addr().As16() // AsSlice would allocate
		b = appendOpaque(b, ip[len(ip)-peer.Addr.Addr().BitLen()/8:])
		b = appendOpaque(b, peer.Addr.Addr().Zone())
		b = binary.BigEndian.AppendUint32(b, uint32(peer.Addr.Port()))
	} else {
		b = appendOpaque(b, process)
		b = binary.BigEndian.AppendUint64(b, peer.Conn)
	}
	b = binary.BigEndian.AppendUint32(b, call.XID)
	user := User(call)
	return sum(append(b, user[:]...), call.Proc, call.Args.Rest())
}

// Content tells one procedure and its arguments from any other.
func Content(proc oncrpc.Proc, args []byte) Digest { return sum(make([]byte, 0, 12), proc, args) }

// sum hashes b, a procedure and its arguments.
func sum(b []byte, proc oncrpc.Proc, args []byte) Digest {
	b = binary.BigEndian.AppendUint32(b, proc.Program)
	b = binary.BigEndian.AppendUint32(b, proc.Version)
	b = binary.BigEndian.AppendUint32(b, proc.Procedure)
	h := sha256.New()
	h.Write(b)
	h.Write(args)
	return Digest(h.Sum(b[:0]))
}

// appendOpaque encodes as XDR does. An xdr.Encoder would move b to the heap, at every call.
func appendOpaque[T string | []byte](b []byte, data T) []byte {
	b = binary.BigEndian.AppendUint32(b, uint32(len(data)))
	b = append(b, data...)
	return append(b, "\x00\x00\x00"[:-len(data)&3]...)
}

// User names who made a call: the principal that an authenticator has proved, or else
// the credential's flavor, uid and gid. A verified TLS certificate counts as well.
func User(call *oncrpc.Call) Digest {
	b := appendOpaque(make([]byte, 0, 64), call.Principal)
	if call.Principal == "" {
		b = binary.BigEndian.AppendUint32(b, uint32(call.Cred.Flavor))
		b = binary.BigEndian.AppendUint32(b, call.Cred.UID)
		b = binary.BigEndian.AppendUint32(b, call.Cred.GID)
	}
	if tls := call.Peer.TLS; tls != nil && len(tls.VerifiedChains) > 0 {
		b = appendOpaque(b, tls.VerifiedChains[0][0].Raw)
	}
	whole := sha256.Sum256(b)
	return Digest(whole[:])
}
