package testenv

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"
)

// An Authority issues certificates for one test.
type Authority struct {
	File string // its own certificate, in PEM
	Pool *x509.CertPool
	own  tls.Certificate
}

// An Identity is a certificate with its key, in memory and in PEM files.
type Identity struct {
	tls.Certificate
	CertFile, KeyFile string
}

// NewAuthority makes an authority that nothing else trusts.
func NewAuthority(t testing.TB) *Authority {
	t.Helper()
	root := issue(t, &x509.Certificate{
		Subject:               pkix.Name{CommonName: "test authority"},
		IsCA:                  true,
		BasicConstraintsValid: true,
		KeyUsage:              x509.KeyUsageCertSign,
	}, nil)
	a := &Authority{File: root.CertFile, Pool: x509.NewCertPool(), own: root.Certificate}
	a.Pool.AddCert(root.Leaf)
	return a
}

// Issue makes an identity for a client or a server on the loopback addresses.
func (a *Authority) Issue(t testing.TB, name string) Identity {
	t.Helper()
	return issue(t, &x509.Certificate{
		Subject:     pkix.Name{CommonName: name},
		DNSNames:    []string{"localhost"},
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback},
	}, &a.own)
}

// IssueFor makes an identity with one use, for the host with an IP address.
func (a *Authority) IssueFor(t testing.TB, use x509.ExtKeyUsage, host string) Identity {
	t.Helper()
	return issue(t, &x509.Certificate{
		Subject:     pkix.Name{CommonName: host},
		IPAddresses: []net.IP{net.ParseIP(host)},
		ExtKeyUsage: []x509.ExtKeyUsage{use},
	}, &a.own)
}

func issue(t testing.TB, template *x509.Certificate, issuer *tls.Certificate) Identity {
	t.Helper()
	check := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(err)
	if issuer == nil {
		issuer = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	template.NotBefore = time.Now().Add(-time.Hour)
	template.NotAfter = time.Now().Add(24 * time.Hour)
	certDER, err := x509.CreateCertificate(rand.Reader, template, issuer.Leaf, key.Public(), issuer.PrivateKey)
	check(err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	check(err)

	dir := t.TempDir()
	id := Identity{CertFile: filepath.Join(dir, "cert.pem"), KeyFile: filepath.Join(dir, "key.pem")}
	check(os.WriteFile(id.CertFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER}), 0o600))
	check(os.WriteFile(id.KeyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}), 0o600))
	id.Certificate, err = tls.LoadX509KeyPair(id.CertFile, id.KeyFile)
	check(err)
	return id
}
