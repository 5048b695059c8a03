package main

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/pflag"
)

// tlsFlags are --tls-cert, --tls-key and --tls-ca.
type tlsFlags struct{ cert, key, ca string }

func (f *tlsFlags) addServerFlags(flags *pflag.FlagSet) {
	flags.StringVar(&f.cert, "tls-cert", "", "demand TLS, and present the certificate in this PEM `FILE`")
	flags.StringVar(&f.key, "tls-key", "", "PEM `FILE` with the key of --tls-cert")
	flags.StringVar(&f.ca, "tls-ca", "", "demand client certificates signed by an authority in this PEM `FILE`")
}

func (f *tlsFlags) addClientFlags(flags *pflag.FlagSet) {
	flags.StringVar(&f.ca, "tls-ca", "", "use TLS, and trust the authorities in this PEM `FILE`")
	flags.StringVar(&f.cert, "tls-cert", "", "use TLS, and present the certificate in this PEM `FILE`")
	flags.StringVar(&f.key, "tls-key", "", "PEM `FILE` with the key of --tls-cert")
}

// serverConfig returns nil if no TLS flag is set.
func (f *tlsFlags) serverConfig() (*tls.Config, error) {
	if f.ca != "" && f.cert == "" {
		return nil, errors.New("--tls-ca on a server needs --tls-cert and --tls-key too")
	}
	config, err := f.clientConfig()
	if config != nil && config.RootCAs != nil {
		config.ClientCAs, config.ClientAuth = config.RootCAs, tls.RequireAndVerifyClientCert
	}
	return config, err
}

// clientConfig returns nil if no TLS flag is set. Without --tls-ca it trusts
// the system's authorities.
func (f *tlsFlags) clientConfig() (*tls.Config, error) {
	if *f == (tlsFlags{}) {
		return nil, nil
	}
	if (f.cert == "") != (f.key == "") {
		return nil, errors.New("--tls-cert and --tls-key go together: give both")
	}
	config := &tls.Config{MinVersion: tls.VersionTLS13}
	if f.cert != "" {
		pair, err := tls.LoadX509KeyPair(f.cert, f.key)
		if err != nil {
			return nil, fmt.Errorf("--tls-cert %s with --tls-key %s: %w", f.cert, f.key, err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	if f.ca != "" {
		pem, err := os.ReadFile(f.ca)
		if err != nil {
			return nil, fmt.Errorf("--tls-ca: %w", err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("--tls-ca: %s holds no certificate in PEM form", f.ca)
		}
	}
	return config, nil
}
