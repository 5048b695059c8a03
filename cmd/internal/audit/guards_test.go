package audit

// These tests show that the audit gives no verdict on evidence that could mislead.

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/hapax-rpc/hapax/internal/starttls"
	"github.com/hapax-rpc/hapax/internal/testenv"
	"github.com/hapax-rpc/hapax/internal/wire"
	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/xdr"
)

// onKey returns a call whose argument is a key. The mock gives it one reply, whatever the key.
func onKey(procedure uint32, name string) call {
	c, _ := newCall(procedure, new(kvprog.KVKey(name)).EncodeXDR)
	return c
}

// A poorWrite is a target whose write is a call on a key.
type poorWrite struct {
	Target
	procedure uint32
}

func (t poorWrite) write(name string) (call, error) { return onKey(t.procedure, name), nil }

func TestAWriteMustWorkAndShowItsSecondRun(t *testing.T) {
	t.Parallel()
	config := configFor("tcp", new(mock).serve(t, "tcp"))
	report, err := Run(t.Context(), config, poorWrite{KV(), kvprog.KV_GET})
	if report.Began || !strings.Contains(fmt.Sprint(err), "KV_NOENT") {
		t.Errorf("a write that fails: %v", err)
	}
	if _, err := Run(t.Context(), config, poorWrite{KV(), kvprog.KV_DELETE}); !errors.Is(err, ErrIndistinct) {
		t.Errorf("a write that always gets one reply: %v", err)
	}
}

// A poorPairs is a target whose names come late, and whose two procedures get one reply.
type poorPairs struct{ Target }

func (t poorPairs) write(name string) (call, error) {
	return t.Target.write(strings.Repeat("x", head) + name)
}

func (t poorPairs) twoProcedures(name string) (trial, error) {
	return trial{first: onKey(kvprog.KV_DELETE, name+"a"), second: onKey(kvprog.KV_DELETE, name+"b")}, nil
}

func TestAPairThatProvesNothingIsUntested(t *testing.T) {
	t.Parallel()
	report, err := Run(t.Context(), configFor("tcp", new(mock).serve(t, "tcp")), poorPairs{KV()})
	testenv.Check(t, err)
	expectChecks(t, report, map[string]Verdict{checkOtherArguments: Untested, checkSwappedWords: Untested, checkOtherProcedure: Untested})
}

func TestAFirstCallIsSentOnceAndItsCopyAfterAPause(t *testing.T) {
	t.Parallel()
	var lost uint32
	var pause time.Duration // before the first copy
	seen := map[uint32]time.Time{}
	m := &mock{onCall: func(_ int, call *oncrpc.Call) error {
		switch first, isCopy := seen[call.XID]; {
		case call.Proc.Procedure != kvprog.KV_APPEND:
		case lost == 0:
			lost = call.XID
			return oncrpc.ErrDrop
		case call.XID == lost:
			t.Error("the lost call was sent again")
		case !isCopy:
			seen[call.XID] = time.Now()
		case pause == 0:
			pause = time.Since(first)
		}
		return nil
	}}
	config := configFor("tcp", m.serve(t, "tcp"))
	config.Timeout = 10 * time.Second
	_, err := Run(t.Context(), config, KV())
	testenv.Check(t, err)
	m.mu.Lock()
	defer m.mu.Unlock()
	if pause < settleTime {
		t.Errorf("the copy came after %v", pause)
	}
}

func TestKeysThatTheServerKeepsAreReported(t *testing.T) {
	t.Parallel()
	report, err := Run(t.Context(), configFor("tcp", (&mock{keeps: true}).serve(t, "tcp")), KV())
	testenv.Check(t, err)
	if !strings.Contains(fmt.Sprint(report.Left), "may be left") {
		t.Errorf("the report says %v", report.Left)
	}
}

// A fixedWrite is a target whose write has no place for a name.
type fixedWrite struct{ Target }

func (t fixedWrite) write(string) (call, error) { return t.Target.write("fixed") }

func TestAStepSaysWhyItCannotJudge(t *testing.T) {
	t.Parallel()
	const ignored = 7 // the first XID
	m := &mock{onCall: func(_ int, call *oncrpc.Call) error {
		if call.XID == ignored {
			return oncrpc.ErrDrop
		}
		return nil
	}}
	config := configFor("tcp", m.serve(t, "tcp"))
	a := &auditor{Config: config, target: fixedWrite{KV()}, server: newServer(config, KV().Proc())}
	a.server.xid.Store(ignored - 1)
	a.home = a.server.newSocket()
	defer a.home.close()
	a.Timeout = time.Millisecond // only a burst waits by this copy of it
	expect := func(step func(context.Context) (Finding, error), want string) {
		t.Helper()
		_, err := step(t.Context())
		if reason, _ := errors.AsType[untested](err); !strings.Contains(string(reason), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	expect(a.running, "none of three copies")
	expect(a.otherArguments, "no {name} to vary")
	a.Dialer.NewAuth = func(string) oncrpc.ClientAuth { return oncrpc.ClientAuth{} }
	expect(a.otherUser, "a second principal")
}

// An unopened target fails at once, and notes how long its clean-up may wait.
type unopened struct {
	Target
	err     error
	timeout time.Duration
}

func (t *unopened) open(context.Context, *socket) error { return t.err }

func (t *unopened) close(_ context.Context, s *socket) error {
	t.timeout = s.server.timeout
	return nil
}

func TestTheCleanUpIsBriefOnlyIfTheServerIsGone(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	target := &unopened{Target: KV(), err: ErrNoReply}
	config := configFor("tcp", new(mock).serve(t, "tcp"))
	if _, err := Run(ctx, config, target); err != ErrNoReply || target.timeout != lastTry {
		t.Errorf("got %v, and a clean-up of %v", err, target.timeout)
	}
	interrupt() // as in the middle of a dial
	if _, err := Run(ctx, config, target); err != context.Canceled || target.timeout != config.Timeout {
		t.Errorf("after an interrupt: %v, and a clean-up of %v", err, target.timeout)
	}
}

func TestASocketSkipsJunkNamesADenialAndStopsAtAnInterrupt(t *testing.T) {
	peer, err := net.ListenPacket("udp", "127.0.0.1:0")
	testenv.Check(t, err)
	defer peer.Close()
	go func() {
		denial, _ := xdr.Append(nil, &wire.Reply{XID: 7, Denied: true, Status: wire.AuthError, Auth: uint32(oncrpc.AuthTooWeak)})
		_, from, _ := peer.ReadFrom(make([]byte, 100))
		peer.WriteTo([]byte("?"), from)
		peer.WriteTo(denial, from)
	}()
	s := newServer(configFor("udp", peer.LocalAddr().String()), oncrpc.Proc{}).newSocket()
	defer s.close()
	if _, err := s.callAs(t.Context(), call{}, 7); !errors.Is(err, oncrpc.ErrAuthTooWeak) {
		t.Errorf("got %v", err)
	}
	ctx, interrupt := context.WithCancel(t.Context())
	interrupt()
	late := new(oncrpc.Request)
	if _, err := s.transmit(ctx, late, plan{copies: 1}); err != context.Canceled || late.Sends > 0 {
		t.Errorf("after an interrupt: %v, and %d sends", err, late.Sends)
	}
}

// For ErrNoReply the command advises another address or a longer timeout, which would not help.
func TestARefusalOfTLSIsNotTakenForSilence(t *testing.T) {
	config := configFor("tcp", new(mock).serve(t, "tcp"))
	config.Dialer.TLS = new(tls.Config)
	if _, err := Run(t.Context(), config, KV()); !errors.Is(err, starttls.ErrRefused) || errors.Is(err, ErrNoReply) {
		t.Errorf("got %v", err)
	}
}

func TestPatience(t *testing.T) {
	const ms = time.Millisecond
	for _, c := range []struct{ timeout, roundTrip, want time.Duration }{
		{10_000 * ms, 0, 1000 * ms}, {10_000 * ms, ms, 250 * ms}, {10_000 * ms, 500 * ms, 1500 * ms},
		{80_000 * ms, ms, 2000 * ms}, {100 * ms, ms, 100 * ms},
	} {
		s := server{timeout: c.timeout}
		s.roundTrip.Store(int64(c.roundTrip))
		if got := s.patience(); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}
