package kvserver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"strings"
	"sync/atomic"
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

func init() {
	backends["stored"] = func(t *testing.T, c Config) *rig {
		c.Dir = t.TempDir()
		c.StoredCache = new(drc.Config)
		return start(t, c)
	}
}

// A stockCall is an APPEND of version 1, which may be sent to any server any number of times.
type stockCall struct {
	from       string
	transport  oncrpc.Transport
	xid, uid   uint32
	key, value string
	datagram   int // the most bytes of results on UDP, if not libtirpc's
}

var firstCall = stockCall{from: "10.0.0.1:700", transport: oncrpc.UDP, xid: 1, key: "k", value: "x"}

func (c stockCall) with(change func(*stockCall)) stockCall {
	change(&c)
	return c
}

func (c stockCall) underXID(xid int) stockCall {
	c.xid = uint32(xid)
	return c
}

func (c stockCall) send(s *Server) (result kvprog.KVResult, err error) {
	call := &oncrpc.Call{
		XID:      c.xid,
		Proc:     oncrpc.Proc{Program: kvprog.KV_PROG, Version: kvprog.KV_V1, Procedure: kvprog.KV_APPEND},
		Cred:     oncrpc.Cred{Flavor: oncrpc.AuthSys, UID: c.uid},
		Peer:     oncrpc.Peer{Transport: c.transport, Addr: netip.MustParseAddrPort(c.from)},
		MaxReply: 2 << 20,
	}
	if c.transport == oncrpc.UDP {
		call.MaxReply = cmp.Or(c.datagram, 8776)
	}
	call.Args.Reset(must(xdr.Append(nil, new(pair(c.key, c.value)))))
	if err := s.ServeRPC(context.Background(), call); err != nil {
		return result, err
	}
	return result, xdr.Unmarshal(call.Reply.Bytes(), &result)
}

// gets demands the revision that the call made, or else its status or error.
func (c stockCall) gets(t *testing.T, s *Server, want any) {
	t.Helper()
	result, err := c.send(s)
	var got any = int(result.Entry.Revision)
	if err != nil {
		got = err
	} else if result.Status != ok {
		got = result.Status
	}
	if got != want {
		t.Fatalf("%.20v got %v, want %v", c, got, want)
	}
}

// serveFrom starts a server on a back end that outlives it, as a data directory would.
func serveFrom(t *testing.T, backend store.Backend, cache *drc.Config) *Server {
	config := Config{Dir: t.TempDir(), StoredCache: cache, Logger: slog.New(slog.DiscardHandler)}
	check(config.resolve())
	s := newServer(config, backend)
	t.Cleanup(func() { s.Close() })
	return s
}

func (s *Server) counter(name string) int {
	for _, c := range s.Counters() {
		if c.Name == name {
			return int(c.Value)
		}
	}
	panic("no counter " + name)
}

func TestStoredCacheKnowsACopy(t *testing.T) {
	for name, c := range map[string]struct {
		change          func(*stockCall)
		byAddress, host int // the revision that the second call gets in each scope
	}{
		"nothing":   {func(*stockCall) {}, 1, 1},
		"port":      {func(c *stockCall) { c.from = "10.0.0.1:701" }, 2, 1},
		"host":      {func(c *stockCall) { c.from = "10.0.0.2:700" }, 2, 2},
		"transport": {func(c *stockCall) { c.transport = oncrpc.TCP }, 2, 2},
		"xid":       {func(c *stockCall) { c.xid++ }, 2, 2},
		"user":      {func(c *stockCall) { c.uid++ }, 2, 2},
		"arguments": {func(c *stockCall) { c.value = "y" }, 2, 2},
	} {
		for scope, want := range map[drc.Scope]int{drc.ScopeAddress: c.byAddress, drc.ScopeHost: c.host} {
			// It is the scope of the server that stored the reply that counts.
			for i, later := range []*drc.Config{nil, {Scope: drc.ScopeAddress}, {Scope: drc.ScopeHost}} {
				t.Run(fmt.Sprint(name, "/", scope, "/", i), func(t *testing.T) {
					backend := store.NewMemory(0)
					firstCall.gets(t, serveFrom(t, backend, &drc.Config{Scope: scope}), 1)
					firstCall.with(c.change).gets(t, serveFrom(t, backend, later), want)
				})
			}
		}
	}
}

func TestStoredRepliesOfEveryKindSurviveARestart(t *testing.T) {
	config := Config{Dir: t.TempDir(), StoredCache: &drc.Config{MaxBytes: 256 << 10}}
	large := firstCall.with(func(c *stockCall) { c.transport, c.value = oncrpc.TCP, strings.Repeat("x", 150<<10) })
	script := func(s *Server) {
		large.underXID(1).gets(t, s, 1)
		got := must(large.underXID(2).send(s))
		if got.Entry.Revision != 2 || string(got.Entry.Value) != large.value {
			t.Fatalf("got %v, revision %d and %d bytes", got.Status, got.Entry.Revision, len(got.Entry.Value))
		}
		large.underXID(3).gets(t, s, kvprog.KV_NOSPACE) // its reply could never be stored
		firstCall.with(func(c *stockCall) { c.key = "" }).gets(t, s, kvprog.KV_INVAL)
		large.with(func(c *stockCall) { c.key = "long" }).gets(t, s, 3)
		firstCall.with(func(c *stockCall) { c.key = "long" }).gets(t, s, kvprog.KV_USE_TCP)
	}
	r := start(t, config)
	script(r.server)
	// The refused calls would now run.
	r.is(ok, "")(r.KVDelete(r.ctx, "k"))
	r.is(ok, "")(r.KVDelete(r.ctx, "long"))
	r.stop()

	r = start(t, Config{Dir: config.Dir})
	script(r.server)
	r.equal("writes", r.counter("writes"), 0)
	r.equal("hits", r.counter("drc_hits"), 6)
}

func TestStoredReplyLastsItsTTLOfUptime(t *testing.T) {
	for name, later := range map[string]*drc.Config{"the same TTL": {TTL: time.Minute}, "a shorter one": {TTL: time.Second}, "none": nil} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				backend := store.NewMemory(0)
				s := serveFrom(t, backend, &drc.Config{TTL: time.Minute})
				firstCall.underXID(9).gets(t, s, 1) // which sets the clock going
				time.Sleep(5*time.Second - time.Millisecond)
				firstCall.gets(t, s, 2)
				time.Sleep(time.Minute - time.Millisecond)
				firstCall.gets(t, s, 2)                         // which starts the TTL afresh
				time.Sleep(30*time.Second + 3*time.Millisecond) // a step has just begun
				s.Close()
				time.Sleep(time.Hour)

				s = serveFrom(t, backend, later)
				time.Sleep(30*time.Second - 4*time.Millisecond)
				if n := s.counter("drc_stored"); n != 1 {
					t.Fatalf("just before the TTL, %d replies are stored", n)
				}
				time.Sleep(3 * time.Second)
				firstCall.gets(t, s, 3)
			})
		})
	}
}

func TestBusyClientEvictsOnlyItsOwnStoredReplies(t *testing.T) {
	for _, limits := range []drc.Config{{MaxEntries: 10}, {MaxBytes: 2000}} {
		synctest.Test(t, func(t *testing.T) {
			s := serveFrom(t, store.NewMemory(0), &limits)
			windows := func(when string, window, minWindow time.Duration) {
				t.Helper()
				got, gotMin := milliseconds(uint64(s.counter("drc_window_ms"))), milliseconds(uint64(s.counter("drc_min_window_ms")))
				if got > window || got < window-2*longestStep || gotMin != minWindow {
					t.Errorf("%s the windows are %v and %v, want %v and %v", when, got, gotMin, window, minWindow)
				}
			}
			firstCall.gets(t, s, 1)
			windows("at first", drc.DefaultTTL, drc.DefaultTTL)
			busy := firstCall.with(func(c *stockCall) { c.from, c.key, c.value = "10.0.0.1:701", "other", "" })
			for i := range 100 {
				busy.underXID(i).gets(t, s, 2+i)
			}
			firstCall.gets(t, s, 1)
			busy.underXID(99).gets(t, s, 101)
			busy.underXID(0).gets(t, s, 102)
			if entries, bytes := s.counter("drc_entries"), s.counter("drc_bytes"); entries > 10 || bytes > 2000 || entries+s.counter("drc_evictions") != 102 {
				t.Errorf("%d entries take %d bytes", entries, bytes)
			}
			time.Sleep(time.Minute)
			windows("after a minute", time.Minute, 0)
			time.Sleep(8 * time.Minute)
			windows("at last", drc.DefaultTTL, drc.DefaultTTL)
		})
	}
}

// A troubled back end stands for a node of a cluster.
type troubled struct {
	store.Backend
	format, behind atomic.Uint32 // a read moves the node from the format that it is behind at
	leaderless     atomic.Bool
	follows        atomic.Bool // another node is the leader
	doubtful       atomic.Bool // commands run, and their results are lost
}

func (b *troubled) Format() uint32 { return b.behind.Load() }

func (b *troubled) Term() uint64 { return oneIf(!b.leaderless.Load() && !b.follows.Load()) }

func (b *troubled) Read(ctx context.Context) (store.View, error) {
	if b.leaderless.Load() {
		return nil, store.ErrUnavailable
	}
	b.behind.Store(b.format.Load())
	return b.Backend.Read(ctx)
}

func (b *troubled) Commit(ctx context.Context, c *machine.Command, r *machine.Result) error {
	if b.leaderless.Load() || c.Format() > b.Format() {
		return store.ErrUnavailable
	}
	err := b.Backend.Commit(ctx, c, r)
	if b.doubtful.Load() {
		return errors.New("the leader is lost")
	}
	return err
}

func TestCopySettlesAnUnknownOutcome(t *testing.T) {
	backend := &troubled{Backend: store.NewMemory(0)}
	backend.format.Store(machine.CACHE_FORMAT)
	s := serveFrom(t, backend, new(drc.Config))
	onTCP := firstCall.with(func(c *stockCall) { c.transport = oncrpc.TCP })

	backend.doubtful.Store(true)
	firstCall.gets(t, s, oncrpc.ErrDrop)
	onTCP.gets(t, s, kvprog.KV_UNKNOWN)
	backend.doubtful.Store(false)

	backend.leaderless.Store(true)
	firstCall.gets(t, s, oncrpc.ErrDrop)
	onTCP.gets(t, s, kvprog.KV_UNKNOWN)
	if got, _ := clerkAppend(s, 1, 1); got.Status != kvprog.KV_UNAVAILABLE {
		t.Errorf("a clerk, whom a refusal cannot mislead, got %v", got.Status)
	}
	backend.leaderless.Store(false)

	firstCall.gets(t, s, 1)
	onTCP.gets(t, s, 2)
}

// A forgetful back end runs its first write and never says so, and refuses the second.
type forgetful struct {
	store.Backend
	writes atomic.Int32
	ran    chan struct{}
	ended  <-chan struct{}
}

func (b *forgetful) Commit(ctx context.Context, c *machine.Command, r *machine.Result) error {
	if c.Kind != machine.CACHED_WRITE {
		return b.Backend.Commit(ctx, c, r)
	}
	switch b.writes.Add(1) {
	case 1:
		check(b.Backend.Commit(ctx, c, r))
		close(b.ran)
		<-b.ended
		return errors.New("the leader is lost")
	case 2:
		<-b.ran
		return store.ErrUnavailable
	}
	return b.Backend.Commit(ctx, c, r)
}

// After KV_UNAVAILABLE a client makes the write again, as a new call.
func TestRefusedCopyDoesNotMakeAClientWriteTwice(t *testing.T) {
	for _, network := range []string{"udp", "tcp"} {
		backend := &forgetful{Backend: store.NewMemory(0), ran: make(chan struct{}), ended: t.Context().Done()}
		r := expose(t, serveFrom(t, backend, new(drc.Config)))
		dialer := kvprog.Dialer{Scheme: kvprog.SchemeDRC, RPC: oncrpc.Dialer{Retransmit: 20 * time.Millisecond}}
		client := must(dialer.NewClient(network, r.address))
		defer client.Close()
		client.Append(r.ctx, "k", []byte("x")) // it may or may not learn the outcome
		r.is(ok, "x")(r.KVGet(r.ctx, "k"))
	}
}

// After KV_USE_TCP a client would make the write again, as a new call.
func TestCopyOfAWriteThatRanIsNotSentToTCP(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		backend := store.NewMemory(0)
		s := serveFrom(t, backend, &drc.Config{TTL: time.Minute})
		long := firstCall.with(func(c *stockCall) { c.value = strings.Repeat("x", 2000) })
		long.underXID(9).gets(t, s, 1)
		long.gets(t, s, 2)

		narrow := long.with(func(c *stockCall) { c.datagram = 1400 })
		narrow.gets(t, serveFrom(t, backend, nil), kvprog.KV_UNKNOWN)
		for range 5 { // the copies keep the reply from expiring
			narrow.gets(t, s, oncrpc.ErrDrop)
			time.Sleep(30 * time.Second)
		}
		long.gets(t, s, 2)
	})
}

func TestNodeWithoutTheFlagDoesNotRefuseACopyThatRan(t *testing.T) {
	backend := &troubled{Backend: store.NewMemory(0)}
	backend.format.Store(machine.CACHE_FORMAT)
	config := Config{Dir: t.TempDir(), Cache: drc.New(drc.Config{})}
	check(config.resolve())
	plain := newServer(config, backend)
	defer plain.Close()

	backend.leaderless.Store(true)
	firstCall.underXID(9).gets(t, plain, kvprog.KV_UNAVAILABLE) // with no stored replies, that is true
	backend.leaderless.Store(false)
	firstCall.gets(t, serveFrom(t, backend, new(drc.Config)), 1)

	backend.leaderless.Store(true)
	firstCall.gets(t, plain, oncrpc.ErrDrop)
	backend.leaderless.Store(false)
	firstCall.gets(t, plain, 1)

	// This node stores no reply, so it must not invite a copy of a write that may have run.
	backend.doubtful.Store(true)
	firstCall.underXID(2).gets(t, plain, kvprog.KV_UNKNOWN)
}

func TestStoredCacheAgesOnlyUnderALeader(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		backend := &troubled{Backend: store.NewMemory(0)}
		backend.format.Store(machine.CACHE_FORMAT)
		s := serveFrom(t, backend, &drc.Config{TTL: time.Minute})
		for xid := range 10_000 { // more than one command removes
			firstCall.with(func(c *stockCall) { c.value = "" }).underXID(xid).gets(t, s, 1+xid)
		}
		backend.follows.Store(true)
		time.Sleep(time.Hour)
		backend.follows.Store(false)
		time.Sleep(time.Minute - time.Millisecond)
		if n := s.counter("drc_stored"); n != 10_000 {
			t.Fatalf("just before the TTL, %d replies are stored", n)
		}
		time.Sleep(2*longestStep + 2*time.Millisecond)
		if n := s.counter("drc_stored"); n != 0 {
			t.Fatalf("two steps after the TTL, %d replies are stored", n)
		}
	})
}

// A restless back end leads in a new term whenever it is asked.
type restless struct {
	store.Backend
	term atomic.Uint64
}

func (b *restless) Term() uint64 { return b.term.Add(1) }

// For a part of such a step there was no leader, so no copy could be answered.
func TestStoredCacheDoesNotAgeAcrossAnElection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := serveFrom(t, &restless{Backend: store.NewMemory(0)}, &drc.Config{TTL: time.Second})
		firstCall.gets(t, s, 1)
		time.Sleep(time.Minute)
		firstCall.gets(t, s, 1)
	})
}

// A watched back end counts how often the server's clocks look at it.
type watched struct {
	store.Backend
	looks atomic.Int32
}

func (b *watched) Term() uint64 {
	b.looks.Add(1)
	return b.Backend.Term()
}

func TestStoredCacheClockStopsWithTheLastReply(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		backend := &watched{Backend: store.NewMemory(0)}
		earlier := serveFrom(t, backend, &drc.Config{TTL: time.Second})
		firstCall.gets(t, earlier, 1)
		earlier.Close()

		serveFrom(t, backend, nil)
		time.Sleep(10 * time.Second)
		backend.looks.Store(0)
		time.Sleep(time.Minute) // the leases' first tick comes later
		if n := backend.looks.Load(); n > 0 {
			t.Errorf("an idle server woke %d times", n)
		}
	})
}

func TestWritesAreRefusedUntilEveryMemberReadsTheCache(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		backend := &troubled{Backend: store.NewMemory(0)}
		backend.format.Store(1)
		backend.behind.Store(1)
		s := serveFrom(t, backend, new(drc.Config))
		firstCall.gets(t, s, kvprog.KV_UNAVAILABLE)
		began := time.Now()
		firstCall.gets(t, s, kvprog.KV_UNAVAILABLE)
		if waited := time.Since(began); waited > 0 {
			t.Errorf("the second refusal took %v", waited)
		}
		firstCall.underXID(7).gets(t, serveFrom(t, backend, nil), 1)

		// A new cluster agrees while its first write waits.
		time.AfterFunc(time.Second, func() { backend.format.Store(machine.CACHE_FORMAT) })
		firstCall.gets(t, serveFrom(t, backend, new(drc.Config)), 2)

		// A node that has yet to hear of that must not run the copy.
		backend.behind.Store(1)
		firstCall.gets(t, serveFrom(t, backend, nil), 2)
	})
}

func TestEveryNodeHonoursAndForgetsStoredReplies(t *testing.T) {
	t.Parallel() // it mostly waits for the cache's clock
	nodes := startCluster(t, Config{})
	// A loaded machine may take longer over this than a first write waits.
	for deadline := time.Now().Add(time.Minute); nodes[0].server.backend.Format() < machine.CACHE_FORMAT && time.Now().Before(deadline); {
		time.Sleep(10 * time.Millisecond)
	}
	// Only one follower stores replies. The leader keeps their time all the same.
	lasting := serveFrom(t, keptOpen{nodes[1].server.backend}, new(drc.Config))
	brief := serveFrom(t, keptOpen{nodes[1].server.backend}, &drc.Config{TTL: time.Millisecond})
	firstCall.gets(t, lasting, 1)
	firstCall.with(func(c *stockCall) { c.from = "10.0.0.2:700" }).gets(t, brief, 2)
	for _, n := range nodes {
		firstCall.gets(t, n.server, 1)
	}
	for deadline := time.Now().Add(time.Minute); nodes[2].counter("drc_stored") > 1 && time.Now().Before(deadline); {
		time.Sleep(10 * time.Millisecond)
	}
	for _, n := range nodes {
		n.equal("stored replies", n.counter("drc_stored"), 1)
		n.is(ok, "xx")(n.KVGet(n.ctx, "k"))
	}
}

type keptOpen struct{ store.Backend }

func (keptOpen) Close() error { return nil }

func TestStoredCacheNeedsADirectory(t *testing.T) {
	for _, c := range []Config{
		{StoredCache: new(drc.Config)},
		{StoredCache: new(drc.Config), Dir: t.TempDir(), Cache: drc.New(drc.Config{})},
		{StoredCache: &drc.Config{TTL: 50 * 24 * time.Hour}, Dir: t.TempDir()},
	} {
		if _, err := Open(c); err == nil || !strings.Contains(err.Error(), "stored cache") {
			t.Errorf("%+v got %v", c, err)
		}
	}
}
