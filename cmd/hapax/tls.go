package main

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"time"

	"github.com/spf13/pflag"

	"github.com/hapax-rpc/hapax/kvprog/kvserver"
)

// tlsFlags are --tls-cert, --tls-key and --tls-ca, or the same behind a prefix.
type tlsFlags struct {
	prefix        string
	cert, key, ca string
	allowNoALPN   bool

	inUse atomic.Pointer[tls.Config] // on a server: what the files last gave
}

func (f *tlsFlags) addServerFlags(flags *pflag.FlagSet) {
	flags.StringVar(&f.cert, "tls-cert", "", "demand TLS, and present the certificate in this PEM `FILE`")
	flags.StringVar(&f.key, "tls-key", "", "PEM `FILE` with the key of --tls-cert")
	flags.StringVar(&f.ca, "tls-ca", "", "demand client certificates signed by an authority in this PEM `FILE`")
}

func (f *tlsFlags) addPeerFlags(flags *pflag.FlagSet) {
	f.prefix = "cluster-"
	flags.StringVar(&f.cert, "cluster-tls-cert", "", "use TLS between nodes, whatever clients do, with the certificate in this PEM `FILE`")
	flags.StringVar(&f.key, "cluster-tls-key", "", "PEM `FILE` with the key of --cluster-tls-cert")
	flags.StringVar(&f.ca, "cluster-tls-ca", "", "PEM `FILE` with the authority that signs the nodes' certificates")
}

func (f *tlsFlags) addClientFlags(flags *pflag.FlagSet) {
	flags.StringVar(&f.ca, "tls-ca", "", "use TLS, and trust the authorities in this PEM `FILE`")
	flags.StringVar(&f.cert, "tls-cert", "", "use TLS, and present the certificate in this PEM `FILE`")
	flags.StringVar(&f.key, "tls-key", "", "PEM `FILE` with the key of --tls-cert")
}

// addDialerFlags is addClientFlags for a command that may call a server of another make.
func (f *tlsFlags) addDialerFlags(flags *pflag.FlagSet) {
	f.addClientFlags(flags)
	flags.BoolVar(&f.allowNoALPN, "tls-allow-no-alpn", false, "accept a TLS server that sets no ALPN name, as Linux's does")
}

func (f *tlsFlags) isSet() bool { return f.cert != "" || f.key != "" || f.ca != "" }

// clientConfig returns nil if no TLS flag is set. Without --tls-ca it trusts
// the system's authorities.
func (f *tlsFlags) clientConfig() (*tls.Config, error) {
	switch {
	case !f.isSet() && f.allowNoALPN:
		return nil, errors.New("--tls-allow-no-alpn does not turn TLS on: give --tls-ca too")
	case !f.isSet():
		return nil, nil
	case (f.cert == "") != (f.key == ""):
		return nil, fmt.Errorf("--%[1]stls-cert and --%[1]stls-key go together: give both", f.prefix)
	}
	config := &tls.Config{MinVersion: tls.VersionTLS13}
	if f.cert != "" {
		pair, err := tls.LoadX509KeyPair(f.cert, f.key)
		if err != nil {
			return nil, fmt.Errorf("--%[1]stls-cert %[2]s with --%[1]stls-key %[3]s: %[4]w", f.prefix, f.cert, f.key, err)
		}
		config.Certificates = []tls.Certificate{pair}
		// Go would keep back a certificate of an authority that the server does not list,
		// and the server would then say that none was given.
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil }
	}
	if f.ca != "" {
		pem, err := os.ReadFile(f.ca)
		if err != nil {
			return nil, fmt.Errorf("--%stls-ca: %w", f.prefix, err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("--%stls-ca: %s holds no certificate in PEM form", f.prefix, f.ca)
		}
	}
	return config, nil
}

// serverConfig returns nil if no TLS flag is set. Each handshake takes what the
// files gave at the latest load.
func (f *tlsFlags) serverConfig() (*tls.Config, error) {
	if f.ca != "" && f.cert == "" {
		return nil, errors.New("--tls-ca on a server needs --tls-cert and --tls-key too")
	}
	if !f.isSet() {
		return nil, nil
	}
	if err := f.load(); err != nil {
		return nil, err
	}
	config := f.inUse.Load().Clone()
	config.GetConfigForClient = func(*tls.ClientHelloInfo) (*tls.Config, error) { return f.inUse.Load(), nil }
	return config, nil
}

// load reads a server's files, and uses them if all are sound.
func (f *tlsFlags) load() error {
	config, err := f.clientConfig()
	if err != nil {
		return err
	}
	if config.RootCAs != nil {
		config.ClientCAs = config.RootCAs
		config.ClientAuth = tls.RequireAndVerifyClientCert
	}
	f.inUse.Store(config)
	return nil
}

// expiry returns when the first certificate of the chain in use runs out.
func (f *tlsFlags) expiry() (first time.Time) {
	for _, der := range f.inUse.Load().Certificates[0].Certificate {
		if c, err := x509.ParseCertificate(der); err == nil && (first.IsZero() || c.NotAfter.Before(first)) {
			first = c.NotAfter
		}
	}
	return first
}

// clusterTLS returns the flags that secure the traffic between nodes, or nil.
func (s *serve) clusterTLS() *tlsFlags {
	switch {
	case s.store.Node == "":
		return nil
	case s.peerTLS.isSet():
		return &s.peerTLS
	case s.tls.isSet():
		return &s.tls
	}
	return nil
}

// reloadCertificates has SIGHUP read the TLS files again.
func (s *serve) reloadCertificates(store *kvserver.Server) {
	for _, f := range []*tlsFlags{&s.tls, &s.peerTLS} {
		if !f.isSet() {
			continue
		}
		s.onReload("the files of --"+f.prefix+"tls-*", func() error {
			if err := f.load(); err != nil || f != s.clusterTLS() {
				return err
			}
			return store.SetClusterTLS(f.inUse.Load())
		})
	}
}
