package drc_test

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net/netip"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/hapax-rpc/hapax/drc"
	"github.com/hapax-rpc/hapax/oncrpc"
)

func TestAReplayIsTheSameBytes(t *testing.T) {
	for _, padding := range []int{0, 12, 16, 5000} {
		s := newSubject(drc.Config{})
		s.padding = padding
		first, other, second := newCall(1, 7), newCall(1, 8), newCall(1, 7)
		if !s.ran(first) || !s.ran(other) || s.ran(second) {
			t.Fatalf("the handler ran %d times", s.runs.Load())
		}
		if !bytes.Equal(first.Reply.Bytes(), second.Reply.Bytes()) || second.Outcome != oncrpc.Replayed {
			t.Errorf("%x was %s as %x", first.Reply.Bytes(), second.Outcome, second.Reply.Bytes())
		}
		if got := s.Stats(); got.Hits != 1 || got.Misses != 2 || got.Entries != 2 || got.Bytes < 2*padding {
			t.Errorf("%+v", got)
		}
	}
}

func certified(raw string) *tls.ConnectionState {
	return &tls.ConnectionState{PeerCertificates: []*x509.Certificate{{Raw: []byte(raw)}}}
}

func TestWhatMakesACallNew(t *testing.T) {
	const same, unrelated, mismatch = "a copy", "unrelated", "a mismatch"
	for name, c := range map[string]struct {
		change func(*oncrpc.Call)
		want   string
	}{
		"stamp":       {func(c *oncrpc.Call) { c.Cred.Stamp++ }, same},
		"connection":  {func(c *oncrpc.Call) { c.Peer.Conn++ }, same},
		"XID":         {func(c *oncrpc.Call) { c.XID++ }, unrelated},
		"port":        {func(c *oncrpc.Call) { c.Peer.Addr = netip.AddrPortFrom(host, 2) }, unrelated},
		"host":        {func(c *oncrpc.Call) { c.Peer.Addr = netip.AddrPortFrom(host.Next(), 1) }, unrelated},
		"transport":   {func(c *oncrpc.Call) { c.Peer.Transport = oncrpc.TCP }, unrelated},
		"program":     {func(c *oncrpc.Call) { c.Proc.Program++ }, unrelated},
		"version":     {func(c *oncrpc.Call) { c.Proc.Version++ }, unrelated},
		"procedure":   {func(c *oncrpc.Call) { c.Proc.Procedure++ }, unrelated},
		"flavor":      {func(c *oncrpc.Call) { c.Cred.Flavor = oncrpc.AuthNone }, mismatch},
		"uid":         {func(c *oncrpc.Call) { c.Cred.UID++ }, mismatch},
		"gid":         {func(c *oncrpc.Call) { c.Cred.GID++ }, mismatch},
		"certificate": {func(c *oncrpc.Call) { c.Peer.TLS = certified("another") }, mismatch},
		"last byte":   {func(c *oncrpc.Call) { c.Args.Reset(append(make([]byte, 999), 1)) }, mismatch},
		"length":      {func(c *oncrpc.Call) { c.Args.Reset(zeros[:1004]) }, mismatch},
	} {
		call := func(changed bool) *oncrpc.Call {
			call := newCall(1, 7)
			call.Peer.TLS = certified("one")
			if changed {
				c.change(call)
			}
			return call
		}
		s, got := newSubject(drc.Config{}), same
		s.ran(call(false))
		if s.ran(call(true)) {
			got = []string{unrelated, mismatch}[s.Stats().Mismatches]
		}
		if got != c.want {
			t.Errorf("another %s makes it %s, want %s", name, got, c.want)
		}
		if s.ran(call(false)) || s.ran(call(true)) {
			t.Errorf("with another %s, one call displaced the other", name)
		}
	}
}

func TestAPrincipalStandsForTheUser(t *testing.T) {
	s := newSubject(drc.Config{})
	for _, c := range []struct {
		principal string
		cred      oncrpc.Cred
		runs      bool
	}{
		{"one@REALM", oncrpc.Cred{}, true},
		{"one@REALM", oncrpc.Cred{Flavor: 6, UID: 1, GID: 2}, false},
		{"two@REALM", oncrpc.Cred{}, true},
		{"two@REALM", oncrpc.Cred{Flavor: 6, UID: 1, GID: 2}, false},
		{"", oncrpc.Cred{}, true},
		{"", oncrpc.Cred{Flavor: 6, UID: 1, GID: 2}, true},
	} {
		call := newCall(1, 7)
		call.Principal, call.Cred = c.principal, c.cred
		if s.ran(call) != c.runs {
			t.Errorf("%+v", c)
		}
	}
}

func TestScopes(t *testing.T) {
	local := func(conn uint64) *oncrpc.Call {
		call := newCall(0, 7)
		call.Peer = oncrpc.Peer{Transport: oncrpc.Unix, Conn: conn}
		return call
	}
	for scope, apart := range map[drc.Scope]bool{drc.ScopeAddress: true, drc.ScopeHost: false} {
		s := newSubject(drc.Config{Scope: scope})
		s.ran(newCall(1, 7))
		s.ran(local(1))
		if s.ran(newCall(2, 7)) != apart || s.ran(local(2)) != apart || s.ran(local(1)) {
			t.Errorf("scope %v: the handler ran %d times", scope, s.runs.Load())
		}
	}
}

func TestOnlyTheListedProceduresAreCached(t *testing.T) {
	cached := func(s *subject, procedure uint32) bool {
		first, second := newCall(1, 7), newCall(1, 7)
		first.Proc.Procedure, second.Proc.Procedure = procedure, procedure
		return s.ran(first) && !s.ran(second)
	}
	listed, all, off := newSubject(drc.Config{}, 2), newSubject(drc.Config{}), &subject{}
	off.handler = off.Wrap(off)
	if cached(listed, 1) || !cached(listed, 2) || cached(all, 0) || !cached(all, 1) || cached(off, 1) || off.Stats() != (drc.Stats{}) {
		t.Error("the wrong procedures are cached")
	}
}

func TestFailuresAreRememberedToo(t *testing.T) {
	for name, c := range map[string]struct {
		hook func(*oncrpc.Call) error
		want error
	}{
		"status":      {func(*oncrpc.Call) error { return oncrpc.ErrGarbageArgs }, oncrpc.ErrGarbageArgs},
		"error":       {func(*oncrpc.Call) error { return errors.New("disk") }, oncrpc.ErrSystem},
		"panic":       {func(*oncrpc.Call) error { panic("half done") }, oncrpc.ErrSystem},
		"goexit":      {func(*oncrpc.Call) error { runtime.Goexit(); return nil }, oncrpc.ErrSystem},
		"bad results": {func(c *oncrpc.Call) error { c.Reply.String("long", 1); return nil }, oncrpc.ErrSystem},
		"huge reply":  {func(c *oncrpc.Call) error { c.Reply.FixedOpaque(zeros[:]); return nil }, oncrpc.ErrSystem},
	} {
		s := newSubject(drc.Config{MaxBytes: 10000})
		s.hook = c.hook
		var first sync.WaitGroup
		first.Go(func() {
			defer func() { recover() }()
			s.serve(newCall(1, 7))
		})
		first.Wait()
		if err := s.serve(newCall(1, 7)); !errors.Is(err, c.want) || s.runs.Load() != 1 {
			t.Errorf("%s: the copy got %v after %d runs", name, err, s.runs.Load())
		}
	}
}

func TestADroppedCallLeavesNoTrace(t *testing.T) {
	s := newSubject(drc.Config{})
	s.hook = func(*oncrpc.Call) error { return oncrpc.ErrDrop }
	if first, again := s.ran(newCall(1, 7)), s.ran(newCall(1, 7)); !first || !again || s.Stats().Entries != 0 || s.Stats().Bytes != 0 {
		t.Errorf("ran: %v, then %v; %+v", first, again, s.Stats())
	}
}

func TestCopiesOfARunningCallWaitOrAreDroppedButNeverRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, gate := newSubject(drc.Config{MaxEntries: 1}), make(chan struct{})
		s.hook = func(call *oncrpc.Call) error {
			if call.XID == 0 {
				<-gate
			}
			return nil
		}
		outcomes := make(chan string, 100)
		var copies sync.WaitGroup
		for i := range uint32(100) {
			copies.Go(func() {
				call := newCall(1, 0)
				if err := s.serve(call); err == oncrpc.ErrDrop {
					outcomes <- "dropped"
				} else if bytes.Equal(call.Reply.Bytes(), []byte{0, 0, 0, 1}) {
					outcomes <- string(call.Outcome)
				}
			})
			synctest.Wait()
			s.serve(newCall(1, i+1)) // would evict the running entry, if anything could
		}
		close(gate)
		copies.Wait()
		close(outcomes)

		count := map[string]int{}
		for outcome := range outcomes {
			count[outcome]++
		}
		if count[""] != 1 || count["waited"] != 8 || count["dropped"] != 91 || s.runs.Load() != 101 || s.Stats().Waits != 99 {
			t.Errorf("%v, %+v", count, s.Stats())
		}
	})
}

func TestACopyRunsInPlaceOfADroppedCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, returns := newSubject(drc.Config{}), make(chan error)
		s.hook = func(*oncrpc.Call) error { return <-returns }
		outcomes := make(chan oncrpc.Outcome, 20)
		for range 20 {
			go func() {
				call := newCall(1, 7)
				call.Peer.Transport = oncrpc.TCP
				if s.serve(call) == oncrpc.ErrDrop {
					call.Outcome = "dropped"
				}
				outcomes <- call.Outcome
			}()
		}
		for _, err := range []error{oncrpc.ErrDrop, oncrpc.ErrDrop, nil} {
			synctest.Wait()
			returns <- err
		}

		count := map[oncrpc.Outcome]int{}
		for range 20 {
			count[<-outcomes]++
		}
		if count["dropped"] != 2 || count[""] != 1 || count[oncrpc.Waited] != 17 || s.runs.Load() != 3 || s.Stats().Waits != 19 {
			t.Errorf("%v, %+v", count, s.Stats())
		}
	})
}
