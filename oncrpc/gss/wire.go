package gss

// The messages of RFC 2203 §5.

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/oncrpc/gss/internal/krb5"
	"github.com/hapax-rpc/hapax/xdr"
)

// Flavor is RPCSEC_GSS, the flavor of a call that this package protects.
const Flavor oncrpc.Flavor = 6

// A Security is how much of a call and its reply is protected. RFC 2203 calls it a service.
type Security uint32

// The levels of security, from the weakest. Their names are those of NFS's "sec" option.
const (
	Krb5  Security = iota + 1 // the header is signed, which proves who calls
	Krb5i                     // arguments and results are signed too
	Krb5p                     // arguments and results are encrypted too
)

// String returns "krb5", "krb5i" or "krb5p".
func (s Security) String() string {
	if !s.isValid() {
		return fmt.Sprintf("Security(%d)", uint32(s))
	}
	return [...]string{Krb5: "krb5", Krb5i: "krb5i", Krb5p: "krb5p"}[s]
}

func (s Security) isValid() bool { return Krb5 <= s && s <= Krb5p }

const (
	version = 1

	maxNumber = 1 << 31 // sequence numbers are below it
	maxHandle = 380     // what a credential has space for
)

// What a call is for.
const (
	stepData = iota
	stepInit
	stepContinueInit
	stepDestroy
)

var (
	errCredProblem  = &oncrpc.Error{Status: oncrpc.AuthError, Auth: 13} // RPCSEC_GSS_CREDPROBLEM
	errCtxProblem   = &oncrpc.Error{Status: oncrpc.AuthError, Auth: 14} // RPCSEC_GSS_CTXPROBLEM
	errBadCred      = &oncrpc.Error{Status: oncrpc.AuthError, Auth: oncrpc.AuthBadCred}
	errRejectedCred = &oncrpc.Error{Status: oncrpc.AuthError, Auth: oncrpc.AuthRejectedCred}

	errWrongNumber = errors.New("the body has another call's sequence number")
)

// A credential is rpc_gss_cred_t.
type credential struct {
	version, step, number uint32
	security              Security
	handle                []byte
}

func (c *credential) append(dst []byte) []byte {
	var e xdr.Encoder
	e.Reset(dst)
	e.Uint32(c.version)
	e.Uint32(c.step)
	e.Uint32(c.number)
	e.Uint32(uint32(c.security))
	e.Opaque(c.handle, maxHandle)
	return e.Bytes()
}

func parseCredential(body []byte) (c credential, ok bool) {
	d := borrow(body)
	c.version = d.Uint32()
	c.step = d.Uint32()
	c.number = d.Uint32()
	c.security = Security(d.Uint32())
	c.handle = d.Opaque(maxHandle)
	return c, d.Err() == nil
}

// borrow returns a decoder whose opaques are views of b.
func borrow(b []byte) (d xdr.Decoder) {
	d.Reset(b)
	d.Borrow()
	return d
}

// An initResult is rpc_gss_init_res. Its major status is 0 if there is a context.
type initResult struct {
	handle               []byte
	major, minor, window uint32
	token                []byte
}

func (r *initResult) encode(e *xdr.Encoder) {
	e.Opaque(r.handle, maxHandle)
	e.Uint32(r.major)
	e.Uint32(r.minor)
	e.Uint32(r.window)
	e.Opaque(r.token, krb5.MaxToken)
}

func parseInitResult(results []byte) (r initResult, err error) {
	var d xdr.Decoder
	d.Reset(results)
	r.handle = d.Opaque(maxHandle)
	r.major = d.Uint32()
	r.minor = d.Uint32()
	r.window = d.Uint32()
	r.token = d.Opaque(krb5.MaxToken)
	return r, d.Err()
}

// signNumber returns a reply's verifier, which signs a sequence number or the window.
// It works in buf, and needs four bytes more than a MIC.
func signNumber(s *krb5.Session, buf []byte, number uint32) oncrpc.OpaqueAuth {
	buf = binary.BigEndian.AppendUint32(buf[:0], number)
	return oncrpc.OpaqueAuth{Flavor: Flavor, Body: s.AppendMIC(buf, buf)[4:]}
}

// signsNumber reports whether signNumber made a verifier. It works in four bytes of buf.
func signsNumber(s *krb5.Session, buf []byte, verifier oncrpc.OpaqueAuth, number uint32) bool {
	return verifier.Flavor == Flavor && s.VerifyMIC(binary.BigEndian.AppendUint32(buf[:0], number), verifier.Body) == nil
}

// overhead is the most that wrap adds to arguments or results.
func (sec Security) overhead(s *krb5.Session) int {
	const length, number, padding = 4, 4, 3
	switch sec {
	case Krb5i:
		return length + number + padding + length + s.MICSize()
	case Krb5p:
		return length + number + padding + s.WrapOverhead()
	}
	return 0
}

// wrap appends arguments or results as Krb5i or Krb5p sends them (§5.3.2).
func (sec Security) wrap(s *krb5.Session, dst []byte, number uint32, plain []byte) []byte {
	size := 4 + len(plain)
	if sec == Krb5p {
		size += s.WrapOverhead()
	}
	dst = binary.BigEndian.AppendUint32(dst, uint32(size))
	padding := "\x00\x00\x00"[:-size&3]
	if sec == Krb5p {
		var prefix [4]byte
		binary.BigEndian.PutUint32(prefix[:], number)
		return append(s.AppendWrap(dst, prefix[:], plain), padding...)
	}
	dst = binary.BigEndian.AppendUint32(dst, number)
	dst = append(dst, plain...)
	signed := dst[len(dst)-size:]
	dst = append(dst, padding...)
	dst = binary.BigEndian.AppendUint32(dst, uint32(s.MICSize()))
	return s.AppendMIC(dst, signed)
}

// unwrap returns the plain form of a body, and leaves the body as it is. Krb5p decrypts
// into buf, which should be as long.
func (sec Security) unwrap(s *krb5.Session, buf []byte, number uint32, body []byte) (plain []byte, err error) {
	if sec == Krb5 {
		return body, nil
	}
	d := borrow(body)
	data := d.Opaque(xdr.Unbounded) // if it is cut short, then empty, which no token is
	if sec == Krb5i {
		err = s.VerifyMIC(data, d.Opaque(xdr.Unbounded))
	} else {
		data, err = s.Unwrap(buf, data)
	}
	if err != nil {
		return nil, err
	}
	if len(data) < 4 || binary.BigEndian.Uint32(data) != number {
		return nil, errWrongNumber
	}
	return data[4:], nil
}
