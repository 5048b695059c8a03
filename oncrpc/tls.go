package oncrpc

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"strings"

	"github.com/hapax-rpc/hapax/internal/starttls"
	"github.com/hapax-rpc/hapax/internal/wire"
)

// uncheckedKey is the key, in a handshake's context, of a *bool that is set if the
// client's certificate is asked for only because the RFC says so.
type uncheckedKey struct{}

// forServer is [starttls.ForRPC] for a server, which must ask every client for a certificate.
func forServer(config *tls.Config) *tls.Config {
	usual, choose := askForCertificate(config), config.GetConfigForClient
	usual.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		unchecked := hello.Context().Value(uncheckedKey{}).(*bool)
		*unchecked = config.ClientAuth == tls.NoClientCert
		if choose == nil {
			return nil, nil
		}
		chosen, err := choose(hello)
		if chosen == nil {
			return nil, err
		}
		*unchecked = chosen.ClientAuth == tls.NoClientCert
		return askForCertificate(chosen), err
	}
	return usual
}

func askForCertificate(config *tls.Config) *tls.Config {
	config = starttls.ForRPC(config)
	if config.ClientAuth != tls.NoClientCert {
		return config
	}
	// The user's own checks expect no certificate, and must not take this one for verified.
	config.ClientAuth = tls.RequestClientCert
	config.VerifyPeerCertificate = nil
	if verify := config.VerifyConnection; verify != nil {
		config.VerifyConnection = func(state tls.ConnectionState) error {
			state.PeerCertificates = nil
			return verify(state)
		}
	}
	return config
}

// isProbe reports whether a call asks for TLS where it can be had. Anywhere else its
// flavor is just one that we don't know.
func (s *Server) isProbe(h *wire.Call, peer *Peer) bool {
	return h.Cred.Flavor == starttls.Flavor && h.Procedure == 0 &&
		len(h.Cred.Body) == 0 && h.Verf.Flavor == uint32(AuthNone) && len(h.Verf.Body) == 0 &&
		s.TLS != nil && peer.Transport != UDP && peer.TLS == nil
}

// isProbe picks out the one call that is never held, since only the reader can act on it.
func (c *Conn) isProbe(record []byte) bool {
	h, err := wire.ParseCall(record)
	return err == nil && c.server.isProbe(&h, &c.peer)
}

func probeAccepted(xid uint32) wire.Reply {
	return wire.Reply{XID: xid, Verf: wire.Auth{Body: []byte(starttls.Verifier)}}
}

// startTLS arranges for a handshake after the reply to a probe.
func (r *streamReader) startTLS(in *input) {
	if len(in.data) == 0 {
		r.source.secure(in.conn)
		return
	}
	// Anyone on the path could have put these bytes here, to be taken for the client's.
	r.server.log.Warn("closing a connection that sent data behind its TLS probe", "peer", in.conn.peer.String())
	in.data = nil
	in.conn.endInput(errors.New("data came behind the TLS probe"))
}

// handshake puts the connection under TLS once nothing is owed in clear text, or closes it.
func (c *Conn) handshake() {
	c.mu.Lock()
	for !c.ended && (c.calls > 0 || c.out.State().Backlog > 0) {
		c.changed.Wait()
	}
	ended := c.ended
	c.mu.Unlock()
	if ended {
		return
	}

	unchecked := false
	ctx, cancel := context.WithTimeout(context.WithValue(c.server.draining, uncheckedKey{}, &unchecked), c.server.limits.record)
	defer cancel()
	secure := tls.Server(c.socket, c.server.tls)
	if err := secure.HandshakeContext(ctx); err != nil {
		c.abandon("TLS handshake failed", err)
		return
	}
	state := secure.ConnectionState()
	if unchecked {
		state.PeerCertificates = nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stream = secure
	c.out.Try = nil
	c.peer.TLS = &state
}

// errNoTLS marks a failure to get TLS that trying again will not mend.
var errNoTLS = starttls.ErrRefused

// secure probes the server on behalf of p's program, and shakes hands.
func (e *endpoint) secure(ctx context.Context, socket net.Conn, p Proc) (net.Conn, error) {
	client := starttls.Client{Config: e.dialer.TLS, Address: e.address, AllowNoALPN: e.dialer.AllowNoALPN}
	return client.Secure(ctx, socket, e.nextXID(), p.Program, p.Version)
}

// isRejection reports whether err is the server's refusal of our certificate, which
// in TLS 1.3 a client learns only at its first read. Other alerts may come after a
// call has run. crypto/tls names an alert only in its text.
func isRejection(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "remote error" && strings.Contains(op.Err.Error(), "certificate")
}
