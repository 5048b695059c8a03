package audit

// These tests show that the audit gives no verdict on evidence that could mislead.

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/hapax-rpc/hapax/internal/testenv"
	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/oncrpc"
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
