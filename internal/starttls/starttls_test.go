package starttls

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hapax-rpc/hapax/internal/testenv"
	"github.com/hapax-rpc/hapax/internal/wire"
	"github.com/hapax-rpc/hapax/xdr"
)

const xid = 7

// agreement returns the record that agrees to TLS, after a change to it.
func agreement(change func(*wire.Reply)) []byte {
	reply := &wire.Reply{XID: xid, Verf: wire.Auth{Body: []byte(Verifier)}}
	change(reply)
	message, _ := xdr.Append(nil, reply)
	return wire.AppendRecord(nil, message)
}

func TestOnlyWhatWouldFailAgainIsARefusal(t *testing.T) {
	const secured, refused, broken = "secured", "refused", "broken"
	authority := testenv.NewAuthority(t)
	identity := authority.Issue(t, "server")
	shakeHands := func(conn net.Conn) {
		tls.Server(conn, ForRPC(&tls.Config{Certificates: []tls.Certificate{identity.Certificate}, SessionTicketsDisabled: true})).Handshake()
	}
	readHello := func(conn net.Conn) { conn.Read(make([]byte, 1<<14)) }
	agreed := agreement(func(*wire.Reply) {})
	for name, c := range map[string]struct {
		reply []byte
		then  func(net.Conn)
		want  string
	}{
		"an agreement":    {agreed, shakeHands, secured},
		"another XID":     {agreement(func(r *wire.Reply) { r.XID++ }), shakeHands, refused},
		"another flavor":  {agreement(func(r *wire.Reply) { r.Verf.Flavor = 1 }), shakeHands, refused},
		"no verifier":     {agreement(func(r *wire.Reply) { r.Verf.Body = nil }), shakeHands, refused},
		"bytes behind it": {append(agreed, 0), shakeHands, refused},
		"no RPC server":   {[]byte("HTTP/1.1 400 Bad Request\r\n"), func(net.Conn) {}, refused},
		"no TLS":          {agreed, func(conn net.Conn) { readHello(conn); conn.Write([]byte("hello")) }, refused},
		"a hang-up":       {agreed, readHello, broken},
		"half a record":   {agreed, func(conn net.Conn) { readHello(conn); conn.Write([]byte{22, 3, 3, 0, 9, 2}) }, broken},
		"silence":         {agreed, func(conn net.Conn) { io.Copy(io.Discard, conn) }, broken},
	} {
		synctest.Test(t, func(t *testing.T) {
			near, far := net.Pipe()
			defer near.Close()
			go func() {
				defer far.Close()
				far.Read(make([]byte, 100))
				far.Write(c.reply)
				c.then(far)
			}()
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			config := &tls.Config{RootCAs: authority.Pool, ServerName: "localhost", Time: func() time.Time { return identity.Certificate.Leaf.NotBefore }}
			_, err := Client{Config: config, Address: "alias.test:111"}.Secure(ctx, near, xid, 1, 1)
			got := secured
			if errors.Is(err, ErrRefused) {
				got = refused
			} else if err != nil {
				got = broken
			}
			if got != c.want {
				t.Errorf("%s: %s (%v), want %s", name, got, err, c.want)
			}
		})
	}
}

// A resetConn is reset where its peer hangs up.
type resetConn struct{ net.Conn }

func (c resetConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if err == io.EOF {
		err = &net.OpError{Op: "read", Err: syscall.ECONNRESET}
	}
	return n, err
}

func TestAResetInTheHandshakeIsNoRefusal(t *testing.T) {
	near, far := net.Pipe()
	defer near.Close()
	go func() {
		defer far.Close()
		far.Read(make([]byte, 100))
		far.Write(agreement(func(*wire.Reply) {}))
		far.Read(make([]byte, 1<<14))
	}()
	_, err := Client{Config: new(tls.Config), Address: "localhost:111"}.Secure(t.Context(), resetConn{near}, xid, 1, 1)
	if !errors.Is(err, syscall.ECONNRESET) || errors.Is(err, ErrRefused) {
		t.Errorf("got %v", err)
	}
}

// The caller may use its config for HTTPS as well, or for another host.
func TestTheCallersConfigIsLeftAlone(t *testing.T) {
	config := new(tls.Config)
	if ForRPC(config) == config || config.NextProtos != nil || config.MinVersion != 0 {
		t.Errorf("it has the protocols %q and the least version %#x", config.NextProtos, config.MinVersion)
	}
}
