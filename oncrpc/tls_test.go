package oncrpc_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hapax-rpc/hapax/internal/testenv"
	"github.com/hapax-rpc/hapax/internal/wire"
	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/xdr"
)

func withTLS(t *testing.T, s *oncrpc.Server) (*oncrpc.Server, *testenv.Authority) {
	ca := testenv.NewAuthority(t)
	s.TLS = &tls.Config{Certificates: []tls.Certificate{ca.Issue(t, "server").Certificate}}
	return s, ca
}

func probe(procedure uint32) []byte {
	b, _ := xdr.Append(nil, &wire.Call{XID: 9, Program: program, Version: version, Procedure: procedure, Cred: wire.Auth{Flavor: 7}})
	return b
}

func (p *peer) expectRefusal(want oncrpc.AuthStatus) {
	p.t.Helper()
	if reply, _ := wire.ParseReply(p.receive()); !reply.Denied || reply.Auth != uint32(want) {
		p.t.Errorf("got %+v, want %v", reply, want)
	}
}

func TestTLSBeginsAsTheRFCSays(t *testing.T) {
	each(t, streams, func(t *testing.T, network string, s *oncrpc.Server) {
		s, ca := withTLS(t, s)
		plain := start(t, s).dial(network)
		plain.send(probe(0))
		want := "\x00\x00\x00\x09\x00\x00\x00\x01\x00\x00\x00\x00" + "\x00\x00\x00\x00\x00\x00\x00\x08STARTTLS" + "\x00\x00\x00\x00"
		if got := plain.receive(); string(got) != want {
			t.Fatalf("the probe got %q", got)
		}
		conn := tls.Client(plain.Conn, &tls.Config{RootCAs: ca.Pool, ServerName: "localhost", NextProtos: []string{"sunrpc"}})
		secure := newPeer(t, conn)
		secure.send(message(1, procEcho, opaque("secret")))
		if got := secure.expect(1); !bytes.Equal(got, opaque("secret")) {
			t.Errorf("got %q", got)
		}
		if state := conn.ConnectionState(); state.Version != tls.VersionTLS13 || state.NegotiatedProtocol != "sunrpc" {
			t.Errorf("agreed on %x, %q", state.Version, state.NegotiatedProtocol)
		}
		secure.send(probe(0))
		secure.expectRefusal(oncrpc.AuthBadCred)
	})
}

func TestTLSRefusesOlderVersions(t *testing.T) {
	s, ca := withTLS(t, &oncrpc.Server{})
	p := start(t, s).dial("tcp")
	p.send(probe(0))
	p.expect(9)
	if tls.Client(p.Conn, &tls.Config{RootCAs: ca.Pool, ServerName: "localhost", MaxVersion: tls.VersionTLS12}).Handshake() == nil {
		t.Error("TLS 1.2 was accepted")
	}
}

func TestClearTextIsTooWeakForAServerWithACertificate(t *testing.T) {
	s, _ := withTLS(t, &oncrpc.Server{})
	r := start(t, s)
	for _, network := range networks {
		p := r.dial(network)
		p.ping()
		p.send(message(1, procEcho, opaque("")))
		p.expectRefusal(oncrpc.AuthTooWeak)
		p.send(probe(procEcho))
		p.expectRefusal(oncrpc.AuthBadCred)
	}
	p := r.dial("udp")
	p.send(probe(0))
	p.expectRefusal(oncrpc.AuthBadCred)
}

func TestBytesBehindTheProbeNeverRun(t *testing.T) {
	s, _ := withTLS(t, &oncrpc.Server{Quick: true})
	p := start(t, s).dial("tcp")
	p.send(probe(0), message(1, procNull, nil))
	p.expect(9)
	p.expectClose()
}

func TestMutualTLS(t *testing.T) {
	s, ca := withTLS(t, &oncrpc.Server{})
	s.TLS.ClientAuth, s.TLS.ClientCAs = tls.RequireAndVerifyClientCert, ca.Pool
	s.Handle(program, 3, oncrpc.HandlerFunc(func(_ context.Context, call *oncrpc.Call) error {
		call.Reply.String(call.Peer.TLS.PeerCertificates[0].Subject.CommonName, 99)
		return nil
	}))
	r := start(t, s)

	config := &tls.Config{RootCAs: ca.Pool, Certificates: []tls.Certificate{ca.Issue(t, "tenant").Certificate}}
	c, name := r.client("tcp", oncrpc.Dialer{TLS: config}), ""
	must(t, c.Call(bounded(t), oncrpc.Proc{Program: program, Version: 3, Procedure: 1}, nil, func(d *xdr.Decoder) { name = d.String(99) }))
	large := strings.Repeat("x", 1<<20)
	if got, err := echo(bounded(t), c, procEcho, large); name != "tenant" || got != large {
		t.Errorf("the server saw %q, and echoed %d bytes: %v", name, len(got), err)
	}

	_, err := echo(bounded(t), r.client("tcp", oncrpc.Dialer{TLS: &tls.Config{RootCAs: ca.Pool}}), procBlock, "")
	if !errors.Is(err, oncrpc.ErrNotSent) || !strings.Contains(err.Error(), "certificate required") {
		t.Errorf("a client without a certificate got %v", err)
	}
}

func TestAClientNeverGoesOnWithoutTLS(t *testing.T) {
	s, ca := withTLS(t, &oncrpc.Server{})
	secure, plain := start(t, s), start(t, &oncrpc.Server{})
	trusting := oncrpc.Dialer{TLS: &tls.Config{RootCAs: ca.Pool}}
	for why, c := range map[string]*oncrpc.Client{
		"does not offer it": plain.client("tcp", trusting),
		"not UDP":           secure.client("udp", trusting),
		"unknown authority": secure.client("tcp", oncrpc.Dialer{TLS: &tls.Config{RootCAs: testenv.NewAuthority(t).Pool}}),
	} {
		if _, err := echo(bounded(t), c, procBlock, ""); !errors.Is(err, oncrpc.ErrNotSent) || !strings.Contains(err.Error(), why) {
			t.Errorf("got %v, want %q", err, why)
		}
	}
	if len(plain.entered)+len(secure.entered) > 0 {
		t.Error("a call ran")
	}
}

// agreeToTLS plays a server's part in the probe.
func agreeToTLS(server *peer) {
	server.send(slices.Concat(server.receive()[:4], word(1), word(0), word(0), opaque("STARTTLS"), word(0)))
}

func TestOneCallersDeadlineDoesNotCutADialShort(t *testing.T) {
	s, ca := withTLS(t, &oncrpc.Server{})
	s.TLS.NextProtos = []string{"sunrpc"}
	c, accept := impostor(t, oncrpc.Dialer{TLS: &tls.Config{RootCAs: ca.Pool}})
	ctx, giveUp := context.WithCancel(bounded(t))
	impatient := expectEcho(ctx, c, "")
	server := accept()
	giveUp()
	if err := <-impatient; !errors.Is(err, oncrpc.ErrNotSent) {
		t.Errorf("got %v", err)
	}
	done := expectEcho(bounded(t), c, "same socket")
	agreeToTLS(server)
	secure := newPeer(t, tls.Server(server.Conn, s.TLS))
	secure.send(replyTo(secure.receive(), "same socket"))
	must(t, <-done)
}

func TestAnAlertAfterACallHasLeftDoesNotMeanNotSent(t *testing.T) {
	s, ca := withTLS(t, &oncrpc.Server{})
	s.TLS.NextProtos = []string{"sunrpc"}
	c, accept := impostor(t, oncrpc.Dialer{TLS: &tls.Config{RootCAs: ca.Pool}, Retransmit: patience})
	done := expectEcho(bounded(t), c, "")
	server := accept()
	agreeToTLS(server)
	line := &noisyLine{Conn: server.Conn}
	secure := newPeer(t, tls.Server(line, s.TLS))
	secure.receive()
	line.noisy = true
	if _, err := secure.next(); err == nil { // it sends the alert "bad record MAC"
		t.Fatal("the noise went unnoticed")
	}
	accept() // the redial
	c.Close()
	if err := <-done; !errors.Is(err, oncrpc.ErrUnanswered) {
		t.Errorf("got %v", err)
	}
}

type noisyLine struct {
	net.Conn
	noisy bool
}

func (l *noisyLine) Read(b []byte) (int, error) {
	if l.noisy {
		return copy(b, append([]byte{23, 3, 3, 0, 32}, zeros[:32]...)), nil
	}
	return l.Conn.Read(b)
}

func TestEveryClientIsAskedForACertificateThatNamesNobody(t *testing.T) {
	s, ca := withTLS(t, &oncrpc.Server{})
	s.Handle(program, 3, oncrpc.HandlerFunc(func(_ context.Context, call *oncrpc.Call) error {
		call.Reply.Uint32(uint32(len(call.Peer.TLS.PeerCertificates)))
		return nil
	}))
	asked, forged := false, testenv.NewAuthority(t).Issue(t, "root").Certificate
	c := start(t, s).client("tcp", oncrpc.Dialer{TLS: &tls.Config{
		RootCAs: ca.Pool,
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			asked = true
			return &forged, nil
		},
	}})
	request := oncrpc.Request{Proc: oncrpc.Proc{Program: program, Version: 3, Procedure: 1}}
	if err := c.Do(bounded(t), &request); err != nil || !asked || !bytes.Equal(request.Results, word(0)) {
		t.Errorf("asked: %v; the handler saw %x certificates; %v", asked, request.Results, err)
	}
}

// eofConn notes whether its reader met the end of the socket, which an alert forestalls.
type eofConn struct {
	net.Conn
	ended bool
}

func (c *eofConn) Read(b []byte) (int, error) {
	n, err := c.Conn.Read(b)
	c.ended = c.ended || err != nil
	return n, err
}

func TestTLSClosesWithAnAlert(t *testing.T) {
	for name, end := range map[string]func(*rig){
		"idle":     func(*rig) { time.Sleep(2 * oncrpc.DefaultIdleTimeout) },
		"shutdown": func(r *rig) { r.Shutdown(context.Background()) },
		"close":    func(r *rig) { r.Close() },
	} {
		synctest.Test(t, func(t *testing.T) {
			s, _ := withTLS(t, &oncrpc.Server{})
			r := newRig(t, s)
			plain := r.listenOnPipes()()
			plain.send(probe(0))
			plain.expect(9)
			socket := &eofConn{Conn: plain.Conn}
			secure := &peer{Conn: tls.Client(socket, &tls.Config{InsecureSkipVerify: true}), t: t, records: plain.records}
			secure.ping()
			closed := inBackground(func() error { _, err := secure.next(); return err })
			synctest.Wait()
			end(r)
			if err := <-closed; err != io.EOF || socket.ended {
				t.Errorf("%s: got %v, and no alert", name, err)
			}
		})
	}
}

func TestAServerThatSetsNoALPNName(t *testing.T) {
	ca := testenv.NewAuthority(t)
	for _, allow := range []bool{false, true} {
		c, accept := impostor(t, oncrpc.Dialer{TLS: &tls.Config{RootCAs: ca.Pool}, AllowNoALPN: allow})
		done := expectEcho(bounded(t), c, "")
		plain := accept()
		plain.send(slices.Concat(plain.receive()[:4], word(1), word(0), word(0), opaque("STARTTLS"), word(0)))
		secure := newPeer(t, tls.Server(plain.Conn, &tls.Config{Certificates: []tls.Certificate{ca.Issue(t, "server").Certificate}}))
		if call, err := secure.next(); err == nil {
			secure.send(replyTo(call, ""))
		}
		if err := <-done; (err == nil) != allow {
			t.Errorf("allowed: %v, and got %v", allow, err)
		}
	}
}

func TestTheHandshakeWaitsForCallsInClearText(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, _ := withTLS(t, &oncrpc.Server{})
		r := newRig(t, s)
		defer r.open()
		r.Handle(program, 3, oncrpc.HandlerFunc(func(context.Context, *oncrpc.Call) error {
			<-r.gate
			return nil
		}))
		p := r.listenOnPipes()()
		p.send(messageTo(3, 1, procNull, nil), probe(0))
		p.expect(9)
		done := inBackground(tls.Client(p.Conn, &tls.Config{InsecureSkipVerify: true}).Handshake)
		synctest.Wait()
		if len(done) > 0 {
			t.Errorf("the handshake ended (%v), so a call in clear text would be answered under TLS", <-done)
		}
	})
}
