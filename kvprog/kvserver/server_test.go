package kvserver

import (
	"bytes"
	"crypto/tls"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hapax-rpc/hapax/drc"
	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/kvprog/internal/machine"
	"github.com/hapax-rpc/hapax/kvprog/internal/store"
	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/xdr"
)

func TestBadConfig(t *testing.T) {
	for _, c := range []Config{{Lease: time.Microsecond}, {Lease: 50 * 24 * time.Hour}, {IDBatch: -1}, {MaxBytes: -1}, {MaxMemory: -1}, {MaxSessions: -1}} {
		if _, err := Open(c); err == nil {
			t.Errorf("%+v was accepted", c)
		}
	}
}

func TestCacheHoldsOnlyVersion1Writes(t *testing.T) {
	r := start(t, Config{Cache: drc.New(drc.Config{})})
	conn := must(net.Dial("udp", r.address))
	defer conn.Close()
	// sameTwice sends one datagram twice, and compares the replies.
	sameTwice := func(version, procedure uint32, args xdr.Marshaler) bool {
		var call xdr.Encoder
		for _, word := range []uint32{1, 0, 2, kvprog.KV_PROG, version, procedure, 0, 0, 0, 0} {
			call.Uint32(word)
		}
		args.EncodeXDR(&call)
		exchange := func() []byte {
			must(conn.Write(call.Bytes()))
			reply := make([]byte, 1000)
			return reply[:must(conn.Read(reply))]
		}
		return bytes.Equal(exchange(), exchange())
	}

	r.equal("CREATE", sameTwice(1, kvprog.KV_CREATE, new(creating("k", "v", 1))), true)
	r.equal("SWAP", sameTwice(1, kvprog.KV_SWAP, &kvprog.KVSwapArgs{Key: "k", Revision: 1}), true)
	r.equal("PUT", sameTwice(1, kvprog.KV_PUT, new(pair("k", "v"))), true)
	r.equal("APPEND", sameTwice(1, kvprog.KV_APPEND, new(pair("k", "v"))), true)
	r.equal("DELETE", sameTwice(1, kvprog.KV_DELETE, new(kvprog.KVKey("k"))), true)

	one := new(kvprog.KVStatus(1)) // four bytes, for a count of slots or for nothing
	r.equal("GET", sameTwice(1, kvprog.KV_GET, new(kvprog.KVKey("k"))), true)
	r.equal("NEXT_ID", sameTwice(1, kvprog.KV_NEXT_ID, one), false)
	r.equal("SESSION_OPEN", sameTwice(3, kvprog.KV_SESSION_OPEN, one), false)
	r.equal("CLERK_WRITE", sameTwice(2, kvprog.KV_CLERK_WRITE, &kvprog.KVClerkWriteArgs{Clerk: kvprog.KVClerk{Seq: 1}}), true)

	for name, want := range map[string]int{
		"writes": 5, "drc_hits": 5, "drc_misses": 5, "drc_entries": 5, "drc_waits": 0, "drc_mismatches": 0, "drc_evictions": 0, "drc_window_ms": 120_000,
	} {
		r.equal(name, r.counter(name), want)
	}
	r.equal("drc_bytes is counted", r.counter("drc_bytes") > 0, true)
}

func clerkAppend(s *Server, id, seq uint64) (result kvprog.KVResult, outcome oncrpc.Outcome) {
	args := kvprog.KVClerkWriteArgs{Clerk: kvprog.KVClerk{ID: id, Seq: seq}, Write: appending("k", "x")}
	outcome = direct(s, kvprog.KV_V2, kvprog.KV_CLERK_WRITE, &args, &result)
	return result, outcome
}

func TestOutcomes(t *testing.T) {
	s := must(Open(Config{}))
	defer s.Close()
	clerkAppend(s, 1, 2)
	for seq, want := range map[uint64]oncrpc.Outcome{1: oncrpc.Refused("KV_STALE"), 2: oncrpc.Replayed} {
		if _, got := clerkAppend(s, 1, seq); got != want {
			t.Errorf("write %d: %q, want %q", seq, got, want)
		}
	}
}

// An empty page with "more" would have the client ask for the same page for ever.
func TestListOfAKeyThatFitsNoDatagram(t *testing.T) {
	r := start(t, Config{})
	r.is(ok, "")(r.KVPut(r.ctx, pair(strings.Repeat("k", kvprog.KV_MAX_KEY), "")))
	got, err := newResponder(r.server).KVList(r.ctx, &oncrpc.Call{MaxReply: 1000}, kvprog.KVListArgs{})
	check(err)
	r.equal("status", got.Status, kvprog.KV_USE_TCP)
}

// No write's outcome hangs on these calls, so their clients need only try again.
func TestRepeatableCallsAreNeverUnknown(t *testing.T) {
	backend := &troubled{Backend: store.NewMemory(0)}
	backend.format.Store(machine.FORMAT)
	backend.behind.Store(machine.FORMAT)
	backend.doubtful.Store(true)
	r := expose(t, serveFrom(t, backend, nil))
	r.equal("SESSION_OPEN", must(r.KVSessionOpen(r.ctx, 1)).Status, kvprog.KV_UNAVAILABLE)
	r.equal("SESSION_RENEW", must(r.KVSessionRenew(r.ctx, kvprog.KVSessionID{})), kvprog.KV_UNAVAILABLE)
	r.equal("NEXT_ID", must(r.KVNextID(r.ctx)).Status, kvprog.KV_UNAVAILABLE)
	r.is(kvprog.KV_UNAVAILABLE, "")(r.KVClerkGet(r.ctx, kvprog.KVClerkGetArgs{Key: "k"}))
}

// The key would seem to be missing, or the store empty.
func TestAReadThatFailsSaysSo(t *testing.T) {
	backend := &troubled{Backend: store.NewMemory(0)}
	backend.leaderless.Store(true)
	r := expose(t, serveFrom(t, backend, nil))
	r.is(kvprog.KV_UNAVAILABLE, "")(r.KVGet(r.ctx, "k"))
	r.equal("LIST", must(r.KVList(r.ctx, kvprog.KVListArgs{})).Status, kvprog.KV_UNAVAILABLE)
}

// Middleware may be registered for more versions than the server has.
func TestAnUnknownVersionIsRefused(t *testing.T) {
	r := start(t, Config{})
	for _, version := range []uint32{0, kvprog.KV_V3 + 1} {
		call := &oncrpc.Call{Proc: oncrpc.Proc{Program: kvprog.KV_PROG, Version: version}}
		r.equal("the error", r.server.ServeRPC(r.ctx, call), oncrpc.ErrProcUnavail)
	}
}

func TestAServerInNoClusterTakesNoClusterTLS(t *testing.T) {
	if start(t, Config{}).server.SetClusterTLS(new(tls.Config)) == nil {
		t.Error("it was accepted")
	}
}

func TestLeases(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const lease = time.Minute
		s := must(Open(Config{Lease: lease}))
		defer s.Close()
		var opened kvprog.KVSessionResult
		direct(s, kvprog.KV_V3, kvprog.KV_SESSION_OPEN, new(kvprog.KVStatus(1)), &opened)
		renew := func() (status kvprog.KVStatus) {
			direct(s, kvprog.KV_V3, kvprog.KV_SESSION_RENEW, &opened.Session.ID, &status)
			return status
		}
		clerkAppend(s, 1, 1)

		for range 100 { // calls at every phase of the server's ticks
			time.Sleep(lease - lease/100)
			if _, outcome := clerkAppend(s, 1, 1); outcome != oncrpc.Replayed || renew() != ok {
				t.Fatal("a client was forgotten within its lease")
			}
		}
		time.Sleep(lease + lease/8 + 1)
		if got := renew(); got != kvprog.KV_BADSESSION {
			t.Errorf("an expired session was told %v", got)
		}
		if got, _ := clerkAppend(s, 1, 1); string(got.Entry.Value) != "x" {
			t.Errorf("an expired clerk's retry got %+v; it runs again", got)
		}
	})
}

func TestRestart(t *testing.T) {
	config := Config{Dir: t.TempDir(), IDBatch: 5}
	r := start(t, config)
	epoch, s := must(r.KVStats(r.ctx)).Epoch, r.open(1)
	created := r.is(ok, "")(r.KVCreate(r.ctx, creating("lock", "mine", 1)))
	r.is(ok, "")(r.clerk(1, 1, 0, appending("k", "a")))
	r.is(ok, "a")(r.slot(s, 0, 1, appending("k", "b")))
	deleted := r.is(ok, "")(r.KVDelete(r.ctx, "k"))
	for id := range uint64(3) {
		r.equal("id", must(r.KVNextID(r.ctx)).ID, id+1)
	}
	r.stop()

	r = start(t, config)
	r.equal("the same epoch", must(r.KVStats(r.ctx)).Epoch == epoch, false)
	r.equal("the retried CREATE", r.is(ok, "")(r.KVCreate(r.ctx, creating("lock", "mine", 1))), created)
	r.is(kvprog.KV_EXIST, "")(r.KVCreate(r.ctx, creating("lock", "mine", 2)))
	r.is(ok, "")(r.clerk(1, 1, 0, appending("k", "a")))
	r.is(ok, "a")(r.slot(s, 0, 1, appending("k", "b")))
	r.equal("revision", r.is(ok, "")(r.KVAppend(r.ctx, pair("k", "c"))), deleted+1)
	r.equal("id", must(r.KVNextID(r.ctx)).ID, uint64(6))
}
