package cluster

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"maps"
	"net"
	"slices"
)

// SetTLS replaces the certificate and the authority of a node that was opened with
// TLS. Connections that stand are left as they are.
func (n *Node) SetTLS(config *tls.Config) error {
	if n.config.TLS == nil || config == nil {
		return errors.New("a node cannot turn TLS on or off while it runs")
	}
	if err := checkTLS(config); err != nil {
		return err
	}
	n.tls.Store(config)
	return nil
}

func checkTLS(config *tls.Config) error {
	if config != nil && (config.RootCAs == nil || len(config.Certificates) == 0) {
		return errors.New("nodes prove themselves to each other, so TLS in a cluster needs a certificate and an authority: give --tls-ca too")
	}
	return nil
}

func (n *Node) peers() Peers { return Peers{Addresses: n.config.Addresses, TLS: n.tls.Load()} }

// serverTLS admits any certificate of the cluster's authority, which is enough to
// get a report. It does not ask that the certificate be marked for clients, since
// a node calls the others with the one that it serves with.
func (n *Node) serverTLS() *tls.Config {
	if n.config.TLS == nil {
		return nil
	}
	return &tls.Config{
		MinVersion:             tls.VersionTLS13,
		GetCertificate:         func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return &n.tls.Load().Certificates[0], nil },
		ClientAuth:             tls.RequireAnyClientCert,
		SessionTicketsDisabled: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			options := x509.VerifyOptions{
				Roots:         n.tls.Load().RootCAs,
				Intermediates: x509.NewCertPool(),
				KeyUsages:     []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
			}
			for _, intermediate := range state.PeerCertificates[1:] {
				options.Intermediates.AddCert(intermediate)
			}
			_, err := state.PeerCertificates[0].Verify(options)
			return err
		},
	}
}

// isNode reports whether a caller's certificate would do for a server on the host
// of some node. The authority may be the one that signs ordinary clients' too.
func (n *Node) isNode(state *tls.ConnectionState) bool {
	if n.config.TLS == nil {
		return true
	}
	if state == nil {
		return false
	}
	leaf := state.PeerCertificates[0]
	if uses := leaf.ExtKeyUsage; len(uses) > 0 && !slices.Contains(uses, x509.ExtKeyUsageServerAuth) && !slices.Contains(uses, x509.ExtKeyUsageAny) {
		return false
	}
	addresses := slices.Collect(maps.Values(n.config.Addresses))
	var members []Member
	if s := n.raft.Load(); s != nil {
		members = s.members()
	}
	// The leader may have been added while this node was away.
	if reported := n.reported.Load(); reported != nil {
		members = append(members, *reported...)
	}
	for _, m := range members {
		addresses = append(addresses, m.Address)
	}
	return slices.ContainsFunc(addresses, func(address string) bool { return leaf.VerifyHostname(hostOf(address)) == nil })
}

func hostOf(address string) string {
	host, _, _ := net.SplitHostPort(address)
	return host
}
