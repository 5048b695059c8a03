package oncrpc_test

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"fmt"
	"log"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hapax-rpc/hapax/internal/wire"
	"github.com/hapax-rpc/hapax/oncrpc"
)

// A flavor of our own: the credential is a name, and the verifier is a MAC of the call.
const authMAC oncrpc.Flavor = 400001

func mac(parts ...[]byte) []byte {
	h := hmac.New(sha256.New, []byte("a shared secret"))
	h.Write(slices.Concat(parts...))
	return h.Sum(nil)
}

type macSigner struct {
	name string
	sent []byte
}

func (s *macSigner) Credential() (oncrpc.OpaqueAuth, error) {
	return oncrpc.OpaqueAuth{Flavor: authMAC, Body: []byte(s.name)}, nil
}

func (s *macSigner) Sign(header, args []byte) (oncrpc.OpaqueAuth, []byte, error) {
	s.sent = mac(header, args)
	return oncrpc.OpaqueAuth{Flavor: authMAC, Body: s.sent}, args, nil
}

func (s *macSigner) Verify(verifier oncrpc.OpaqueAuth, results []byte, _ bool) ([]byte, error) {
	if !hmac.Equal(verifier.Body, mac(s.sent, results)) {
		return nil, errors.New("the reply's MAC is wrong")
	}
	return results, nil
}

func checkMAC(ctx context.Context, call *oncrpc.Call, auth *oncrpc.CallAuth, next oncrpc.Handler) error {
	if !hmac.Equal(auth.Verifier.Body, mac(auth.Header, call.Args.Rest())) {
		return &oncrpc.Error{Status: oncrpc.AuthError, Auth: oncrpc.AuthBadVerf}
	}
	call.Principal = string(auth.Cred.Body)
	err := next.ServeRPC(ctx, call)
	if err != nil {
		call.Reply.Reset(nil)
	}
	auth.ReplyVerifier = oncrpc.OpaqueAuth{Flavor: authMAC, Body: mac(auth.Verifier.Body, call.Reply.Bytes())}
	return err
}

func signAs(name string) oncrpc.Interceptor {
	return func(ctx context.Context, r *oncrpc.Request, next oncrpc.SendFunc) error {
		r.Signer = &macSigner{name: name}
		return next(ctx, r)
	}
}

func ExampleAuthenticator() {
	server := &oncrpc.Server{Authenticators: map[oncrpc.Flavor]oncrpc.Authenticator{authMAC: checkMAC}}
	server.Handle(program, 1, oncrpc.HandlerFunc(func(_ context.Context, call *oncrpc.Call) error {
		fmt.Println("called by", call.Principal)
		return nil
	}))
	listener, packets, err := oncrpc.Listen("127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	packets.Close()
	go server.Serve(listener)
	defer server.Close()

	dialer := oncrpc.Dialer{NewAuth: authenticateBy(signAs("backup-job"))}
	client := dialer.NewClient("tcp", listener.Addr().String())
	defer client.Close()
	fmt.Println(client.Call(context.Background(), oncrpc.Proc{Program: program, Version: 1, Procedure: 1}, nil, nil))
	// Output:
	// called by backup-job
	// <nil>
}

func TestAnAuthenticatorSignsEveryAcceptedReply(t *testing.T) {
	each(t, networks, func(t *testing.T, network string, s *oncrpc.Server) {
		s.Authenticators = map[oncrpc.Flavor]oncrpc.Authenticator{authMAC: checkMAC}
		c := start(t, s).client(network, oncrpc.Dialer{NewAuth: authenticateBy(signAs("odd"))})
		for procedure, want := range map[uint32]error{procEcho: nil, procPanic: oncrpc.ErrSystem, 99: oncrpc.ErrProcUnavail} {
			request := oncrpc.Request{Proc: proc(procedure), Args: opaque("hello")}
			if err := c.Do(bounded(t), &request); !errors.Is(err, want) || err == nil && !bytes.Equal(request.Results, request.Args) {
				t.Errorf("procedure %d: got %q, %v", procedure, request.Results, err)
			}
		}
		if err := c.Call(bounded(t), oncrpc.Proc{Program: 1}, nil, nil); !errors.Is(err, oncrpc.ErrProgUnavail) {
			t.Errorf("got %v", err)
		}
	})
}

func TestAnAuthenticatorMayRefuseTheUsualFlavors(t *testing.T) {
	r := start(t, &oncrpc.Server{Authenticators: map[oncrpc.Flavor]oncrpc.Authenticator{
		oncrpc.AuthSys: func(ctx context.Context, call *oncrpc.Call, _ *oncrpc.CallAuth, next oncrpc.Handler) error {
			if call.Cred.UID == 0 {
				return oncrpc.ErrAuthTooWeak
			}
			return next.ServeRPC(ctx, call)
		},
	}})
	c := r.client("tcp", oncrpc.Dialer{})
	for uid, want := range []error{oncrpc.ErrAuthTooWeak, nil} {
		if err := c.Do(bounded(t), &oncrpc.Request{Proc: proc(procUID), Cred: &oncrpc.Cred{Flavor: oncrpc.AuthSys, UID: uint32(uid)}}); err != want && !errors.Is(err, want) {
			t.Errorf("user %d: got %v", uid, err)
		}
	}
	if err := <-expectEcho(bounded(t), c.With(signAs("")), ""); !errors.Is(err, &oncrpc.Error{Status: oncrpc.AuthError, Auth: oncrpc.AuthBadCred}) {
		t.Errorf("a flavor with no authenticator got %v", err)
	}
}

func TestAReplyThatDoesNotVerifyIsIgnored(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, servers := pipeClient(t, oncrpc.Dialer{NewAuth: authenticateBy(signAs(""))})
		done := expectEcho(t.Context(), c, "true")
		server := <-servers
		message := server.receive()
		server.send(replyTo(message, "forged"))
		time.Sleep(time.Minute)

		call, _ := wire.ParseCall(message)
		verifier := mac(call.Verf.Body, opaque("true"))
		server.send(slices.Concat(message[:4], word(1), word(0), word(uint32(authMAC)), opaque(string(verifier)), word(0), opaque("true")))
		must(t, <-done)
	})
}

func authenticateBy(intercept oncrpc.Interceptor) func(string) oncrpc.ClientAuth {
	return func(string) oncrpc.ClientAuth { return oncrpc.ClientAuth{Intercept: intercept} }
}
