package gss

import (
	"bytes"
	"context"
	"errors"
	"os"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/hapax-rpc/hapax/internal/realm"
	"github.com/hapax-rpc/hapax/internal/testenv"
	"github.com/hapax-rpc/hapax/internal/wire"
	"github.com/hapax-rpc/hapax/once"
	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/oncrpc/fault"
)

var impatient = oncrpc.Dialer{Retransmit: 10 * time.Millisecond}

func (r *rig) proxy(script func(fault.Message) []fault.Fault) (address string) {
	var mu sync.Mutex
	proxy, err := fault.Listen("127.0.0.1:0", r.address, fault.Config{Script: func(m fault.Message) []fault.Fault {
		mu.Lock()
		defer mu.Unlock()
		return script(m)
	}})
	check(r.t, err)
	r.t.Cleanup(func() { proxy.Close() })
	return proxy.Addr().String()
}

func wantFirstRun(t *testing.T, rpc *oncrpc.Client, args []byte) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	defer cancel()
	request := oncrpc.Request{Proc: write, Args: args}
	check(t, rpc.Do(ctx, &request))
	if want := resultsOf(1, "alice", args); !bytes.Equal(request.Results, want) {
		t.Errorf("got %.40q, want %.40q", request.Results, want)
	}
}

func wantAdvice(t *testing.T, err error, advice string) {
	t.Helper()
	cause, ok := errors.AsType[*Error](err)
	if !ok || !strings.Contains(cause.Error(), advice) || strings.Contains(err.Error(), "\n") || errors.Is(err, oncrpc.ErrUnanswered) {
		t.Errorf("got %v, want a line with %q", err, advice)
	}
}

func TestClientRetries(t *testing.T) {
	in := realm.Start(t)
	drop := []fault.Fault{{Action: fault.Drop}}
	eachSecurity(t, func(t *testing.T, security Security) {
		t.Run("it signs each copy afresh, and takes a reply to the first", func(t *testing.T) {
			r := newRig(t, in, ServerConfig{})
			numbers, third := map[uint32]bool{}, make(chan struct{})
			address := r.proxy(func(m fault.Message) []fault.Fault {
				if m.Proc != write {
					return nil
				}
				if m.Reply {
					return []fault.Fault{{Action: fault.Delay, Until: third}}
				}
				call, _ := wire.ParseCall(m.Bytes)
				cred, _ := parseCredential(call.Cred.Body)
				if numbers[cred.number] {
					t.Errorf("the number %d again", cred.number)
				}
				numbers[cred.number] = true
				if len(numbers) == 3 {
					close(third)
				}
				if len(numbers) > 1 {
					return drop
				}
				return nil
			})
			wantFirstRun(t, r.dial(r.client("alice", security), impatient, "udp", address), []byte("args"))
		})
		t.Run("the reply is lost, and the context with it", func(t *testing.T) {
			r := newRig(t, in, ServerConfig{})
			lost := false
			address := r.proxy(func(m fault.Message) []fault.Fault {
				if m.Proc != write || !m.Reply || lost {
					return nil
				}
				lost = true
				r.forgetContexts()
				return drop
			})
			wantFirstRun(t, r.dial(r.client("alice", security), impatient, "tcp", address), make([]byte, 300_000))
		})
		t.Run("in a session, the reply is lost with the connection", func(t *testing.T) {
			r := newRig(t, in, ServerConfig{}, func(r *rig) {
				guard := once.NewGuard(r.rpc, new(once.MemoryStore), once.Config{})
				t.Cleanup(func() { guard.Close() })
				guard.Handle(null.Program, null.Version, r)
			})
			var lost atomic.Bool
			address := r.proxy(func(m fault.Message) []fault.Fault {
				if !m.Reply || r.runs.Load() == 0 || lost.Swap(true) {
					return nil
				}
				r.forgetContexts()
				return []fault.Fault{{Action: fault.Reset}}
			})
			wantFirstRun(t, r.dial(r.client("alice", security), oncrpc.Dialer{Intercept: new(once.Sessions).Intercept}, "tcp", address), nil)
			if !lost.Load() {
				t.Error("no reply was lost")
			}
		})
		if security == Krb5 {
			return
		}
		t.Run("it ignores a changed reply", func(t *testing.T) {
			r := newRig(t, in, ServerConfig{})
			changed := 0
			address := r.proxy(func(m fault.Message) []fault.Fault {
				if m.Proc != write || !m.Reply || changed == 2 {
					return nil
				}
				changed++
				return []fault.Fault{{Action: fault.Corrupt}}
			})
			wantFirstRun(t, r.dial(r.client("alice", security), impatient, "udp", address), make([]byte, 4000))
		})
	})
}

func TestContextsComeAndGo(t *testing.T) {
	r := newRig(t, realm.Start(t), ServerConfig{})
	alice := r.client("alice", Krb5i)
	p := &peer{Client: alice, service: alice.service, creating: make(chan struct{}, 1)}
	dialer := oncrpc.Dialer{Retransmit: time.Minute, NewAuth: func(string) oncrpc.ClientAuth {
		return oncrpc.ClientAuth{Intercept: p.intercept, Close: p.close}
	}}
	rpc := dialer.NewClient("tcp", r.address)
	defer rpc.Close()
	crowd := func(after string) {
		t.Helper()
		before, runs := p.current.Load(), r.runs.Load()
		var callers sync.WaitGroup
		for range 50 {
			callers.Go(func() {
				if err := rpc.Call(t.Context(), write, nil, nil); err != nil {
					t.Errorf("after %s: %v", after, err)
				}
			})
		}
		callers.Wait()
		if p.current.Load() == before || len(r.contexts()) != 1 || r.runs.Load() != runs+50 {
			t.Fatalf("after %s: %d contexts, and %d runs", after, len(r.contexts()), r.runs.Load()-runs)
		}
	}
	crowd("the start")
	if ends, ticket := r.contexts()[0].expires, p.current.Load().expires; !ends.Equal(ticket) {
		t.Errorf("the context ends at %v, and its ticket at %v", ends, ticket)
	}
	r.forgetContexts()
	crowd("a restart")

	table, expired := r.gss.contexts, r.contexts()[0]
	table.mu.Lock()
	expired.expires = time.Now()
	table.sweptAt = time.Time{}
	table.mu.Unlock()
	crowd("its expiry")

	p.current.Load().next = maxNumber
	r.forgetContexts()
	crowd("its last number")

	rpc.Close()
	for deadline := time.Now().Add(testenv.Patience); len(r.contexts()) > 0; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("Close did not destroy the context")
		}
	}
}

func TestAnImpostorsReplyMakesNoContext(t *testing.T) {
	r := newRig(t, realm.Start(t), ServerConfig{})
	alice := r.client("alice", Krb5)
	recorded, err := wire.ParseReply(r.send(r.socket("udp"), encode(r.creationCall(alice, 1, time.Now()))).Reply)
	check(t, err)
	ticket, err := alice.credentials.Ticket(t.Context(), alice.service, nil)
	check(t, err)
	h := &handshake{ticket: ticket}
	_, _, err = h.Sign(nil, nil)
	check(t, err)
	if _, err := h.Verify(oncrpc.OpaqueAuth{Flavor: Flavor, Body: recorded.Verf.Body}, recorded.Results, true); err == nil || h.session != nil {
		t.Error("the client took a reply to another handshake")
	}
}

func TestTheClientTakesOnlyWhatTheServerSigned(t *testing.T) {
	r := newRig(t, realm.Start(t), ServerConfig{})
	alice, socket := r.client("alice", Krb5), r.socket("udp")
	exchange := func(call wire.Call) (verifier oncrpc.OpaqueAuth, results []byte) {
		reply, err := wire.ParseReply(r.send(socket, encode(call)).Reply)
		check(t, err)
		return oncrpc.OpaqueAuth{Flavor: Flavor, Body: reply.Verf.Body}, reply.Results
	}

	// Under krb5, only the verifier ties a reply to its call.
	c := r.newContext(alice)
	verifier, results := exchange(draftOf(c, Krb5, 1, 1, read).signed())
	for number, want := range map[uint32]error{1: nil, 2: errNotForCall} {
		for _, success := range []bool{true, false} {
			s := signer{security: Krb5, copies: []signed{{c, number}}}
			if _, err := s.Verify(verifier, results, success); err != want {
				t.Errorf("call %d, given the reply to call 1: %v", number, err)
			}
		}
	}

	ticket, err := alice.credentials.Ticket(t.Context(), alice.service, nil)
	check(t, err)
	h, call := &handshake{ticket: ticket}, r.creationCall(alice, 2, time.Now())
	_, call.Args, err = h.Sign(nil, nil)
	check(t, err)
	verifier, results = exchange(call)
	changed := bytes.Clone(results)
	changed[4+len(handle{})+8] ^= 1 // past the handle and the statuses
	if _, err := h.Verify(verifier, changed, true); err == nil {
		t.Error("the client took a changed window")
	}
	_, err = h.Verify(verifier, results, true)
	check(t, err)
}

func TestAServerThatDeniesEveryContextEndsTheCall(t *testing.T) {
	r := newRig(t, realm.Start(t), ServerConfig{}, func(r *rig) {
		r.rpc.Handle(null.Program, null.Version, oncrpc.HandlerFunc(func(context.Context, *oncrpc.Call) error {
			if r.runs.Add(1) > maxContextsPerCall {
				return nil
			}
			return errCredProblem
		}))
	})
	err := r.dial(r.client("alice", Krb5), oncrpc.Dialer{Retransmit: time.Minute}, "tcp", r.address).Call(t.Context(), read, nil, nil)
	if !errors.Is(err, oncrpc.ErrUnanswered) || !strings.Contains(err.Error(), "denies each new context") {
		t.Errorf("after %d denials: %v", r.runs.Load(), err)
	}
}

func TestEachTroubleSaysWhatToDo(t *testing.T) {
	r := newRig(t, realm.Start(t), ServerConfig{})
	in := r.realm
	call := func(config ClientConfig, address string) error {
		c, err := NewClient(config)
		if err != nil {
			return err
		}
		err = r.dial(c, oncrpc.Dialer{}, "tcp", address).Call(t.Context(), read, nil, nil)
		if err != nil && !errors.Is(err, oncrpc.ErrNotSent) {
			t.Errorf("%v is not ErrNotSent", err)
		}
		return err
	}
	const service = "kv@kv.test"
	cache, err := os.ReadFile(in.Path("cache"))
	check(t, err)
	check(t, os.WriteFile(in.Path("cut"), cache[:len(cache)-9], 0o600))
	in.Add("kv/other.test", "other")
	in.Add("carol", "carol")
	in.Add("dave", "dave")
	in.Admin("cpw -randkey carol", "delprinc -force dave")
	check(t, os.Mkdir(in.Path("caches"), 0o700))
	t.Setenv("KRB5CCNAME", "DIR:"+in.Path("caches"))
	in.Login("bob")
	t.Setenv("KRB5CCNAME", in.Path("cache"))

	for _, config := range []ClientConfig{
		{Service: "kv"},
		{Service: "kv@KV.test."},
		{Service: "kv/kv.test@" + realm.Name},
		{Service: service, Cache: "DIR:" + in.Path("caches")},
		{Service: service, Keytab: in.Keytab("server"), Principal: "nfs/kv.test"},
	} {
		if err := call(config, r.address); err != nil {
			t.Errorf("%+v: %v", config, err)
		}
	}
	for advice, config := range map[string]ClientConfig{
		"there is no ticket in":         {Service: service, Cache: in.Path("absent")},
		"set KRB5CCNAME to FILE:":       {Service: service, Cache: "KEYRING:persistent:0"},
		"is cut short; check":           {Service: service, Cache: in.Path("cut")},
		"does not know the service":     {Service: "kv@absent.test"},
		"the server has no key for":     {Service: "kv@other.test"},
		"write NAME@HOST":               {Service: "kv@"},
		"name one principal":            {Service: service, Keytab: in.Keytab("server")},
		"it has keys for alice@":        {Service: service, Keytab: in.Keytab("alice"), Principal: "bob"},
		"is not a keytab":               {Service: service, Keytab: in.Path("krb5.conf")},
		"is not the KDC's; get a":       {Service: service, Keytab: in.Keytab("carol")},
		"does not know dave@HAPAX.TEST": {Service: service, Keytab: in.Keytab("dave")},
	} {
		wantAdvice(t, call(config, r.address), advice)
	}

	plain := newRig(t, in, ServerConfig{}, func(r *rig) { r.rpc.Authenticators = nil })
	wantAdvice(t, call(ClientConfig{Service: service}, plain.address), "does not take Kerberos")

	// Under another name, a retry would run again.
	alice, err := NewClient(ClientConfig{Service: service})
	check(t, err)
	in.Login("bob")
	wantAdvice(t, r.dial(alice, oncrpc.Dialer{}, "tcp", r.address).Call(t.Context(), read, nil, nil), "run kinit alice@")

	testenv.Run(t, "kvno", "kv/kv.test")
	in.KDC.End(syscall.SIGKILL)
	check(t, call(ClientConfig{Service: service}, r.address)) // with the ticket that kvno got
	wantAdvice(t, call(ClientConfig{Service: "nfs@kv.test"}, r.address), "cannot reach a KDC")
	check(t, os.WriteFile(in.Path("krb5.conf"), []byte("[libdefaults]\ndns_lookup_kdc = false\n"), 0o600))
	wantAdvice(t, call(ClientConfig{Service: "nfs@kv.test"}, r.address), "names no KDC for the realm HAPAX.TEST")
}

func TestPrincipalsWithOneKeyType(t *testing.T) {
	r := newRig(t, realm.Start(t), ServerConfig{})
	var commands []string
	for _, keyType := range realm.KeyTypes {
		commands = append(commands,
			"addprinc -randkey +requires_preauth kv/"+keyType,
			"setstr kv/"+keyType+" session_enctypes "+keyType,
			"ktadd -k "+r.realm.Keytab("server")+" -e "+keyType+" kv/"+keyType)
	}
	r.realm.Admin(commands...)
	check(t, r.gss.Reload())
	for _, keyType := range realm.KeyTypes {
		c, err := NewClient(ClientConfig{Service: "kv@" + keyType, Keytab: r.realm.Keytab("server"), Principal: "kv/" + keyType})
		check(t, err)
		if err := r.dial(c, oncrpc.Dialer{}, "tcp", r.address).Call(t.Context(), read, nil, nil); err != nil {
			t.Errorf("%s: %v", keyType, err)
		}
	}
}

func TestASilentKDCIsAskedOnceAtATime(t *testing.T) {
	r := newRig(t, realm.Start(t), ServerConfig{})
	rpc := r.dial(r.client("alice", Krb5), oncrpc.Dialer{}, "tcp", r.address)
	r.realm.KDC.Cmd.Process.Signal(syscall.SIGSTOP)
	before := runtime.NumGoroutine()
	for range 50 {
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		err := rpc.Call(ctx, read, nil, nil)
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) || !errors.Is(err, oncrpc.ErrNotSent) {
			t.Fatal(err)
		}
	}
	if more := runtime.NumGoroutine() - before; more > 20 {
		t.Errorf("%d goroutines wait for the KDC", more)
	}
}

func TestACallWithoutAContextSaysWhetherItMayHaveRun(t *testing.T) {
	r := newRig(t, realm.Start(t), ServerConfig{})
	for _, sent := range []bool{false, true} {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		cut := !sent
		address := r.proxy(func(m fault.Message) []fault.Fault {
			switch {
			case m.Reply && m.Proc == write && !cut:
				cut = true
				r.forgetContexts()
			case m.Reply && m.Proc == null && cut:
				cancel()
			default:
				return nil
			}
			return []fault.Fault{{Action: fault.Drop}}
		})
		err := r.dial(r.client("alice", Krb5), impatient, "udp", address).Call(ctx, write, nil, nil)
		if errors.Is(err, oncrpc.ErrUnanswered) != sent || errors.Is(err, oncrpc.ErrNotSent) == sent || !errors.Is(err, context.Canceled) {
			t.Errorf("sent: %v, and the error: %v", sent, err)
		}
	}
}

// BenchmarkCall has both ends in this process, so that one profile shows all that a call costs.
func BenchmarkCall(b *testing.B) {
	r := newRig(b, realm.Start(b), ServerConfig{}, func(r *rig) {
		r.rpc.Quick, r.rpc.Observer = true, nil
		r.rpc.Handle(null.Program, null.Version, r)
	})
	for _, security := range securities {
		b.Run(security.String(), func(b *testing.B) {
			rpc := r.dial(r.client("alice", security), oncrpc.Dialer{}, "tcp", r.address)
			request := oncrpc.Request{Proc: read, Args: make([]byte, 64)}
			check(b, rpc.Do(b.Context(), &request))
			b.ReportAllocs()
			for b.Loop() {
				if err := rpc.Do(b.Context(), &request); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
