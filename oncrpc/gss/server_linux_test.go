package gss

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hapax-rpc/hapax/internal/realm"
	"github.com/hapax-rpc/hapax/internal/testenv"
	"github.com/hapax-rpc/hapax/internal/wire"
	"github.com/hapax-rpc/hapax/once"
	"github.com/hapax-rpc/hapax/oncrpc"
)

func TestRetriesRunOnce(t *testing.T) {
	in := realm.Start(t)
	guarded := func(r *rig) {
		guard := once.NewGuard(r.rpc, new(once.MemoryStore), once.Config{})
		r.t.Cleanup(func() { guard.Close() })
		guard.Handle(null.Program, null.Version, r, write.Procedure)
	}
	for name, handle := range map[string][]func(*rig){"drc": nil, "once": {guarded}} {
		t.Run(name, func(t *testing.T) {
			eachSecurity(t, func(t *testing.T, security Security) {
				r := newRig(t, in, ServerConfig{}, handle...)
				alice, socket := r.client("alice", security), r.socket("udp")
				first, second, bobs := r.newContext(alice), r.newContext(alice), r.newContext(r.client("bob", security))
				otherArgs := draftOf(first, security, 7, 3, write)
				otherArgs.args = []byte("others..")
				for _, c := range []struct {
					name string
					call draft
					run  uint32
					user string
				}{
					{"the first copy", draftOf(first, security, 7, 1, write), 1, "alice"},
					{"a repeated number", draftOf(first, security, 7, 1, write), 1, "alice"},
					{"a new number", draftOf(first, security, 7, 2, write), 1, "alice"},
					{"a new context", draftOf(second, security, 7, 1, write), 1, "alice"},
					{"another principal", draftOf(bobs, security, 7, 1, write), 2, "bob"},
					{"other arguments", otherArgs, 3, "alice"},
					{"another XID", draftOf(first, security, 8, 4, write), 4, "alice"},
					{"a read", draftOf(first, security, 9, 5, read), 5, "alice"},
					{"a read's repeated number", draftOf(first, security, 9, 5, read), 5, "alice"},
					{"a read's new number", draftOf(first, security, 9, 6, read), 6, "alice"},
				} {
					sent := c.call.bytes()
					e, want := r.send(socket, sent), resultsOf(c.run, c.user, c.call.args)
					if got := c.call.results(t, e); !bytes.Equal(got, want) {
						t.Errorf("%s got %q, want %q", c.name, got, want)
					}
					if !bytes.Equal(e.Call, sent) || !bytes.Equal(e.Results, want) || e.Principal != c.user+"@"+realm.Name {
						t.Errorf("%s: the observer saw %+v", c.name, e)
					}
					if clear := bytes.Contains(e.Call, c.call.args) || bytes.Contains(e.Reply, c.call.args); clear == (security == Krb5p) {
						t.Errorf("%s: in clear text: %v", c.name, clear)
					}
				}
			})
		})
	}
}

func TestARepeatedNumberNeverRuns(t *testing.T) {
	r := newRig(t, realm.Start(t), ServerConfig{})
	c, socket := r.newContext(r.client("alice", Krb5)), r.socket("udp")
	first := draftOf(c, Krb5, 1, 1, read)
	r.send(socket, first.bytes())
	otherArgs := first
	otherArgs.args = nil
	want := func(name string, e oncrpc.Exchange, outcome oncrpc.Outcome, runs uint32) {
		t.Helper()
		if e.Outcome != outcome || e.Reply != nil || r.runs.Load() != runs {
			t.Errorf("%s was %s, and %d calls have run", name, e.Outcome, r.runs.Load())
		}
	}
	want("another XID", r.send(socket, draftOf(c, Krb5, 2, 1, read).bytes()), repeated, 1)
	want("another procedure", r.send(socket, draftOf(c, Krb5, 1, 1, write).bytes()), repeated, 1)
	want("other arguments", r.send(socket, otherArgs.bytes()), repeated, 1)
	spoilt := draftOf(c, Krb5i, 1, 1, read).signed()
	spoilt.Args[8] ^= 1
	want("a wrong checksum", r.send(socket, encode(spoilt)), repeated, 1)
	want("another address", r.send(r.socket("udp"), first.bytes()), repeated, 1)

	for n := range uint32(keptReplies) {
		first.results(t, r.send(socket, first.bytes()))
		r.send(socket, draftOf(c, Krb5, 100+n, 100+n, read).bytes())
	}
	want("a copy whose reply is forgotten", r.send(socket, first.bytes()), repeated, 1+keptReplies)

	r.send(socket, draftOf(c, Krb5, 3, 2+windowSize, null).bytes())
	want("a number below the window", r.send(socket, draftOf(c, Krb5, 4, 2, read).bytes()), tooOld, 1+keptReplies)
	stream := r.socket("tcp")
	want("the same on a stream", r.send(stream, draftOf(c, Krb5, 4, 2, read).bytes()), tooOld, 1+keptReplies)
	stream.SetDeadline(time.Now().Add(testenv.Patience))
	if _, err := stream.Read(make([]byte, 1)); err != io.EOF {
		t.Errorf("the stream is not closed: %v", err)
	}
	lowest := draftOf(c, Krb5, 5, 3, read)
	lowest.results(t, r.send(socket, lowest.bytes()))
}

func TestBadCallsChangeNothing(t *testing.T) {
	r := newRig(t, realm.Start(t), ServerConfig{MinSecurity: Krb5i})
	alice, socket := r.client("alice", Krb5), r.socket("udp")
	bobs := r.newContext(r.client("bob", Krb5))
	flip := func(b []byte) { b[len(b)-1] ^= 1 }
	for _, security := range []Security{Krb5i, Krb5p} {
		for _, c := range []struct {
			name   string
			before func(*draft)
			after  func(*wire.Call, draft)
			want   error
		}{
			{name: "another version", before: func(d *draft) { d.cred.version = 2 }, want: errBadCred},
			{name: "creation in another version", before: func(d *draft) { d.cred.version, d.cred.step, d.proc = 3, stepInit, null }, want: errRejectedCred},
			{name: "an unknown step", before: func(d *draft) { d.cred.step, d.proc = 4, null }, want: errBadCred},
			{name: "a second step of creation", before: func(d *draft) { d.cred.step, d.proc = stepContinueInit, null }, want: errRejectedCred},
			{name: "destruction in a procedure", before: func(d *draft) { d.cred.step = stepDestroy }, want: errBadCred},
			{name: "an unknown service", before: func(d *draft) { d.cred.security = 4 }, want: errBadCred},
			{name: "too little security", before: func(d *draft) { d.cred.security = Krb5 }, want: oncrpc.ErrAuthTooWeak},
			{name: "an unknown handle", before: func(d *draft) { d.cred.handle = make([]byte, 16) }, want: errCredProblem},
			{name: "a short handle", before: func(d *draft) { d.cred.handle = d.cred.handle[:4] }, want: errCredProblem},
			{name: "another's handle", before: func(d *draft) { d.cred.handle = bobs.handle }, want: errCredProblem},
			{name: "too high a number", before: func(d *draft) { d.cred.number = maxNumber }, want: errCtxProblem},
			{name: "a cut credential", after: func(c *wire.Call, _ draft) { c.Cred.Body = c.Cred.Body[:24] }, want: errBadCred},
			{name: "AUTH_NONE", after: func(c *wire.Call, _ draft) { c.Cred = wire.Auth{} }, want: oncrpc.ErrAuthTooWeak},
			{name: "AUTH_SYS", after: func(c *wire.Call, _ draft) { c.Cred = wire.Auth{Flavor: 1, Body: make([]byte, 20)} }, want: oncrpc.ErrAuthTooWeak},
			{name: "a changed procedure", after: func(c *wire.Call, _ draft) { c.Procedure = read.Procedure }, want: errCredProblem},
			{name: "a wrong header checksum", after: func(c *wire.Call, _ draft) { flip(c.Verf.Body) }, want: errCredProblem},
			{name: "a cut header checksum", after: func(c *wire.Call, _ draft) { c.Verf.Body = c.Verf.Body[:16] }, want: errCredProblem},
			{name: "a verifier of another flavor", after: func(c *wire.Call, _ draft) { c.Verf.Flavor = 0 }, want: errCredProblem},
			{name: "a forged destruction", want: errCredProblem, before: func(d *draft) { d.cred.step, d.proc = stepDestroy, null },
				after: func(c *wire.Call, _ draft) { flip(c.Verf.Body) }},
			{name: "no verifier", after: func(c *wire.Call, _ draft) { c.Verf = wire.Auth{} }, want: errCredProblem},
			{name: "a wrong checksum", after: func(c *wire.Call, _ draft) { flip(c.Args) }, want: oncrpc.ErrGarbageArgs},
			{name: "changed arguments", after: func(c *wire.Call, _ draft) { flip(c.Args[:22]) }, want: oncrpc.ErrGarbageArgs},
			{name: "cut arguments", after: func(c *wire.Call, _ draft) { c.Args = c.Args[:20] }, want: oncrpc.ErrGarbageArgs},
			{name: "another call's arguments", want: oncrpc.ErrGarbageArgs, after: func(c *wire.Call, d draft) {
				d.cred.number++
				c.Args = d.signed().Args
			}},
		} {
			good := draftOf(r.newContext(alice), security, 1000+r.runs.Load(), 1, write)
			bad := good
			if c.before != nil {
				c.before(&bad)
			}
			call := bad.signed()
			if c.after != nil {
				c.after(&call, bad)
			}
			runs := r.runs.Load()
			if e := r.send(socket, encode(call)); !errors.Is(e.Err, c.want) || r.runs.Load() != runs {
				t.Errorf("%v: %s was %s, want %v", security, c.name, e.Outcome, c.want)
			}
			if e := r.send(socket, good.bytes()); e.Outcome != oncrpc.Executed {
				t.Errorf("%v: after %s, the true call was %s", security, c.name, e.Outcome)
			}
		}
	}

	weak := draftOf(bobs, Krb5, 1, 1, null)
	for _, ping := range [][]byte{weak.bytes(), encode(wire.Call{Program: null.Program, Version: null.Version})} {
		if e := r.send(socket, ping); e.Err != nil {
			t.Errorf("NULL was %s", e.Outcome)
		}
	}
}

func TestCreation(t *testing.T) {
	r := newRig(t, realm.Start(t), ServerConfig{})
	alice, socket := r.client("alice", Krb5), r.socket("udp")
	create := func(call wire.Call) initResult {
		t.Helper()
		reply, err := wire.ParseReply(r.send(socket, encode(call)).Reply)
		check(t, err)
		result, err := parseInitResult(reply.Results)
		check(t, err)
		return result
	}
	call := r.creationCall(alice, 1, time.Now())
	first, copied := create(call), create(call)
	if first.major != 0 || !bytes.Equal(first.handle, copied.handle) || !bytes.Equal(first.token, copied.token) {
		t.Errorf("a call got %+v, and its copy %+v", first, copied)
	}

	replayed, forged := call, r.creationCall(alice, 3, time.Now())
	replayed.XID = 2
	forged.Args[len(forged.Args)-8] ^= 1
	const replay, badIntegrity, skew = 0x96c73a22, 0x96c73a1f, 0x96c73a25 // as in MIT's krb5.h
	for minor, call := range map[uint32]wire.Call{replay: replayed, badIntegrity: forged, skew: r.creationCall(alice, 4, time.Now().Add(time.Hour))} {
		for range 20 {
			if got := create(call); got.major == 0 || got.minor != minor || len(got.handle)+len(got.token) > 0 {
				t.Fatalf("got %+v, want the minor status %#x", got, minor)
			}
		}
	}
	call.Args = call.Args[:100]
	if e := r.send(socket, encode(call)); !errors.Is(e.Err, oncrpc.ErrGarbageArgs) {
		t.Errorf("a cut token was %s", e.Outcome)
	}
	if contexts, lines := len(r.contexts()), strings.Count(r.logged(), "\n"); contexts != 1 || lines < 1 || lines > 10 {
		t.Errorf("%d contexts, and this log:\n%s", contexts, r.logged())
	}
}

func TestBounds(t *testing.T) {
	const maxContexts, maxReplyBytes = 8, 20_000
	r := newRig(t, realm.Start(t), ServerConfig{MaxContexts: maxContexts, MaxReplyBytes: maxReplyBytes})
	alice, socket := r.client("alice", Krb5), r.socket("udp")
	bobs := r.newContext(r.client("bob", Krb5))
	for i := range uint32(6 * maxContexts) {
		call := draftOf(r.newContext(alice), Krb5, i, 1, read)
		call.args = make([]byte, 5000)
		first := call.results(t, r.send(socket, call.bytes()))
		if again := call.results(t, r.send(socket, call.bytes())); !bytes.Equal(first, again) {
			t.Fatal("the latest reply was not kept")
		}
		var kept int
		for _, c := range r.contexts() {
			c.mu.Lock()
			kept += c.replyBytes
			c.mu.Unlock()
		}
		table := r.gss.contexts
		table.mu.Lock()
		if len(table.contexts) > maxContexts || len(table.tokens) > tokensPerContext*maxContexts || kept > maxReplyBytes || int64(kept) != table.replyBytes.Load() {
			t.Errorf("%d contexts, %d tokens, and %d bytes of replies, counted as %d", len(table.contexts), len(table.tokens), kept, table.replyBytes.Load())
		}
		table.mu.Unlock()
	}
	if e := r.send(socket, draftOf(bobs, Krb5, 1, 1, read).bytes()); e.Err != nil {
		t.Errorf("alice's contexts have pushed out bob's one: %v", e.Err)
	}
}

func TestAReplyThatFillsADatagramIsSent(t *testing.T) {
	in := realm.Start(t)
	r := newRig(t, in, ServerConfig{}, func(r *rig) {
		r.rpc.Handle(null.Program, null.Version, oncrpc.HandlerFunc(func(_ context.Context, call *oncrpc.Call) error {
			call.Reply.FixedOpaque(make([]byte, call.MaxReply&^3))
			return nil
		}))
	})
	c := r.newContext(r.client("alice", Krb5))
	for i, security := range securities {
		call := draftOf(c, security, uint32(i), uint32(i), read)
		e := r.send(r.socket("udp"), call.bytes())
		call.results(t, e)
		if spare := oncrpc.DefaultMaxDatagramReply - len(e.Reply); spare < 0 || spare > 4 {
			t.Errorf("%v: the reply has %d bytes", security, len(e.Reply))
		}
	}
}

func TestReloadTakesNewKeysAndKeepsContexts(t *testing.T) {
	r := newRig(t, realm.Start(t), ServerConfig{})
	alice := r.client("alice", Krb5p)
	old := r.dial(alice, oncrpc.Dialer{}, "tcp", r.address)
	check(t, old.Call(t.Context(), read, nil, nil))

	check(t, os.Truncate(r.realm.Keytab("server"), 100))
	if err := r.gss.Reload(); err == nil || !slices.Contains(r.gss.Principals(), "kv/kv.test@"+realm.Name) {
		t.Errorf("reloading a cut keytab: %v, and the keys of %v", err, r.gss.Principals())
	}
	check(t, os.Remove(r.realm.Keytab("server")))
	r.realm.Admin("ktadd -k " + r.realm.Keytab("server") + " kv/kv.test")
	err := r.dial(r.client("bob", Krb5p), oncrpc.Dialer{}, "tcp", r.address).Call(t.Context(), read, nil, nil)
	wantAdvice(t, err, "give the server a current keytab")

	check(t, r.gss.Reload())
	check(t, old.Call(t.Context(), read, nil, nil))
	// The ticket that alice holds was made with the old key.
	check(t, r.dial(alice, oncrpc.Dialer{}, "tcp", r.address).Call(t.Context(), read, nil, nil))
}

// FuzzAuthenticate gives the server calls with a true header checksum as well, so that
// the fuzzer reaches what lies behind it.
func FuzzAuthenticate(f *testing.F) {
	r := newRig(f, realm.Start(f), ServerConfig{})
	alice := r.client("alice", Krb5)
	c := r.newContext(alice)
	for _, security := range securities {
		call := draftOf(c, security, 1, 1, read).signed()
		f.Add(call.Cred.Body[:16], call.Args)
	}
	creation := r.creationCall(alice, 1, time.Now())
	f.Add(creation.Cred.Body[:16], creation.Args)
	f.Fuzz(func(t *testing.T, head, args []byte) {
		body := slices.Concat(head, []byte{0, 0, 0, 16}, c.handle)
		cred, _ := parseCredential(body)
		if cred.step == stepDestroy {
			return
		}
		call := &oncrpc.Call{Proc: null, MaxReply: 1000}
		call.Args.Reset(args)
		auth := &oncrpc.CallAuth{Cred: oncrpc.OpaqueAuth{Flavor: Flavor, Body: body}, Header: body}
		auth.Verifier = oncrpc.OpaqueAuth{Flavor: Flavor, Body: c.session.AppendMIC(nil, body)}
		r.gss.Authenticate(t.Context(), call, auth, oncrpc.HandlerFunc(func(_ context.Context, call *oncrpc.Call) error {
			if cred.security != Krb5 && string(call.Args.Rest()) != "some arguments.." {
				t.Errorf("arguments that nobody signed: %q", call.Args.Rest())
			}
			return nil
		}))
		s := signer{security: cred.security, copies: []signed{{c, 1}}}
		if _, err := s.Verify(auth.Verifier, args, true); err == nil {
			t.Error("the client took its own token for the server's")
		}
		parseInitResult(args)
	})
}
