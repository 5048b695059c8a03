package kvserver

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/xdr"
)

const ok = kvprog.KV_OK

// backends are where the conformance suite runs.
var backends = map[string]func(*testing.T, Config) *rig{
	"memory": start,
	"disk":   func(t *testing.T, c Config) *rig { c.Dir = t.TempDir(); return start(t, c) },
}

func TestConformance(t *testing.T) {
	for backend, start := range backends {
		for _, c := range []struct {
			name   string
			config Config
			run    func(*rig)
		}{
			{"revisions", Config{}, testRevisions},
			{"create", Config{}, testCreate},
			{"swap", Config{}, testSwap},
			{"bounds", Config{}, testBounds},
			{"datagrams", Config{}, testDatagrams},
			{"list", Config{}, testList},
			{"ids", Config{IDBatch: 5}, testIDs},
			{"max bytes", Config{MaxBytes: 10}, testMaxBytes},
			{"whole values", Config{}, testReadsSeeWholeValues},
			{"clerks", Config{}, testClerks},
			{"sessions", Config{}, testSessions},
			{"every write", Config{}, testEveryWriteIsNumbered},
			{"copies", Config{}, testCopiesRunOnce},
			{"client limits", Config{MaxClerks: 1, MaxSessions: 1}, testClientLimits},
			{"reply limit", Config{MaxReplyBytes: 5}, testReplyLimit},
		} {
			t.Run(backend+"/"+c.name, func(t *testing.T) {
				t.Parallel() // a store's start is mostly waits for the disk
				c.run(start(t, c.config))
			})
		}
	}
}

func testRevisions(r *rig) {
	r.is(kvprog.KV_NOENT, "")(r.KVGet(r.ctx, "k"))
	r.is(kvprog.KV_NOENT, "")(r.KVDelete(r.ctx, "k"))
	for i, revision := range []uint64{
		r.is(ok, "")(r.KVAppend(r.ctx, pair("k", "a"))),
		r.is(ok, "a")(r.udp.KVAppend(r.ctx, pair("k", "b"))),
		r.is(ok, "")(r.KVDelete(r.ctx, "k")),
		r.is(ok, "")(r.KVPut(r.ctx, pair("k", ""))),
	} {
		r.equal("revision", revision, uint64(i+1))
	}
	r.equal("revision", r.is(ok, "")(r.KVGet(r.ctx, "k")), uint64(4))
	r.equal("keys", r.counter("keys"), 1)
}

func testCreate(r *rig) {
	first := r.is(ok, "")(r.KVCreate(r.ctx, creating("k", "mine", 0)))
	r.is(kvprog.KV_EXIST, "")(r.KVCreate(r.ctx, creating("k", "mine", 2)))
	r.equal("the retry's revision", r.is(ok, "")(r.KVCreate(r.ctx, creating("k", "other", 0))), first)
	r.is(ok, "mine")(r.KVAppend(r.ctx, pair("k", "!")))
	r.is(kvprog.KV_EXIST, "")(r.KVCreate(r.ctx, creating("k", "mine", 0)))
}

func testSwap(r *rig) {
	swap := func(value string, revision uint64) (kvprog.KVResult, error) {
		return r.KVSwap(r.ctx, kvprog.KVSwapArgs{Key: "k", Value: []byte(value), Revision: revision})
	}
	r.is(kvprog.KV_CONFLICT, "")(swap("a", 1))
	first := r.is(ok, "")(swap("b", 0))
	r.is(kvprog.KV_CONFLICT, "")(swap("c", 0))
	r.is(ok, "")(swap("d", first))
	r.is(kvprog.KV_CONFLICT, "")(swap("e", first))
	r.is(ok, "d")(r.KVGet(r.ctx, "k"))
}

func testBounds(r *rig) {
	r.is(kvprog.KV_INVAL, "")(r.KVGet(r.ctx, ""))
	r.is(kvprog.KV_INVAL, "")(r.KVPut(r.ctx, pair("", "v")))
	r.is(kvprog.KV_INVAL, "")(r.KVDelete(r.ctx, ""))

	key, nearlyFull := strings.Repeat("\xff", kvprog.KV_MAX_KEY), strings.Repeat("\x00", kvprog.KV_MAX_VALUE-1)
	r.is(ok, "")(r.KVPut(r.ctx, pair(key, nearlyFull)))
	r.is(kvprog.KV_TOOBIG, "")(r.KVAppend(r.ctx, pair(key, "xx")))
	r.is(ok, nearlyFull)(r.KVAppend(r.ctx, pair(key, "x")))
	r.is(ok, nearlyFull+"x")(r.KVGet(r.ctx, kvprog.KVKey(key)))

	for name, args := range map[string]func(*xdr.Encoder){
		"cut short": func(e *xdr.Encoder) { e.String("k", 1); e.Uint32(8) },
		"long key":  func(e *xdr.Encoder) { e.String(key+"k", xdr.Unbounded); e.Uint32(0) },
	} {
		err := r.rpc.Call(r.ctx, oncrpc.Proc{Program: kvprog.KV_PROG, Version: kvprog.KV_V1, Procedure: kvprog.KV_PUT}, args, nil)
		r.equal(name+" is GARBAGE_ARGS", errors.Is(err, oncrpc.ErrGarbageArgs), true)
	}
	r.equal("writes", r.counter("writes"), 2)
}

func testDatagrams(r *rig) {
	fits := strings.Repeat("v", 8800-24-16) // less the headers of the reply and of its result
	r.is(ok, "")(r.udp.KVPut(r.ctx, pair("k", fits)))
	r.is(ok, fits)(r.udp.KVGet(r.ctx, "k"))
	r.is(ok, fits)(r.udp.KVAppend(r.ctx, pair("k", "1")))
	r.is(kvprog.KV_USE_TCP, "")(r.udp.KVGet(r.ctx, "k"))
	r.is(kvprog.KV_USE_TCP, "")(r.udp.KVAppend(r.ctx, pair("k", "2")))

	// The refusal uses no number, and a stored reply is refused in its turn.
	s, w := r.open(1), appending("k", "3")
	r.is(kvprog.KV_USE_TCP, "")(r.udp.slot(s, 0, 1, w))
	r.is(ok, fits+"1")(r.slot(s, 0, 1, w))
	r.is(kvprog.KV_USE_TCP, "")(r.udp.slot(s, 0, 1, w))
	r.is(ok, fits+"1")(r.slot(s, 0, 1, w))
	r.is(ok, fits+"13")(r.KVSessionGet(r.ctx, "k"))
}

func testList(r *rig) {
	list := func(p peer, prefix, after string, limit uint32) kvprog.KVPage {
		got := must(p.KVList(r.ctx, kvprog.KVListArgs{Prefix: kvprog.KVKey(prefix), After: kvprog.KVKey(after), Limit: limit}))
		r.equal("status", got.Status, ok)
		return got.Page
	}
	r.is(ok, "")(r.clerk(1, 1, 0, putting("b/2", ""))) // the clerk's records are no keys
	for _, key := range []string{"b/1", "\xff\xff", "a", "b/", "b0", "b/1\x00", "gone"} {
		r.is(ok, "")(r.KVPut(r.ctx, pair(key, "")))
	}
	r.is(ok, "")(r.KVDelete(r.ctx, "gone"))
	for _, c := range []struct {
		prefix, after string
		limit         uint32
		want          string
	}{
		{"", "", 0, "{[a b/ b/1 b/1\x00 b/2 b0 \xff\xff] false}"},
		{"b/", "", 4, "{[b/ b/1 b/1\x00 b/2] false}"},
		{"b/", "a", 2, "{[b/ b/1] true}"},
		{"b/", "b/1", 1 << 31, "{[b/1\x00 b/2] false}"},
		{"b/", "b/2", 0, "{[] false}"},
		{"\xff", "", 0, "{[\xff\xff] false}"},
	} {
		r.equal(fmt.Sprintf("%+v", c), fmt.Sprint(list(r.peer, c.prefix, c.after, c.limit)), c.want)
	}

	var writers sync.WaitGroup
	for w := range 77 {
		writers.Go(func() {
			for i := range 13 {
				must(r.KVPut(r.ctx, pair(fmt.Sprintf("many/%015d", w*13+i), "")))
			}
		})
	}
	writers.Wait()
	whole, short := list(r.peer, "many/", "", 5000), list(r.udp, "many/", "", 0)
	r.equal("over TCP", fmt.Sprint(len(whole.Keys), whole.More), "1000 true")
	r.equal("over UDP", fmt.Sprint(len(short.Keys), short.More), fmt.Sprint((8800-24-12)/24, true))
}

func testIDs(r *rig) {
	var seen sync.Map
	var callers sync.WaitGroup
	for range 8 {
		callers.Go(func() {
			var last uint64
			for range 25 {
				got := must(r.KVNextID(r.ctx))
				if _, twice := seen.LoadOrStore(got.ID, true); twice || got.Status != ok || got.ID <= last {
					r.Errorf("after %d came %+v", last, got)
				}
				last = got.ID
			}
		})
	}
	callers.Wait()
	r.equal("with no crash there is no gap", must(r.KVNextID(r.ctx)).ID, uint64(201))
}

func testMaxBytes(r *rig) {
	r.is(ok, "")(r.KVPut(r.ctx, pair("ab", "12345678")))
	r.is(kvprog.KV_NOSPACE, "")(r.KVPut(r.ctx, pair("c", "")))
	r.is(kvprog.KV_NOSPACE, "")(r.KVAppend(r.ctx, pair("ab", "9")))
	r.is(kvprog.KV_NOSPACE, "")(r.clerk(1, 1, 0, putting("c", "")))
	r.is(ok, "")(r.KVPut(r.ctx, pair("ab", "87654321")))
	r.is(ok, "87654321")(r.KVGet(r.ctx, "ab"))
	r.is(ok, "")(r.KVDelete(r.ctx, "ab"))
	r.is(kvprog.KV_NOSPACE, "")(r.clerk(1, 1, 0, putting("c", ""))) // a verdict is remembered
	r.is(ok, "")(r.clerk(1, 2, 1, putting("c", "")))
	r.equal("bytes", r.counter("bytes"), 1)
}

func testReadsSeeWholeValues(r *rig) {
	r.is(ok, "")(r.KVPut(r.ctx, pair("k", strings.Repeat("-", 4000))))
	var callers sync.WaitGroup
	for _, letter := range []string{"a", "b", "c", "d"} {
		p := dial(r, "tcp", r.address)
		callers.Go(func() {
			for range 50 {
				must(p.KVPut(r.ctx, pair("k", strings.Repeat(letter, 4000))))
				if v := string(must(p.KVGet(r.ctx, "k")).Entry.Value); v != strings.Repeat(v[:1], 4000) {
					r.Errorf("read a mixture: %.20s…%s", v, v[len(v)-20:])
				}
			}
		})
	}
	callers.Wait()
}
