package oncrpc

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"

	"github.com/hapax-rpc/hapax/internal/wire"
	"github.com/hapax-rpc/hapax/xdr"
)

// A client asks for TLS with a probe: procedure 0 under a flavor of its own. The
// server agrees in the verifier of its reply (RFC 9289 §4.1).
const (
	authTLS  = 7
	startTLS = "STARTTLS"
	alpn     = "sunrpc"
)

// forRPC returns a copy of config that keeps to RFC 9289 §5.
func forRPC(config *tls.Config) *tls.Config {
	config = config.Clone()
	config.MinVersion = tls.VersionTLS13
	config.NextProtos = []string{alpn}
	return config
}

// uncheckedKey is the key, in a handshake's context, of a *bool that is set if the
// client's certificate is asked for only because the RFC says so.
type uncheckedKey struct{}

// forServer is forRPC for a server, which must ask every client for a certificate.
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
	config = forRPC(config)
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
	return h.Cred.Flavor == authTLS && h.Procedure == 0 &&
		len(h.Cred.Body) == 0 && h.Verf.Flavor == uint32(AuthNone) && len(h.Verf.Body) == 0 &&
		s.TLS != nil && peer.Transport != UDP && peer.TLS == nil
}

// isProbe picks out the one call that is never held, since only the reader can act on it.
func (c *Conn) isProbe(record []byte) bool {
	h, err := wire.ParseCall(record)
	return err == nil && c.server.isProbe(&h, &c.peer)
}

func probeAccepted(xid uint32) wire.Reply {
	return wire.Reply{XID: xid, Verf: wire.Auth{Body: []byte(startTLS)}}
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
var errNoTLS = errors.New("cannot start TLS")

// secure probes the server on behalf of p's program, and shakes hands.
func (e *endpoint) secure(ctx context.Context, socket net.Conn, p Proc) (net.Conn, error) {
	defer context.AfterFunc(ctx, func() { socket.SetDeadline(longAgo) })()
	probe := wire.Call{XID: e.nextXID(), Program: p.Program, Version: p.Version, Cred: wire.Auth{Flavor: authTLS}}
	message, _ := xdr.Append(nil, &probe)
	if _, err := socket.Write(wire.AppendRecord(nil, message)); err != nil {
		return nil, err
	}
	records := wire.Splitter{Max: 2 * wire.MaxAuth}
	var record, rest []byte
	for buf := make([]byte, 512); record == nil; {
		n, err := socket.Read(buf)
		if err != nil {
			return nil, err
		}
		record, rest, err = records.Next(buf[:n])
		if err != nil {
			break
		}
	}
	reply, err := wire.ParseReply(record)
	if err != nil || len(rest) > 0 || reply.XID != probe.XID || reply.Denied ||
		reply.Verf.Flavor != uint32(AuthNone) || string(reply.Verf.Body) != startTLS {
		return nil, fmt.Errorf("%w: the server does not offer it", errNoTLS)
	}

	config := forRPC(e.dialer.TLS)
	if config.ServerName == "" {
		config.ServerName, _, _ = net.SplitHostPort(e.address)
	}
	secure := tls.Client(socket, config)
	if err := secure.Handshake(); err != nil {
		if ctx.Err() != nil || isPassing(err) || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return nil, err
		}
		return nil, fmt.Errorf("%w: %w", errNoTLS, err)
	}
	if secure.ConnectionState().NegotiatedProtocol != alpn && !e.dialer.AllowNoALPN {
		return nil, fmt.Errorf("%w: the server did not agree to the protocol %q", errNoTLS, alpn)
	}
	return secure, nil
}

// isRejection reports whether err is the server's refusal of our certificate, which
// in TLS 1.3 a client learns only at its first read. Other alerts may come after a
// call has run. crypto/tls names an alert only in its text.
func isRejection(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "remote error" && strings.Contains(op.Err.Error(), "certificate")
}
