package krb5

// What both ends of a handshake share (RFC 4121 §4.1): the tokens' frame, and names.

import (
	"bytes"
	"encoding/asn1"
	"fmt"
	"slices"
	"strings"

	"github.com/jcmturner/gokrb5/v8/types"
)

// MaxToken bounds a token of the handshake. Windows, whose tickets are the largest, has the same bound.
const MaxToken = 65535

// The two bytes that say which message a token holds.
const tokenRequest, tokenReply = "\x01\x00", "\x02\x00"

// checksumGSS is the type of an authenticator's "checksum" that holds GSS-API's flags.
const (
	checksumGSS     = 0x8003
	checksumGSSSize = 24
)

// mechanism is Kerberos 5's object identifier, 1.2.840.113554.1.2.2, in DER.
const mechanism = "\x06\x09\x2a\x86\x48\x86\xf7\x12\x01\x02\x02"

// frame makes a token of a message (RFC 2743 §3.1).
func frame(kind string, message []byte) []byte {
	content := slices.Concat([]byte(mechanism+kind), message)
	return must(asn1.Marshal(asn1.RawValue{Class: asn1.ClassApplication, IsCompound: true, Bytes: content}))
}

func unframe(kind string, token []byte) (message []byte, ok bool) {
	var v asn1.RawValue
	rest, err := asn1.Unmarshal(token, &v)
	if err != nil || len(rest) > 0 || v.Class != asn1.ClassApplication || v.Tag != 0 {
		return nil, false
	}
	return bytes.CutPrefix(v.Bytes, []byte(mechanism+kind))
}

var escaper = strings.NewReplacer(`\`, `\\`, "/", `\/`, "@", `\@`, "\x00", `\0`, "\n", `\n`, "\t", `\t`, "\b", `\b`)

// nameOf writes a principal as klist does. The escapes keep two principals from sharing a name.
func nameOf(name types.PrincipalName, realm string) string {
	parts := make([]string, len(name.NameString))
	for i, part := range name.NameString {
		parts[i] = escaper.Replace(part)
	}
	return strings.Join(parts, "/") + "@" + escaper.Replace(realm)
}

// contain runs code of gokrb5's, which answers some malformed input with a panic.
func contain(f func() error) (err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("malformed data (%v)", p)
		}
	}()
	return f()
}
