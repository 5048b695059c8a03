package krb5

// AES with ciphertext stealing and an HMAC: RFC 3962 with SHA-1, and RFC 8009 with SHA-2.

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/sha512"
	"crypto/subtle"
	"encoding/binary"
	"errors"
	"fmt"
	"hash"
	"slices"

	"github.com/jcmturner/gokrb5/v8/crypto"
	"github.com/jcmturner/gokrb5/v8/iana/etypeID"
	"github.com/jcmturner/gokrb5/v8/types"
)

const block = aes.BlockSize

var errChecksum = errors.New("the checksum is wrong")

// A suite is a key type.
type suite struct {
	id               int32
	keySize, macSize int
	hash             func() hash.Hash
	macsCiphertext   bool // rather than the plaintext
}

// suites are in the order of preference.
var suites = []suite{
	{etypeID.AES256_CTS_HMAC_SHA1_96, 32, 12, sha1.New, false},
	{etypeID.AES128_CTS_HMAC_SHA1_96, 16, 12, sha1.New, false},
	{etypeID.AES256_CTS_HMAC_SHA384_192, 32, 24, sha512.New384, true},
	{etypeID.AES128_CTS_HMAC_SHA256_128, 16, 16, sha256.New, true},
}

// A key is a key of one of the suites, with the right length.
type key struct {
	*suite
	value []byte
}

func keyOf(k types.EncryptionKey) (key, error) {
	i := slices.IndexFunc(suites, func(s suite) bool { return s.id == k.KeyType })
	if i < 0 || len(k.KeyValue) != suites[i].keySize {
		return key{}, fmt.Errorf("a key of type %d and %d bytes is no AES key", k.KeyType, len(k.KeyValue))
	}
	return key{&suites[i], k.KeyValue}, nil
}

func (s *suite) newKey() key {
	value := make([]byte, s.keySize)
	rand.Read(value)
	return key{s, value}
}

func (k key) encoded() types.EncryptionKey {
	return types.EncryptionKey{KeyType: k.id, KeyValue: k.value}
}

// The purposes of derived keys (RFC 3961 §5.3).
const forChecksum, forEncryption, forIntegrity = 0x99, 0xaa, 0x55

func (k key) derive(usage uint32, purpose byte) []byte {
	label := append(binary.BigEndian.AppendUint32(nil, usage), purpose)
	return must(must(crypto.GetEtype(k.id)).DeriveKey(k.value, label))
}

// must is for what cannot fail, given a key that keyOf has passed.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// encrypt and decrypt are for the few messages of a handshake.
func (k key) encrypt(usage uint32, plain []byte) types.EncryptedData {
	sealed := k.sealKeys(usage).sealer().seal(append(make([]byte, block), plain...), 0)
	return types.EncryptedData{EType: k.id, Cipher: sealed}
}

func (k key) decrypt(usage uint32, data types.EncryptedData) ([]byte, error) {
	if data.EType != k.id {
		return nil, errChecksum
	}
	return k.sealKeys(usage).sealer().open(slices.Clone(data.Cipher))
}

// A mac computes checksums under one key, on one goroutine at a time.
type mac struct {
	hash hash.Hash
	size int
	buf  [sha512.Size384]byte
}

func (s *suite) newMAC(derived []byte) *mac {
	return &mac{hash: hmac.New(s.hash, derived), size: s.macSize}
}

// sum returns the checksum of a and then b. It is valid until the next sum.
func (m *mac) sum(a, b []byte) []byte {
	m.hash.Reset()
	m.hash.Write(a)
	m.hash.Write(b)
	return m.hash.Sum(m.buf[:0])[:m.size]
}

// sealKeys are the keys that encrypt one kind of message.
type sealKeys struct {
	*suite
	encryption, integrity []byte
}

func (k key) sealKeys(usage uint32) sealKeys {
	return sealKeys{k.suite, k.derive(usage, forEncryption), k.derive(usage, forIntegrity)}
}

// A sealer encrypts and decrypts in place, on one goroutine at a time.
type sealer struct {
	*suite
	aes                  cipher.Block
	encrypter, decrypter chain
	mac                  *mac
	last                 [block]byte
}

// chain is what crypto/cipher's CBC modes are. Setting the IV saves making one a message.
type chain interface {
	cipher.BlockMode
	SetIV([]byte)
}

var zeroIV = make([]byte, block)

func (k sealKeys) sealer() *sealer {
	b := must(aes.NewCipher(k.encryption))
	return &sealer{
		suite:     k.suite,
		aes:       b,
		encrypter: cipher.NewCBCEncrypter(b, zeroIV).(chain),
		decrypter: cipher.NewCBCDecrypter(b, zeroIV).(chain),
		mac:       k.newMAC(k.integrity),
	}
}

// seal encrypts b[start:] and appends its checksum. The first block there is left free
// for the random confounder.
func (s *sealer) seal(b []byte, start int) []byte {
	text := b[start:]
	rand.Read(text[:block])
	if s.macsCiphertext {
		s.encrypt(text)
		return append(b, s.mac.sum(zeroIV, text)...)
	}
	sum := s.mac.sum(text, nil)
	s.encrypt(text)
	return append(b, sum...)
}

// open undoes seal, and returns the part of b that holds the plaintext.
func (s *sealer) open(b []byte) ([]byte, error) {
	if len(b) < block+s.macSize {
		return nil, errChecksum
	}
	text, claimed := b[:len(b)-s.macSize], b[len(b)-s.macSize:]
	var sum []byte
	if s.macsCiphertext {
		sum = s.mac.sum(zeroIV, text)
		s.decrypt(text)
	} else {
		s.decrypt(text)
		sum = s.mac.sum(text, nil)
	}
	if !hmac.Equal(sum, claimed) {
		return nil, errChecksum
	}
	return text[block:], nil
}

// splitLast cuts off the last block of text, whole or not.
func splitLast(text []byte) (head, tail []byte) {
	n := (len(text) - 1) / block * block
	return text[:n], text[n:]
}

// encrypt is CBC over text padded with zeros, with the last two blocks swapped and the
// result cut to the length of text.
func (s *sealer) encrypt(text []byte) {
	head, tail := splitLast(text)
	if len(head) == 0 {
		s.aes.Encrypt(tail, tail)
		return
	}
	s.encrypter.SetIV(zeroIV)
	s.encrypter.CryptBlocks(head, head)
	last, previous := s.last[:], head[len(head)-block:]
	clear(last)
	copy(last, tail)
	s.encrypter.CryptBlocks(last, last)
	copy(tail, previous)
	copy(previous, last)
}

func (s *sealer) decrypt(text []byte) {
	head, tail := splitLast(text)
	if len(head) == 0 {
		s.aes.Decrypt(tail, tail)
		return
	}
	last, previous := s.last[:], head[len(head)-block:]
	s.aes.Decrypt(last, previous)
	copy(previous, last) // its end is what was cut from the block before the last
	copy(previous, tail)
	subtle.XORBytes(tail, tail, last)
	s.decrypter.SetIV(zeroIV)
	s.decrypter.CryptBlocks(head, head)
}
