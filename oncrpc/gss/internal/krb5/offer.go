package krb5

// The client's side of a handshake (RFC 4120 §3.2.2 and §3.2.5).

import (
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/jcmturner/gokrb5/v8/iana"
	"github.com/jcmturner/gokrb5/v8/iana/flags"
	"github.com/jcmturner/gokrb5/v8/iana/keyusage"
	"github.com/jcmturner/gokrb5/v8/iana/msgtype"
	"github.com/jcmturner/gokrb5/v8/messages"
	"github.com/jcmturner/gokrb5/v8/types"
)

// What a client asks for (RFC 4121 §4.1.1.1). RPCSEC_GSS forbids the checks of order and replay.
const wantMutual, wantPrivacy, wantIntegrity = 2, 16, 32

var errNotOurReply = errors.New("the server's token does not answer ours")

// A Ticket lets its client prove itself to one service.
type Ticket struct {
	Expires time.Time

	client principal
	sealed messages.Ticket
	key    types.EncryptionKey
}

type principal struct {
	name  types.PrincipalName
	realm string
}

func (p principal) String() string { return nameOf(p.name, p.realm) }

// Service returns the principal that the ticket is for.
func (t *Ticket) Service() string { return nameOf(t.sealed.SName, t.sealed.Realm) }

// An Offer is the first half of a handshake.
type Offer struct {
	Token []byte

	sessionKey, subkey key
	proof              types.Authenticator
}

// Offer begins a handshake, in which the server must prove itself too.
func (t *Ticket) Offer(now time.Time) (*Offer, error) {
	sessionKey, err := keyOf(t.key)
	if err != nil {
		return nil, fmt.Errorf("the ticket for %s is of no use: %w; give the service AES keys", t.Service(), err)
	}
	checksum := make([]byte, checksumGSSSize)
	binary.LittleEndian.PutUint32(checksum, 16) // the length of the channel bindings, which are zeros
	binary.LittleEndian.PutUint32(checksum[20:], wantMutual|wantPrivacy|wantIntegrity)
	o := &Offer{sessionKey: sessionKey, subkey: sessionKey.newKey()}
	o.proof = types.Authenticator{
		AVNO:      iana.PVNO,
		CRealm:    t.client.realm,
		CName:     t.client.name,
		Cksum:     types.Checksum{CksumType: checksumGSS, Checksum: checksum},
		CTime:     now.UTC().Truncate(time.Second),
		Cusec:     now.Nanosecond() / 1000,
		SubKey:    o.subkey.encoded(),
		SeqNumber: firstNumber(),
	}
	o.Token, err = o.encode(t)
	return o, err
}

func (o *Offer) encode(t *Ticket) ([]byte, error) {
	proof, err := o.proof.Marshal()
	if err != nil {
		return nil, err
	}
	request := messages.APReq{
		PVNO:                   iana.PVNO,
		MsgType:                msgtype.KRB_AP_REQ,
		APOptions:              types.NewKrbFlags(),
		Ticket:                 t.sealed,
		EncryptedAuthenticator: o.sessionKey.encrypt(keyusage.AP_REQ_AUTHENTICATOR, proof),
	}
	types.SetFlag(&request.APOptions, flags.APOptionMutualRequired)
	message, err := request.Marshal()
	return frame(tokenRequest, message), err
}

// Finish checks that the server's token answers this offer.
func (o *Offer) Finish(token []byte) (*Session, error) {
	message, ok := unframe(tokenReply, token)
	var reply messages.APRep
	if !ok || contain(func() error { return reply.Unmarshal(message) }) != nil {
		return nil, errNotOurReply
	}
	var part messages.EncAPRepPart
	err := o.sessionKey.decode(keyusage.AP_REP_ENCPART, reply.EncPart, part.Unmarshal)
	if err != nil || !part.CTime.Equal(o.proof.CTime) || part.Cusec != o.proof.Cusec {
		return nil, errNotOurReply
	}
	number := uint64(o.proof.SeqNumber)
	if part.Subkey.KeyType == 0 {
		return newSession(o.subkey, false, false, number), nil
	}
	subkey, err := keyOf(part.Subkey)
	if err != nil {
		return nil, fmt.Errorf("the server's subkey: %w", err)
	}
	return newSession(subkey, false, true, number), nil
}
