// Package wire reads and writes the headers of ONC RPC messages and the records
// that carry them on a stream. Sections are those of RFC 5531.
//
// The server, the client, the fault proxy and the capture reader all share it.
// What it parses refers to the bytes that it was given.
package wire

import (
	"encoding/binary"
	"errors"

	"github.com/hapax-rpc/hapax/xdr"
)

// Version is the version of the RPC protocol itself.
const Version = 2

// MaxAuth bounds the body of a credential or a verifier (§8.2).
const MaxAuth = 400

// The values of msg_type and reply_stat (§9).
const (
	typeCall, typeReply = 0, 1
	accepted, denied    = 0, 1
)

// The values of accept_stat (§9).
const (
	Success = iota
	ProgUnavail
	ProgMismatch
	ProcUnavail
	GarbageArgs
	SystemErr
)

// The values of reject_stat (§9).
const (
	RPCMismatch = iota
	AuthError
)

// The ways in which bytes fail to be a message. After ErrVersion the XID is known,
// and after ErrCredential and ErrVerifier the procedure too.
var (
	ErrShort      = errors.New("message is too short for its header")
	ErrKind       = errors.New("not that kind of RPC message")
	ErrVersion    = errors.New("RPC version is not 2")
	ErrCredential = errors.New("credential is over 400 bytes")
	ErrVerifier   = errors.New("verifier is over 400 bytes")
)

// Auth is a credential or a verifier. The zero value is AUTH_NONE.
type Auth struct {
	Flavor uint32
	Body   []byte
}

// parse reads a from the start of b and returns the rest.
func (a *Auth) parse(b []byte, tooLong error) ([]byte, error) {
	if len(b) < 8 {
		return nil, ErrShort
	}
	a.Flavor = word(b, 0)
	n := word(b, 1)
	if n > MaxAuth {
		return nil, tooLong
	}
	b, padded := b[8:], int(n+3)&^3
	if len(b) < padded {
		return nil, ErrShort
	}
	a.Body = b[:n]
	return b[padded:], nil
}

func (a *Auth) encode(e *xdr.Encoder) {
	e.Uint32(a.Flavor)
	e.Opaque(a.Body, MaxAuth)
}

// word returns the i-th 32-bit word of b.
func word(b []byte, i int) uint32 { return binary.BigEndian.Uint32(b[4*i:]) }

// IsReply reports whether msg begins as a reply does.
func IsReply(msg []byte) bool { return len(msg) >= 8 && word(msg, 1) == typeReply }

// A Call is a call message.
type Call struct {
	XID                         uint32
	Program, Version, Procedure uint32
	Cred, Verf                  Auth
	Args                        []byte
}

// ParseCall parses a call with a credential of any flavor.
func ParseCall(msg []byte) (c Call, err error) {
	err = c.Parse(msg)
	return c, err
}

// Parse is ParseCall in place, which saves the server a copy.
func (c *Call) Parse(msg []byte) (err error) {
	switch {
	case len(msg) >= 8 && word(msg, 1) != typeCall:
		return ErrKind
	case len(msg) < 24:
		return ErrShort
	}
	c.XID = word(msg, 0)
	if word(msg, 2) != Version {
		c.Program = 0
		c.Version = 0
		c.Procedure = 0
		return ErrVersion
	}
	c.Program = word(msg, 3)
	c.Version = word(msg, 4)
	c.Procedure = word(msg, 5)
	msg, err = c.Cred.parse(msg[24:], ErrCredential)
	if err != nil {
		return err
	}
	c.Args, err = c.Verf.parse(msg, ErrVerifier)
	return err
}

// EncodeXDR writes the header, and Args after it.
func (c *Call) EncodeXDR(e *xdr.Encoder) {
	c.EncodeSigned(e)
	c.EncodeRest(e)
}

// SignedSize is the length of what a verifier may sign: from the XID through the credential.
func (c *Call) SignedSize() int { return 32 + (len(c.Cred.Body)+3)&^3 }

// EncodeSigned writes that part of the header.
func (c *Call) EncodeSigned(e *xdr.Encoder) {
	for _, w := range [...]uint32{c.XID, typeCall, Version, c.Program, c.Version, c.Procedure} {
		e.Uint32(w)
	}
	c.Cred.encode(e)
}

// EncodeRest writes the verifier and Args.
func (c *Call) EncodeRest(e *xdr.Encoder) {
	c.Verf.encode(e)
	e.FixedOpaque(c.Args)
}

// A Reply is a reply message. The zero value is a success.
type Reply struct {
	XID       uint32
	Denied    bool
	Status    uint32 // a reject_stat if Denied, else an accept_stat
	Verf      Auth   // absent if Denied
	Low, High uint32 // the versions on offer, after ProgMismatch or RPCMismatch
	Auth      uint32 // the auth_stat, after AuthError
	Results   []byte // after Success
}

// SuccessSize is the length of what AppendSuccess appends.
const SuccessSize = 24

// AppendSuccess appends the header of the usual reply: a success with no verifier.
func AppendSuccess(dst []byte, xid uint32) []byte {
	const rest = "\x00\x00\x00\x01" + "\x00\x00\x00\x00" + // REPLY, MSG_ACCEPTED
		"\x00\x00\x00\x00\x00\x00\x00\x00" + "\x00\x00\x00\x00" // AUTH_NONE, SUCCESS
	return append(binary.BigEndian.AppendUint32(dst, xid), rest...)
}

// OK reports whether the call succeeded.
func (r *Reply) OK() bool { return !r.Denied && r.Status == Success }

func (r *Reply) hasVersions() bool {
	return r.Denied && r.Status == RPCMismatch || !r.Denied && r.Status == ProgMismatch
}

// ParseReply parses a reply. An accept_stat that it does not know is kept.
func ParseReply(msg []byte) (r Reply, err error) {
	switch {
	case len(msg) >= 8 && word(msg, 1) != typeReply, len(msg) >= 12 && word(msg, 2) > denied:
		return r, ErrKind
	case len(msg) < 12:
		return r, ErrShort
	}
	r.XID = word(msg, 0)
	r.Denied = word(msg, 2) == denied
	msg = msg[12:]
	if !r.Denied {
		msg, err = r.Verf.parse(msg, ErrVerifier)
		if err != nil {
			return r, err
		}
	}
	var d xdr.Decoder
	d.Reset(msg)
	r.Status = d.Uint32()
	switch {
	case r.OK():
		r.Results = d.Rest()
	case r.hasVersions():
		r.Low = d.Uint32()
		r.High = d.Uint32()
	case r.Denied && r.Status == AuthError:
		r.Auth = d.Uint32()
	case r.Denied:
		return r, ErrKind
	}
	if d.Err() != nil {
		return r, ErrShort
	}
	return r, nil
}

// EncodeXDR writes the header, and Results after it.
func (r *Reply) EncodeXDR(e *xdr.Encoder) {
	e.Uint32(r.XID)
	e.Uint32(typeReply)
	if r.Denied {
		e.Uint32(denied)
	} else {
		e.Uint32(accepted)
		r.Verf.encode(e)
	}
	e.Uint32(r.Status)
	switch {
	case r.OK():
		e.FixedOpaque(r.Results)
	case r.hasVersions():
		e.Uint32(r.Low)
		e.Uint32(r.High)
	case r.Denied:
		e.Uint32(r.Auth)
	}
}
