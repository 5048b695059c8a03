package trace

import (
	"encoding/binary"
	"fmt"

	"github.com/hapax-rpc/hapax/internal/wire"
)

// A message is a datagram or a record that may be an RPC message.
type message struct {
	route
	sighting
	opened int64 // the first frame of its connection
	bytes  []byte
	cut    bool // by a snap length, or for want of memory
}

// callHeadSize covers a call up to its procedure number.
const callHeadSize = 24

// Flavors of credential, and how RPCSEC_GSS protects a body (RFC 2203 §5).
const (
	authSys   = 1
	rpcsecGSS = 6

	gssIntegrity = 2
	gssPrivacy   = 3
)

// isHeader reports whether the two words after an XID are those of a message:
// CALL and version 2, or REPLY and accepted or denied.
func isHeader(words uint64) bool { return words == wire.Version || words&^1 == 1<<32 }

// mayBeMessage reports whether a message can begin with head.
func mayBeMessage(head []byte) bool {
	_, err := wire.ParseCall(head)
	if err == wire.ErrKind {
		_, err = wire.ParseReply(head)
	}
	return err == nil || err == wire.ErrShort
}

// plausibleFlavor covers the assigned numbers: a few small ones, and a block for GSS mechanisms.
func plausibleFlavor(flavor uint32) bool { return flavor < 16 || flavor >= 200000 && flavor < 400000 }

func plausibleCall(c *wire.Call) bool {
	return c.Program != 0 && plausibleFlavor(c.Cred.Flavor) && plausibleFlavor(c.Verf.Flavor)
}

func plausibleReply(r *wire.Reply) bool {
	if r.Denied {
		return r.Status == wire.RPCMismatch && r.Low == wire.Version || r.Auth > 0 && r.Auth < 32
	}
	return r.Status <= wire.SystemErr && plausibleFlavor(r.Verf.Flavor)
}

// user returns the part of a credential that stays the same in a retry.
func user(cred wire.Auth) []byte {
	if cred.Flavor == authSys && len(cred.Body) >= 4 {
		return cred.Body[4:] // without the stamp
	}
	return nil
}

// gssService returns how the bodies of a call and its reply are protected.
func gssService(cred wire.Auth) uint8 {
	if cred.Flavor != rpcsecGSS || len(cred.Body) < 16 || binary.BigEndian.Uint32(cred.Body[4:]) != 0 {
		return 0
	}
	return cred.Body[15]
}

// gssControls names the calls that manage a context.
var gssControls = [...]string{1: "RPCSEC_GSS_INIT", "RPCSEC_GSS_CONTINUE_INIT", "RPCSEC_GSS_DESTROY"}

// gssControl returns the place of a call in gssControls, or 0.
func gssControl(cred wire.Auth) uint8 {
	if cred.Flavor != rpcsecGSS || len(cred.Body) < 8 {
		return 0
	}
	control := binary.BigEndian.Uint32(cred.Body[4:])
	if control >= uint32(len(gssControls)) {
		return 0
	}
	return uint8(control)
}

// unwrap returns the arguments or results in body, or nil if they are
// encrypted. The wrapping holds a number that changes with each retry.
func unwrap(body []byte, service uint8) []byte {
	switch {
	case service == gssIntegrity && len(body) >= 8:
		end := min(4+int64(binary.BigEndian.Uint32(body)), int64(len(body)))
		return body[8:max(8, end)]
	case service == gssIntegrity, service == gssPrivacy:
		return nil
	}
	return body
}

var acceptStatuses = [...]string{"SUCCESS", "PROG_UNAVAIL", "PROG_MISMATCH", "PROC_UNAVAIL", "GARBAGE_ARGS", "SYSTEM_ERR"}

func status(r *wire.Reply) string {
	switch {
	case r.Denied && r.Status == wire.RPCMismatch:
		return "RPC_MISMATCH"
	case r.Denied:
		return "AUTH_ERROR"
	case r.Status < uint32(len(acceptStatuses)):
		return acceptStatuses[r.Status]
	}
	return fmt.Sprintf("status %d", r.Status)
}
