package krb5

// The tokens that protect messages (RFC 4121 §4.2).

import (
	"bytes"
	"crypto/hmac"
	"encoding/binary"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/jcmturner/gokrb5/v8/iana/keyusage"
)

// A token's header is its kind, flags, five bytes that depend on the kind, and a number.
const (
	headerSize = 16

	kindMIC  = 0x0404
	kindWrap = 0x0504

	flagFromAcceptor   = 1
	flagSealed         = 2
	flagAcceptorSubkey = 4
	knownFlags         = 7

	micFiller  = "\xff\xff\xff\xff\xff"
	wrapFiller = "\xff\x00\x00\x00\x00" // then no padding, and no rotation
)

var errToken = errors.New("the token is malformed, or is not the peer's")

// A Session signs and seals messages between the two ends of a handshake. It is safe for
// concurrent use. It numbers its tokens but does not check the peer's numbers, since
// RPCSEC_GSS has a window of its own.
type Session struct {
	suite   *suite
	out, in direction
	number  atomic.Uint64 // of the next token
}

// A direction holds the keys of what one end sends.
type direction struct {
	flags         byte
	macs, sealers sync.Pool
}

// newSession returns one end's session, whose first token has the given number.
func newSession(k key, acceptor, acceptorSubkey bool, number uint64) *Session {
	s := &Session{suite: k.suite}
	s.number.Store(number)
	fromInitiator, fromAcceptor := &s.out, &s.in
	if acceptor {
		fromInitiator, fromAcceptor = &s.in, &s.out
	}
	var flags byte
	if acceptorSubkey {
		flags = flagAcceptorSubkey
	}
	fromInitiator.init(k, flags, keyusage.GSSAPI_INITIATOR_SIGN, keyusage.GSSAPI_INITIATOR_SEAL)
	fromAcceptor.init(k, flags|flagFromAcceptor, keyusage.GSSAPI_ACCEPTOR_SIGN, keyusage.GSSAPI_ACCEPTOR_SEAL)
	return s
}

// init derives each key once, when it is first needed: that takes twenty times as long
// as a checksum.
func (d *direction) init(k key, flags byte, signUsage, sealUsage uint32) {
	signKey := sync.OnceValue(func() []byte { return k.derive(signUsage, forChecksum) })
	sealKeys := sync.OnceValue(func() sealKeys { return k.sealKeys(sealUsage) })
	d.flags = flags
	d.macs.New = func() any { return k.newMAC(signKey()) }
	d.sealers.New = func() any { return sealKeys().sealer() }
}

// MICSize is the length of what AppendMIC appends.
func (s *Session) MICSize() int { return headerSize + s.suite.macSize }

// WrapOverhead is how much longer than its message a sealed token is.
func (s *Session) WrapOverhead() int { return 2*headerSize + block + s.suite.macSize }

func (s *Session) appendHeader(dst []byte, kind uint16, flags byte, filler string) []byte {
	dst = binary.BigEndian.AppendUint16(dst, kind)
	dst = append(dst, s.out.flags|flags)
	dst = append(dst, filler...)
	return binary.BigEndian.AppendUint64(dst, s.number.Add(1)-1)
}

// isPeers reports whether a token begins as one of its kind from the peer must.
func (s *Session) isPeers(token []byte, kind uint16, flags byte) bool {
	return len(token) >= headerSize && binary.BigEndian.Uint16(token) == kind &&
		token[2]&knownFlags == s.in.flags|flags && token[3] == 0xff
}

// AppendMIC appends a token that proves message to come from this end.
func (s *Session) AppendMIC(dst, message []byte) []byte {
	dst = s.appendHeader(dst, kindMIC, 0, micFiller)
	m := s.out.macs.Get().(*mac)
	defer s.out.macs.Put(m)
	return append(dst, m.sum(message, dst[len(dst)-headerSize:])...)
}

// VerifyMIC checks that token proves message to come from the peer.
func (s *Session) VerifyMIC(message, token []byte) error {
	if !s.isPeers(token, kindMIC, 0) {
		return errToken
	}
	m := s.in.macs.Get().(*mac)
	defer s.in.macs.Put(m)
	if !hmac.Equal(m.sum(message, token[:headerSize]), token[headerSize:]) {
		return errChecksum
	}
	return nil
}

// AppendWrap appends a sealed token whose message is prefix and then rest.
func (s *Session) AppendWrap(dst, prefix, rest []byte) []byte {
	dst = s.appendHeader(dst, kindWrap, flagSealed, wrapFiller)
	start := len(dst)
	dst = append(dst, zeroIV...)
	dst = append(dst, prefix...)
	dst = append(dst, rest...)
	dst = append(dst, dst[start-headerSize:start]...)
	sealer := s.out.sealers.Get().(*sealer)
	defer s.out.sealers.Put(sealer)
	return sealer.seal(dst, start)
}

// Unwrap returns the message of the peer's sealed token. It leaves the token as it is, and
// works in the memory of buf if that is as long.
func (s *Session) Unwrap(buf, token []byte) ([]byte, error) {
	if !s.isPeers(token, kindWrap, flagSealed) || len(token) < s.WrapOverhead() {
		return nil, errToken
	}
	header, body := token[:headerSize], token[headerSize:]
	padding := int(binary.BigEndian.Uint16(header[4:]))
	rotation := int(binary.BigEndian.Uint16(header[6:])) % len(body)
	buf = append(buf[:0], body[rotation:]...)
	buf = append(buf, body[:rotation]...)

	sealer := s.in.sealers.Get().(*sealer)
	defer s.in.sealers.Put(sealer)
	plain, err := sealer.open(buf)
	if err != nil {
		return nil, err
	}
	// The header's sealed copy vouches for all of it but the rotation.
	end := len(plain) - headerSize
	inner := plain[end:]
	if padding > end || !bytes.Equal(inner[:6], header[:6]) || !bytes.Equal(inner[8:], header[8:]) {
		return nil, errToken
	}
	return plain[:end-padding], nil
}
