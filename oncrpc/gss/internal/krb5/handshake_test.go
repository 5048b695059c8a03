package krb5

import (
	"bytes"
	"encoding/binary"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jcmturner/gofork/encoding/asn1"
	"github.com/jcmturner/gokrb5/v8/asn1tools"
	"github.com/jcmturner/gokrb5/v8/crypto"
	"github.com/jcmturner/gokrb5/v8/iana/asnAppTag"
	"github.com/jcmturner/gokrb5/v8/iana/errorcode"
	"github.com/jcmturner/gokrb5/v8/iana/etypeID"
	"github.com/jcmturner/gokrb5/v8/iana/flags"
	"github.com/jcmturner/gokrb5/v8/iana/keyusage"
	"github.com/jcmturner/gokrb5/v8/messages"
	"github.com/jcmturner/gokrb5/v8/types"
)

var (
	noon    = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)
	here    = netip.MustParseAddr("127.0.0.1")
	alice   = principal{types.NewPrincipalName(1, "alice"), "A.TEST"}
	service = principal{types.NewPrincipalName(3, "kv/kv.test"), "A.TEST"}
)

// A forge makes the parts of a handshake, for a test to spoil. Its keys are fixed, so that
// all the processes of a fuzzer share them.
type forge struct {
	serviceKey key
	part       messages.EncTicketPart
}

func newForge(s *suite) *forge {
	return &forge{key{s, bytes.Repeat([]byte{1}, s.keySize)}, messages.EncTicketPart{
		Flags: types.NewKrbFlags(), Key: key{s, bytes.Repeat([]byte{2}, s.keySize)}.encoded(),
		CRealm: alice.realm, CName: alice.name, AuthTime: noon, EndTime: noon.Add(time.Hour),
	}}
}

func (f *forge) keytab() *Keytab {
	return &Keytab{entries: map[string][]keytabEntry{service.String(): {{service, 1, f.serviceKey}}}}
}

func (f *forge) plainTicket() []byte {
	return asn1tools.AddASNAppTag(must(asn1.Marshal(f.part)), asnAppTag.EncTicketPart)
}

func (f *forge) ticket() *Ticket {
	sealed := f.serviceKey.encrypt(keyusage.KDC_REP_TICKET, f.plainTicket())
	sealed.KVNO = 1
	return &Ticket{f.part.EndTime, alice, messages.Ticket{TktVNO: 5, Realm: service.realm, SName: service.name, EncPart: sealed}, f.part.Key}
}

func sessions(t testing.TB, s *suite) (client, server *Session) {
	f := newForge(s)
	offer := must(f.ticket().Offer(noon))
	accepted, refusal := f.keytab().Accept(offer.Token, here, noon)
	if refusal != nil || accepted.Principal != "alice@A.TEST" || !accepted.Expires.Equal(f.part.EndTime) {
		t.Fatalf("%+v, %+v", accepted, refusal)
	}
	return must(offer.Finish(accepted.Reply)), accepted.Session
}

func TestCiphersAgreeWithGokrb5(t *testing.T) {
	for _, s := range suites {
		k, theirs := s.newKey(), must(crypto.GetEtype(s.id))
		for size := range 70 {
			plain := s.newKey().value[:1]
			plain = bytes.Repeat(plain, size)
			if got, err := theirs.DecryptMessage(k.value, k.encrypt(9, plain).Cipher, 9); err != nil || !bytes.Equal(got, plain) {
				t.Fatalf("type %d, %d bytes: gokrb5 decrypts %x, %v", s.id, size, got, err)
			}
			sealed := must(crypto.GetEncryptedData(plain, k.encoded(), 9, 0))
			if got, err := k.decrypt(9, sealed); err != nil || !bytes.Equal(got, plain) {
				t.Fatalf("type %d, %d bytes: we decrypt %x, %v", s.id, size, got, err)
			}
			if want := must(theirs.GetChecksumHash(k.value, plain, 9)); !bytes.Equal(k.newMAC(k.derive(9, forChecksum)).sum(plain, nil), want) {
				t.Fatalf("type %d, %d bytes: the checksums differ", s.id, size)
			}
		}
	}
}

func TestTokens(t *testing.T) {
	message := []byte("a message of some length")
	for _, s := range suites {
		client, server := sessions(t, &s)
		mic, sealed := client.AppendMIC(nil, message), client.AppendWrap(nil, message[:4], message[4:])
		opens := func(by *Session, token []byte) bool {
			plain, err := by.Unwrap(nil, token)
			return err == nil && bytes.Equal(plain, message)
		}
		if server.VerifyMIC(message, mic) != nil || !opens(server, sealed) || len(mic) != client.MICSize() || len(sealed) != len(message)+client.WrapOverhead() {
			t.Fatalf("type %d: true tokens fail", s.id)
		}
		if client.VerifyMIC(message, mic) == nil || opens(client, sealed) {
			t.Errorf("type %d: a token passes when it is sent back", s.id)
		}
		spoil := func(token []byte, passes func([]byte) bool) {
			for i := range token {
				changed := slices.Clone(token)
				changed[i] ^= 0x10
				if passes(changed) || passes(token[:i]) {
					t.Errorf("type %d: a token passes though changed or cut at byte %d", s.id, i)
				}
			}
		}
		spoil(mic, func(token []byte) bool { return server.VerifyMIC(message, token) == nil })
		spoil(sealed, func(token []byte) bool {
			_, err := server.Unwrap(nil, token)
			return err == nil
		})

		// Windows pads and rotates.
		header := slices.Clone(sealed[:headerSize])
		header[5] = 3
		body := client.out.sealers.Get().(*sealer).seal(slices.Concat(zeroIV, message, []byte("pad"), header), 0)
		for _, rotation := range []int{0, 28, len(body), len(body) + 5} {
			binary.BigEndian.PutUint16(header[6:], uint16(rotation))
			cut := len(body) - rotation%len(body)
			if !opens(server, slices.Concat(header, body[cut:], body[:cut])) {
				t.Errorf("type %d: a token that is rotated by %d fails", s.id, rotation)
			}
		}
	}
}

func TestNoKeyOrConfounderComesTwice(t *testing.T) {
	f := newForge(&suites[0])
	k, message := f.serviceKey, []byte("a message")
	if bytes.Equal(k.encrypt(9, message).Cipher, k.encrypt(9, message).Cipher) {
		t.Error("one message has the same ciphertext twice")
	}

	// After a restart, a server takes a recorded token for a new one.
	offer := must(f.ticket().Offer(noon))
	first, _ := f.keytab().Accept(offer.Token, here, noon)
	replayed, _ := f.keytab().Accept(offer.Token, here, noon)
	if replayed.Session.VerifyMIC(message, must(offer.Finish(first.Reply)).AppendMIC(nil, message)) == nil {
		t.Error("a replayed token gives the same key")
	}
}

// A client that asks for no proof from the server gets no token, and its own subkey stands.
func TestAHandshakeThatIsNotMutual(t *testing.T) {
	f := newForge(&suites[0])
	offer := must(f.ticket().Offer(noon))
	message, _ := unframe(tokenRequest, offer.Token)
	var request messages.APReq
	if err := request.Unmarshal(message); err != nil {
		t.Fatal(err)
	}
	request.APOptions = types.NewKrbFlags()
	accepted, refusal := f.keytab().Accept(frame(tokenRequest, must(request.Marshal())), here, noon)
	if refusal != nil || accepted.Reply != nil {
		t.Fatalf("%+v, %+v", accepted, refusal)
	}
	if err := accepted.Session.VerifyMIC(message, newSession(offer.subkey, false, false, 1).AppendMIC(nil, message)); err != nil {
		t.Error(err)
	}
	if mutual, _ := f.keytab().Accept(offer.Token, here, noon); mutual.ID != accepted.ID {
		t.Error("a replay with other options, which nothing signs, passes for a new token")
	}
}

func TestAcceptRefuses(t *testing.T) {
	type part = messages.EncTicketPart
	rc4 := types.EncryptionKey{KeyType: etypeID.RC4_HMAC, KeyValue: make([]byte, 16)}
	for _, c := range []struct {
		name   string
		part   func(*part)
		sealed func(*messages.Ticket)
		proof  func(*types.Authenticator)
		want   int32
	}{
		{name: "a claimed realm", proof: func(a *types.Authenticator) { a.CRealm = "B.TEST" }, want: errorcode.KRB_AP_ERR_BADMATCH},
		{name: "a claimed name", proof: func(a *types.Authenticator) { a.CName = service.name }, want: errorcode.KRB_AP_ERR_BADMATCH},
		{name: "a slow clock", proof: func(a *types.Authenticator) { a.CTime = noon.Add(-MaxSkew - time.Second) }, want: errorcode.KRB_AP_ERR_SKEW},
		{name: "a fast clock", proof: func(a *types.Authenticator) { a.CTime = noon.Add(MaxSkew + time.Second) }, want: errorcode.KRB_AP_ERR_SKEW},
		{name: "another protocol's proof", proof: func(a *types.Authenticator) { a.Cksum = types.Checksum{} }, want: errorcode.KRB_AP_ERR_INAPP_CKSUM},
		{name: "a weak subkey", proof: func(a *types.Authenticator) { a.SubKey = rc4 }, want: errorcode.KDC_ERR_ETYPE_NOSUPP},
		{name: "a short subkey", proof: func(a *types.Authenticator) { a.SubKey.KeyValue = []byte{1} }, want: errorcode.KDC_ERR_ETYPE_NOSUPP},
		{name: "an expired ticket", part: func(p *part) { p.EndTime = noon }, want: errorcode.KRB_AP_ERR_TKT_EXPIRED},
		{name: "a postdated ticket", part: func(p *part) { p.StartTime = noon.Add(10 * time.Minute) }, want: errorcode.KRB_AP_ERR_TKT_NYV},
		{name: "an invalid ticket", part: func(p *part) { types.SetFlag(&p.Flags, flags.Invalid) }, want: errorcode.KRB_AP_ERR_TKT_NYV},
		{name: "another address", part: func(p *part) { p.CAddr = types.HostAddresses{{AddrType: 2, Address: []byte{127, 0, 0, 2}}} }, want: errorcode.KRB_AP_ERR_BADADDR},
		{name: "an unchecked path", part: func(p *part) { p.Transited.Contents = []byte("B.TEST") }, want: errorcode.KDC_ERR_PATH_NOT_ACCEPTED},
		{name: "no name", part: func(p *part) { p.CName = types.NewPrincipalName(11, "WELLKNOWN/ANONYMOUS") }, want: errorcode.KDC_ERR_POLICY},
		{name: "a weak session key", part: func(p *part) { p.Key = rc4 }, want: errorcode.KDC_ERR_ETYPE_NOSUPP},
		{name: "another service", sealed: func(t *messages.Ticket) { t.SName.NameString = nil }, want: errorcode.KRB_AP_ERR_NOT_US},
		{name: "another key version", sealed: func(t *messages.Ticket) { t.EncPart.KVNO = 2 }, want: errorcode.KRB_AP_ERR_BADKEYVER},
		{name: "a short ciphertext", sealed: func(t *messages.Ticket) { t.EncPart.Cipher = t.EncPart.Cipher[:5] }, want: errorcode.KRB_AP_ERR_BAD_INTEGRITY},
		{name: "a ticket in clear text", want: errorcode.KRB_AP_ERR_BAD_INTEGRITY, sealed: func(t *messages.Ticket) {
			t.EncPart.Cipher = make([]byte, 100)
			t.DecryptedEncPart = newForge(&suites[0]).part // gokrb5 reads this field from the wire
		}},
	} {
		f := newForge(&suites[0])
		offer := must(f.ticket().Offer(noon))
		if c.part != nil {
			c.part(&f.part)
		}
		ticket := f.ticket()
		if c.sealed != nil {
			c.sealed(&ticket.sealed)
		}
		if c.proof != nil {
			c.proof(&offer.proof)
		}
		if _, refusal := f.keytab().Accept(must(offer.encode(ticket)), here, noon); refusal == nil || refusal.Code != c.want {
			t.Errorf("%s: got %+v, want %s", c.name, refusal, errorcode.Lookup(c.want))
		}
	}
}

func TestAcceptRefusesWhatNothingSigns(t *testing.T) {
	f := newForge(&suites[0])
	token := must(f.ticket().Offer(noon)).Token
	message, _ := unframe(tokenRequest, token)
	var request messages.APReq
	if err := request.Unmarshal(message); err != nil {
		t.Fatal(err)
	}
	request.EncryptedAuthenticator.EType = etypeID.RC4_HMAC
	for name, spoilt := range map[string][]byte{
		"bytes behind the token": append(slices.Clone(token), 0),
		"another tag":            append([]byte{token[0] + 1}, token[1:]...),
		"another key type":       frame(tokenRequest, must(request.Marshal())),
	} {
		if _, refusal := f.keytab().Accept(spoilt, here, noon); refusal == nil {
			t.Errorf("%s: accepted", name)
		}
	}
}

func TestFinishRefusesTheReplyToAnotherOffer(t *testing.T) {
	f := newForge(&suites[0])
	accepted, _ := f.keytab().Accept(must(f.ticket().Offer(noon)).Token, here, noon)
	for _, later := range []time.Duration{time.Microsecond, time.Second} {
		if _, err := must(f.ticket().Offer(noon.Add(later))).Finish(accepted.Reply); err == nil {
			t.Errorf("an offer %v later took it", later)
		}
	}
}

func TestASkewedClockIsExplained(t *testing.T) {
	f := newForge(&suites[0])
	_, refusal := f.keytab().Accept(must(f.ticket().Offer(noon.Add(time.Hour))).Token, here, noon)
	major, minor := refusal.Status()
	if err := Explain("kv", major, minor); !strings.HasSuffix(err.Error(), "set the clocks") {
		t.Error(err)
	}
}

func TestPrincipalsShareNoName(t *testing.T) {
	names := map[string]bool{}
	for _, parts := range [][]string{{"a", "b", "R"}, {"a/b", "R"}, {`a\`, "b", "R"}, {"a@b", "R"}, {"a", "b@R"}} {
		last := len(parts) - 1
		names[nameOf(types.PrincipalName{NameString: parts[:last]}, parts[last])] = true
	}
	if len(names) != 5 {
		t.Error(names)
	}
}

func FuzzTokens(f *testing.F) {
	forge := newForge(&suites[0])
	offer := must(forge.ticket().Offer(noon))
	accepted, _ := forge.keytab().Accept(offer.Token, here, noon)
	client := must(offer.Finish(accepted.Reply))
	for _, token := range [][]byte{offer.Token, accepted.Reply, client.AppendMIC(nil, nil), client.AppendWrap(nil, nil, nil)} {
		f.Add(token)
	}
	f.Fuzz(func(t *testing.T, token []byte) {
		if a, _ := forge.keytab().Accept(token, here, noon); a != nil && a.Principal != alice.String() {
			t.Errorf("accepted as %q", a.Principal)
		}
		offer.Finish(token)
		accepted.Session.VerifyMIC(nil, token)
		if plain, err := accepted.Session.Unwrap(nil, token); err == nil && len(plain) > 0 {
			t.Errorf("unwrapped %q", plain)
		}
	})
}

// FuzzSealedParts reaches the parsers that lie behind the ciphers.
func FuzzSealedParts(f *testing.F) {
	forge := newForge(&suites[0])
	offer := must(forge.ticket().Offer(noon))
	f.Add(forge.plainTicket(), must(offer.proof.Marshal()))
	f.Fuzz(func(t *testing.T, ticket, proof []byte) {
		request := messages.APReq{PVNO: 5, MsgType: 14, APOptions: types.NewKrbFlags(), Ticket: forge.ticket().sealed}
		types.SetFlag(&request.APOptions, flags.APOptionMutualRequired)
		request.Ticket.EncPart = forge.serviceKey.encrypt(keyusage.KDC_REP_TICKET, ticket)
		request.EncryptedAuthenticator = offer.sessionKey.encrypt(keyusage.AP_REQ_AUTHENTICATOR, proof)
		a, _ := forge.keytab().Accept(frame(tokenRequest, must(request.Marshal())), here, noon)
		if a != nil && bytes.Equal(ticket, forge.plainTicket()) && a.Principal != alice.String() {
			t.Errorf("accepted as %q", a.Principal)
		}
	})
}
