package krb5

// The server's side of a handshake (RFC 4120 §3.2.3 and §3.2.4).

import (
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"

	"github.com/jcmturner/gofork/encoding/asn1"
	"github.com/jcmturner/gokrb5/v8/asn1tools"
	"github.com/jcmturner/gokrb5/v8/iana"
	"github.com/jcmturner/gokrb5/v8/iana/asnAppTag"
	"github.com/jcmturner/gokrb5/v8/iana/errorcode"
	"github.com/jcmturner/gokrb5/v8/iana/flags"
	"github.com/jcmturner/gokrb5/v8/iana/keyusage"
	"github.com/jcmturner/gokrb5/v8/iana/msgtype"
	"github.com/jcmturner/gokrb5/v8/messages"
	"github.com/jcmturner/gokrb5/v8/types"
)

// MaxSkew is how far the clocks of a client and a server may differ.
const MaxSkew = 5 * time.Minute

// Accepted is a handshake that the server has agreed to.
type Accepted struct {
	Session   *Session
	Principal string
	Expires   time.Time
	Reply     []byte // the token for the client, if it asked for one

	// ID is the same for every replay of the client's token, however that is wrapped.
	ID [sha256.Size]byte
}

// Accept checks a client's first token. The caller must look out for replays, for
// twice MaxSkew. from is the client's address, if it has one.
func (k *Keytab) Accept(token []byte, from netip.Addr, now time.Time) (*Accepted, *Refusal) {
	message, ok := unframe(tokenRequest, token)
	if !ok {
		return nil, refuse(errorcode.KRB_AP_ERR_MSG_TYPE, "the token is not a Kerberos 5 request")
	}
	var request messages.APReq
	if contain(func() error { return request.Unmarshal(message) }) != nil || request.PVNO != iana.PVNO {
		return nil, refuse(errorcode.KRB_AP_ERR_MSG_TYPE, "the request is malformed")
	}
	ticket, refusal := k.openTicket(&request.Ticket)
	if refusal != nil {
		return nil, refusal
	}
	if refusal := checkTicket(ticket, from, now); refusal != nil {
		return nil, refusal
	}
	sessionKey, err := keyOf(ticket.Key)
	if err != nil {
		return nil, refuse(errorcode.KDC_ERR_ETYPE_NOSUPP, "the ticket's session key: %v", err)
	}
	var proof types.Authenticator
	if sessionKey.decode(keyusage.AP_REQ_AUTHENTICATOR, request.EncryptedAuthenticator, proof.Unmarshal) != nil {
		return nil, refuse(errorcode.KRB_AP_ERR_BAD_INTEGRITY, "the authenticator was not made with the ticket's key")
	}
	if refusal := checkProof(&proof, ticket, now); refusal != nil {
		return nil, refusal
	}
	clientKey := sessionKey
	if proof.SubKey.KeyType != 0 {
		clientKey, err = keyOf(proof.SubKey)
	}
	if err != nil {
		return nil, refuse(errorcode.KDC_ERR_ETYPE_NOSUPP, "the client's subkey: %v", err)
	}

	accepted := &Accepted{
		Principal: nameOf(ticket.CName, ticket.CRealm),
		Expires:   ticket.EndTime,
		ID:        sha256.Sum256(request.EncryptedAuthenticator.Cipher),
	}
	if request.APOptions.At(flags.APOptionMutualRequired) == 0 {
		accepted.Session = newSession(clientKey, true, false, uint64(uint32(proof.SeqNumber)))
		return accepted, nil
	}
	subkey, number := clientKey.newKey(), firstNumber()
	accepted.Session = newSession(subkey, true, true, uint64(number))
	accepted.Reply = replyToken(sessionKey, messages.EncAPRepPart{
		CTime: proof.CTime.UTC(), Cusec: proof.Cusec, Subkey: subkey.encoded(), SequenceNumber: number,
	})
	return accepted, nil
}

// decode decrypts data, and gives it to one of gokrb5's parsers.
func (k key) decode(usage uint32, data types.EncryptedData, unmarshal func([]byte) error) error {
	plain, err := k.decrypt(usage, data)
	if err != nil {
		return err
	}
	return contain(func() error { return unmarshal(plain) })
}

// openTicket returns the part of a ticket that the KDC vouches for.
func (k *Keytab) openTicket(ticket *messages.Ticket) (*messages.EncTicketPart, *Refusal) {
	service := nameOf(ticket.SName, ticket.Realm)
	entries := k.entries[service]
	if entries == nil {
		return nil, refuse(errorcode.KRB_AP_ERR_NOT_US, "the keytab has no key for %.200q", service)
	}
	sealed := ticket.EncPart
	refusal := refuse(errorcode.KRB_AP_ERR_BADKEYVER, "the keytab has no AES key of version %d and type %d for %s", sealed.KVNO, sealed.EType, service)
	for _, e := range entries {
		if e.key.id != sealed.EType || sealed.KVNO != 0 && e.version != uint32(sealed.KVNO) {
			continue
		}
		part := new(messages.EncTicketPart)
		if e.key.decode(keyusage.KDC_REP_TICKET, sealed, part.Unmarshal) == nil {
			return part, nil
		}
		refusal = refuse(errorcode.KRB_AP_ERR_BAD_INTEGRITY, "the ticket was not made with the key of %s", service)
	}
	return nil, refusal
}

func checkTicket(ticket *messages.EncTicketPart, from netip.Addr, now time.Time) *Refusal {
	client := nameOf(ticket.CName, ticket.CRealm)
	isFrom := func(a types.HostAddress) bool { return slices.Equal(a.Address, from.AsSlice()) }
	switch {
	case ticket.Flags.At(flags.Invalid) != 0 || ticket.StartTime.Sub(now) > MaxSkew:
		return refuse(errorcode.KRB_AP_ERR_TKT_NYV, "the ticket of %q is not valid yet", client)
	case !now.Before(ticket.EndTime):
		return refuse(errorcode.KRB_AP_ERR_TKT_EXPIRED, "the ticket of %q has expired", client)
	case len(ticket.CAddr) > 0 && from.IsValid() && !slices.ContainsFunc(ticket.CAddr, isFrom):
		return refuse(errorcode.KRB_AP_ERR_BADADDR, "the ticket of %q is for other addresses", client)
	case len(ticket.Transited.Contents) > 0 && ticket.Flags.At(flags.TransitedPolicyChecked) == 0:
		return refuse(errorcode.KDC_ERR_PATH_NOT_ACCEPTED, "the KDC has not checked the realms that the ticket of %q came through", client)
	case slices.Equal(ticket.CName.NameString, []string{"WELLKNOWN", "ANONYMOUS"}):
		return refuse(errorcode.KDC_ERR_POLICY, "the ticket is anonymous")
	}
	return nil
}

// checkProof checks an authenticator. The client wrote it, so it must agree with the ticket.
func checkProof(proof *types.Authenticator, ticket *messages.EncTicketPart, now time.Time) *Refusal {
	claimed, client := nameOf(proof.CName, proof.CRealm), nameOf(ticket.CName, ticket.CRealm)
	skew := proof.CTime.Sub(now).Abs()
	switch {
	case claimed != client:
		return refuse(errorcode.KRB_AP_ERR_BADMATCH, "the client claims to be %.200q, with a ticket of %q", claimed, client)
	case skew > MaxSkew:
		return refuse(errorcode.KRB_AP_ERR_SKEW, "the clock of %q is off by %v", client, skew.Round(time.Second))
	case proof.Cksum.CksumType != checksumGSS || len(proof.Cksum.Checksum) < checksumGSSSize:
		return refuse(errorcode.KRB_AP_ERR_INAPP_CKSUM, "the authenticator of %q was not made for GSS-API", client)
	}
	return nil
}

// firstNumber is not 0, which ASN.1 would leave out, nor so high that peers take it for negative.
func firstNumber() int64 { return 1 + rand.Int64N(1<<30) }

func replyToken(sessionKey key, part messages.EncAPRepPart) []byte {
	plain := asn1tools.AddASNAppTag(must(asn1.Marshal(part)), asnAppTag.EncAPRepPart)
	reply := messages.APRep{PVNO: iana.PVNO, MsgType: msgtype.KRB_AP_REP, EncPart: sessionKey.encrypt(keyusage.AP_REP_ENCPART, plain)}
	return frame(tokenReply, asn1tools.AddASNAppTag(must(asn1.Marshal(reply)), asnAppTag.APREP))
}

func refuse(code int32, format string, args ...any) *Refusal {
	return &Refusal{code, fmt.Sprintf(format, args...)}
}
