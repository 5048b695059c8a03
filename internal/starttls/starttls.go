// Package starttls is the client's side of RPC over TLS (RFC 9289), and the values that
// both sides use.
//
// A client asks for TLS with a probe: procedure 0 under a flavor of its own. The server
// agrees in the verifier of its reply (§4.1).
package starttls

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"
	"time"

	"github.com/hapax-rpc/hapax/internal/wire"
	"github.com/hapax-rpc/hapax/xdr"
)

const (
	Flavor   = 7          // of a probe's credential
	Verifier = "STARTTLS" // of the reply that agrees
	alpn     = "sunrpc"
)

// ErrRefused marks a failure to get TLS that trying again will not mend.
var ErrRefused = errors.New("cannot start TLS")

// ForRPC returns a copy of config that keeps to §5.
func ForRPC(config *tls.Config) *tls.Config {
	config = config.Clone()
	config.MinVersion = tls.VersionTLS13
	config.NextProtos = []string{alpn}
	return config
}

// A Client says how to secure a connection.
type Client struct {
	Config      *tls.Config
	Address     string // its host is the server's name, unless Config has one
	AllowNoALPN bool
}

// Secure probes the server on behalf of a program, and shakes hands.
func (c Client) Secure(ctx context.Context, socket net.Conn, xid, program, version uint32) (net.Conn, error) {
	defer context.AfterFunc(ctx, func() { socket.SetDeadline(time.Unix(1, 0)) })()
	if err := probe(socket, &wire.Call{XID: xid, Program: program, Version: version, Cred: wire.Auth{Flavor: Flavor}}); err != nil {
		return nil, err
	}
	config := ForRPC(c.Config)
	if config.ServerName == "" {
		config.ServerName, _, _ = net.SplitHostPort(c.Address)
	}
	secure := tls.Client(socket, config)
	if err := secure.Handshake(); err != nil {
		_, broken := errors.AsType[syscall.Errno](err)
		if ctx.Err() != nil || broken || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return nil, err
		}
		return nil, fmt.Errorf("%w: %w", ErrRefused, err)
	}
	if secure.ConnectionState().NegotiatedProtocol != alpn && !c.AllowNoALPN {
		return nil, fmt.Errorf("%w: the server did not agree to the protocol %q", ErrRefused, alpn)
	}
	return secure, nil
}

func probe(socket net.Conn, call *wire.Call) error {
	message, _ := xdr.Append(nil, call)
	if _, err := socket.Write(wire.AppendRecord(nil, message)); err != nil {
		return err
	}
	records := wire.Splitter{Max: 2 * wire.MaxAuth}
	var record, rest []byte
	for buf := make([]byte, 512); record == nil; {
		n, err := socket.Read(buf)
		if err != nil {
			return err
		}
		record, rest, err = records.Next(buf[:n])
		if err != nil {
			break
		}
	}
	reply, err := wire.ParseReply(record)
	if err != nil || len(rest) > 0 || reply.XID != call.XID || reply.Denied ||
		reply.Verf.Flavor != 0 || string(reply.Verf.Body) != Verifier {
		return fmt.Errorf("%w: the server does not offer it", ErrRefused)
	}
	return nil
}
