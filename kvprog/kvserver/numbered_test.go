package kvserver

import (
	"sync"

	"github.com/hapax-rpc/hapax/kvprog"
)

// The part of the conformance suite that is about versions 2 and 3.

func testClerks(r *rig) {
	get := func(seq, ack uint64) (kvprog.KVResult, error) {
		return r.KVClerkGet(r.ctx, kvprog.KVClerkGetArgs{Clerk: kvprog.KVClerk{ID: 1, Seq: seq, Ack: ack}, Key: "k"})
	}
	r.is(kvprog.KV_NOENT, "")(get(1, 0))
	r.is(kvprog.KV_MISORDERED, "")(r.clerk(1, 0, 0, appending("k", "?")))
	r.equal("clerks", r.counter("clerks"), 0)

	r.is(ok, "")(r.clerk(1, 2, 1, appending("k", "a")))
	revision := r.is(ok, "a")(r.clerk(1, 5, 2, appending("k", "b")))
	r.equal("the replay's revision", r.is(ok, "a")(r.udp.clerk(1, 5, 2, appending("k", "b"))), revision)
	r.is(kvprog.KV_FALSE_RETRY, "")(r.clerk(1, 5, 2, appending("k", "c")))
	r.is(kvprog.KV_FALSE_RETRY, "")(r.clerk(1, 5, 2, putting("k", "b")))
	r.is(kvprog.KV_STALE, "")(r.clerk(1, 2, 1, appending("k", "a")))
	r.equal("reply_bytes", r.counter("reply_bytes"), 1)

	// The ack frees the reply and not the number. The GET's own number is not recorded.
	r.is(ok, "ab")(get(100, 5))
	r.equal("reply_bytes", r.counter("reply_bytes"), 0)
	r.is(kvprog.KV_STALE, "")(r.clerk(1, 5, 2, appending("k", "b")))
	r.is(ok, "ab")(r.clerk(1, 6, 5, appending("k", "c")))
	r.is(ok, "abc")(r.clerk(2, 6, 5, appending("k", "c")))
	r.is(ok, "abcc")(get(0, 0))
}

func testSessions(r *rig) {
	r.equal("no slots", must(r.KVSessionOpen(r.ctx, 0)).Status, kvprog.KV_INVAL)
	most := must(r.KVSessionOpen(r.ctx, 1<<31)).Session
	r.equal("slots", most.Slots, uint32(kvprog.KV_MAX_SLOTS))
	r.equal("lease", most.LeaseMs, uint32(600_000))
	r.is(ok, "")(r.slot(most.ID, kvprog.KV_MAX_SLOTS-1, 1, appending("k", "a")))

	s, w, none := r.open(2), appending("k", "b"), kvprog.KVWrite{Op: kvprog.KV_OP_NONE}
	r.is(kvprog.KV_BADSESSION, "")(r.slot(kvprog.KVSessionID{}, 0, 1, w))
	r.is(kvprog.KV_BADSLOT, "")(r.slot(s, 2, 1, w))
	r.is(kvprog.KV_MISORDERED, "")(r.slot(s, 0, 0, w))
	r.is(kvprog.KV_MISORDERED, "")(r.slot(s, 0, 2, w))
	r.is(ok, "a")(r.slot(s, 0, 1, w))
	r.is(ok, "ab")(r.slot(s, 1, 1, w))
	r.is(ok, "a")(r.slot(s, 0, 1, w))

	// NONE settles an abandoned write: it has run, or it never will.
	r.is(kvprog.KV_FALSE_RETRY, "")(r.slot(s, 0, 1, none))
	r.is(ok, "")(r.slot(s, 0, 2, none))
	r.is(ok, "")(r.slot(s, 0, 2, none))
	r.is(kvprog.KV_FALSE_RETRY, "")(r.slot(s, 0, 2, w))
	r.is(kvprog.KV_STALE, "")(r.slot(s, 0, 1, w))

	r.equal("renew", must(r.KVSessionRenew(r.ctx, s)), ok)
	r.equal("close", must(r.KVSessionClose(r.ctx, s)), ok)
	r.equal("close again", must(r.KVSessionClose(r.ctx, s)), kvprog.KV_BADSESSION)
	r.equal("renew", must(r.KVSessionRenew(r.ctx, s)), kvprog.KV_BADSESSION)
	r.is(kvprog.KV_BADSESSION, "")(r.slot(s, 1, 1, w))
	r.is(ok, "abb")(r.KVSessionGet(r.ctx, "k"))
	r.equal("reply_bytes", r.counter("reply_bytes"), 0)
}

func testEveryWriteIsNumbered(r *rig) {
	s := r.open(1)
	swap := kvprog.KVWrite{Op: kvprog.KV_OP_SWAP, Swap: kvprog.KVSwapArgs{Key: "k", Value: []byte("b"), Revision: 1}}
	remove := kvprog.KVWrite{Op: kvprog.KV_OP_DELETE, Key: "k"}
	for i, c := range []struct {
		write    kvprog.KVWrite
		status   kvprog.KVStatus
		revision uint64
	}{
		{kvprog.KVWrite{Op: kvprog.KV_OP_CREATE, Create: creating("k", "a", 1)}, ok, 1},
		{kvprog.KVWrite{Op: kvprog.KV_OP_CREATE, Create: creating("k", "a", 2)}, kvprog.KV_EXIST, 0},
		{swap, ok, 2},
		{swap, kvprog.KV_CONFLICT, 0},
		{putting("k", "c"), ok, 3},
		{remove, ok, 4},
		{remove, kvprog.KV_NOENT, 0},
		{putting("", "c"), kvprog.KV_INVAL, 0},
	} {
		for range 2 {
			r.equal("revision", r.is(c.status, "")(r.slot(s, 0, uint64(i+1), c.write)), c.revision)
		}
	}
	r.equal("replays", r.counter("replays"), 8)
}

func testCopiesRunOnce(r *rig) {
	r.is(ok, "")(r.KVPut(r.ctx, pair("clerk", "old")))
	r.is(ok, "")(r.KVPut(r.ctx, pair("session", "old")))
	s := r.open(1)
	var copies sync.WaitGroup
	for i := range 100 {
		p := []peer{r.peer, r.udp}[i%2]
		copies.Go(func() {
			for _, got := range []kvprog.KVResult{must(p.clerk(1, 1, 0, appending("clerk", "+"))), must(p.slot(s, 0, 1, appending("session", "+")))} {
				if string(got.Entry.Value) != "old" {
					r.Errorf("a copy got %+v", got)
				}
			}
		})
	}
	copies.Wait()
	r.is(ok, "old+")(r.KVGet(r.ctx, "clerk"))
	r.is(ok, "old+")(r.KVGet(r.ctx, "session"))
}

func testClientLimits(r *rig) {
	r.is(ok, "")(r.clerk(1, 1, 0, appending("k", "a")))
	s := r.open(1)
	r.is(kvprog.KV_UNAVAILABLE, "")(r.clerk(2, 1, 0, appending("k", "b")))
	r.equal("a second session", must(r.KVSessionOpen(r.ctx, 1)).Status, kvprog.KV_UNAVAILABLE)

	// Nobody was forgotten to make room.
	r.is(ok, "")(r.clerk(1, 1, 0, appending("k", "a")))
	r.is(ok, "a")(r.slot(s, 0, 1, appending("k", "c")))
	r.equal("close", must(r.KVSessionClose(r.ctx, s)), ok)
	r.open(1)
}

func testReplyLimit(r *rig) {
	r.is(ok, "")(r.KVPut(r.ctx, pair("k", "123")))
	r.is(ok, "123")(r.clerk(1, 1, 0, appending("k", "4")))
	r.is(kvprog.KV_NOSPACE, "")(r.clerk(2, 1, 0, appending("k", "x")))
	r.is(ok, "1234")(r.clerk(1, 2, 0, appending("k", "5"))) // in place of its own last reply
	r.is(ok, "")(r.clerk(1, 3, 2, putting("other", "a write whose reply has no value")))
	r.is(kvprog.KV_NOSPACE, "")(r.clerk(2, 1, 0, appending("k", "x")))
	r.is(ok, "12345")(r.clerk(2, 2, 1, appending("k", "6")))
}
