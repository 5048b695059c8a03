package store

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/kvprog/internal/machine"
	"github.com/hapax-rpc/hapax/kvprog/internal/record"
)

// cachedAppend is the call of that number, from port 1 of a host.
func cachedAppend(host, number uint64, key, value string) *machine.Command {
	c := write(kvprog.KV_OP_APPEND, key, value)
	c.Kind = machine.CACHED_WRITE
	c.Call = machine.Call{Host: host << 32, Port: 1, MaxReply: c.Room}
	binary.BigEndian.PutUint64(c.Call.Digest[8:], host<<32|number)
	c.CacheLimits = machine.CacheLimits{TTLMs: 100, Entries: math.MaxUint64, Bytes: math.MaxUint64}
	return c
}

// A cacheModel is the stored cache as one list, with the least recently used first.
type cacheModel struct {
	replies      []modelCached
	now, horizon uint64
}

type modelCached struct {
	call         machine.Call
	ttl, expires uint64
	reply
}

const replyCost, callerCost = 160, 160

func (r modelCached) bytes() uint64 { return replyCost + uint64(len(r.Value)) }

func (m *cacheModel) bytes() (sum uint64) {
	hosts := map[uint64]bool{}
	for _, r := range m.replies {
		hosts[r.call.Host] = true
		sum += r.bytes()
	}
	return sum + callerCost*uint64(len(hosts))
}

func (m *cacheModel) evict(weigh func(modelCached) uint64) {
	held, victim := map[uint64]uint64{}, 0
	for _, r := range m.replies {
		held[r.call.Host] += weigh(r)
	}
	for i, r := range m.replies {
		if held[r.call.Host] > held[m.replies[victim].call.Host] {
			victim = i
		}
	}
	m.replies = slices.Delete(m.replies, victim, victim+1)
}

func (m *cacheModel) use(r modelCached) {
	r.expires = m.horizon + r.ttl
	m.replies = append(m.replies, r)
}

func (m *cacheModel) store(c *machine.Command, got reply) {
	r := modelCached{call: c.Call, ttl: uint64(c.CacheLimits.TTLMs), reply: got}
	for uint64(len(m.replies)) >= c.CacheLimits.Entries {
		m.evict(func(modelCached) uint64 { return 1 })
	}
	for m.bytes()+r.bytes()+callerCost > c.CacheLimits.Bytes {
		m.evict(modelCached.bytes)
	}
	m.use(r)
}

func (m *cacheModel) age(c *machine.Command) {
	if c.Horizon == m.horizon {
		m.now = m.horizon
		m.horizon += uint64(c.Count)
	}
	waiting := map[uint64]bool{} // a host's replies go in their order
	m.replies = slices.DeleteFunc(m.replies, func(r modelCached) bool {
		waiting[r.call.Host] = waiting[r.call.Host] || r.expires > m.now
		return !waiting[r.call.Host]
	})
}

// The subject restarts and installs its own backup, so it agrees only if a machine
// that has loaded the cache decides as one that has not.
func TestCacheAgreesWithModel(t *testing.T) {
	seen := map[string]int{}
	for seed := range uint64(6) {
		r := rand.New(rand.NewPCG(seed, 0))
		s, m := diskSubject(t, r), new(cacheModel)
		var revision uint64
		for step := range 2000 {
			c := cachedAppend(pick[uint64](r, 1, 1, 1, 2, 2, 3, 4, 5), r.Uint64N(12), fmt.Sprint(r.IntN(20)), "abcde")
			c.CacheLimits = machine.CacheLimits{TTLMs: pick[uint32](r, 60, 60, 60, 20, 0), Entries: pick[uint64](r, 16, 16, 12), Bytes: 4500}
			if r.IntN(8) == 0 {
				c = &machine.Command{Kind: machine.AGE_CACHE, Horizon: pick(r, m.horizon, m.horizon, m.now), Count: 1 + r.Uint32N(30)}
			}
			var result machine.Result
			check(s.apply(c, &result))
			got := reply{kvprog.KVStatus(result.Status), result.Number, string(result.Value)}

			before := len(m.replies)
			i := slices.IndexFunc(m.replies, func(r modelCached) bool { return r.call == c.Call })
			switch {
			case c.Kind == machine.AGE_CACHE:
				m.age(c)
				seen["expiries"] += before - len(m.replies)
			case i >= 0:
				stored := m.replies[i]
				if got != stored.reply || result.Origin != machine.REPLAYED {
					t.Fatalf("seed %d, step %d: a copy got %+v, want %+v", seed, step, got, stored.reply)
				}
				m.replies = slices.Delete(m.replies, i, i+1)
				m.use(stored)
				seen["copies"]++
			case got.Number != revision+1:
				t.Fatalf("seed %d, step %d: a call that the cache cannot know got %+v", seed, step, got)
			default:
				revision++
				if c.CacheLimits.TTLMs > 0 {
					m.store(c, got)
					seen["evictions"] += before + 1 - len(m.replies)
				}
			}
			if r.IntN(10) == 0 {
				view, stats := s.settle()
				view.Release()
				if u := stats.Cache; u.Entries != uint64(len(m.replies)) || u.Bytes != m.bytes() || u.Now != m.now || stats.Revision != revision {
					t.Fatalf("seed %d, step %d: got %+v, want %d entries of %d bytes at %d", seed, step, u, len(m.replies), m.bytes(), m.now)
				}
			}
		}
	}
	if min(seen["copies"], seen["evictions"], seen["expiries"]) < 500 {
		t.Errorf("the traffic is too tame to show anything: %v", seen)
	}
}

// Quiet clients hold on to their pages while a busy one fills new ones. One replica never
// stops, and the other restarts and cuts its batches elsewhere.
func TestReplicasKeepTheSameShortJournal(t *testing.T) {
	const limit = 256 << 10
	r := rand.New(rand.NewPCG(1, 0))
	steady, restless := must(OpenDisk("/data", Options{FS: vfs.NewMem()})), diskSubject(t, r)
	defer steady.Close()
	apply := func(c *machine.Command) {
		check(steady.Apply(c, new(machine.Result)))
		check(restless.apply(c, new(machine.Result)))
	}
	compare := func() (journalBytes int) {
		check(steady.Flush(false))
		view, _ := restless.settle()
		ours, theirs := must(steady.Snapshot()), view.(*Snapshot)
		defer ours.Release()
		defer theirs.Release()
		if must(ours.Digest(t.Context())) != must(theirs.Digest(t.Context())) {
			t.Fatal("the replicas differ")
		}
		check(scan(ours.state, []byte{record.PageTag}, record.CacheHeadTag+1, func(_, value []byte) error {
			journalBytes += len(value)
			return nil
		}))
		return journalBytes
	}

	apply(put("long", strings.Repeat("x", 1000)))
	for i := range uint64(5000) {
		c := cachedAppend(0, i, "long", "")
		if i < 150 {
			c = cachedAppend(1+i, i, "long", "")
		}
		c.CacheLimits.Bytes = limit
		apply(c)
		if r.IntN(25) == 0 {
			view, _ := restless.settle()
			view.Release()
		}
		if i%100 == 0 && compare() > 7*limit/2 {
			t.Fatalf("after %d writes the journal has %d bytes", i, compare())
		}
	}
	apply(cachedAppend(1, 0, "long", ""))
	compare()
	if hits := steady.Stats().Cache.Hits; hits != 1 {
		t.Error("the first quiet client's reply is gone")
	}
	apply(&machine.Command{Kind: machine.AGE_CACHE, Count: 100})
	apply(&machine.Command{Kind: machine.AGE_CACHE, Horizon: 100})
	if left := compare(); left != new(machine.CacheHead).SizeXDR() {
		t.Errorf("an empty cache has a journal of %d bytes", left)
	}
}

func TestLargestCachedReplyIsInABackup(t *testing.T) {
	d := must(OpenDurable("/data", Options{FS: vfs.NewMem()}))
	defer d.Close()
	for i := range uint64(31) { // which leaves the open page nearly full
		commit(d, cachedAppend(1, i, "k", ""))
	}
	value := noise(1, kvprog.KV_MAX_VALUE)
	commit(d, cachedAppend(1, 31, "k", value))
	commit(d, cachedAppend(1, 32, "k", ""))
	for i := range uint64(31) {
		commit(d, cachedAppend(2, i, "other", ""))
	}
	want := commit(d, cachedAppend(1, 33, "k", ""))

	options := Options{FS: vfs.NewMem()}
	must(Restore(t.Context(), "/data", options, bytes.NewReader(backupOf(d.disk))))
	restored := must(OpenDurable("/data", options))
	defer restored.Close()
	if got := commit(restored, cachedAppend(1, 33, "k", "")); got != want || got.Value != value {
		t.Errorf("got revision %d and %d bytes", got.Number, len(got.Value))
	}
}

func TestCachedReplyThatDoesNotFit(t *testing.T) {
	m := NewMemory(0)
	value := noise(1, 1000)
	commit(m, put("k", value))
	needed := uint64(machine.ReplySize(len(value)))
	for _, step := range []struct {
		what           string
		call           uint64
		room, maxReply uint32
		want           reply
	}{
		{"a call with too little room", 1, 100, 2000, reply{machine.NoRoom, needed, ""}},
		{"the same with more", 1, 2000, 2000, reply{kvprog.KV_OK, 2, value}},
		{"its copy with too little", 1, 100, 2000, reply{machine.NoRoom, needed, ""}},
		{"its copy on a transport that cannot carry the reply", 1, 100, 100, reply{kvprog.KV_UNKNOWN, 0, ""}},
		{"a new call on that transport", 2, 100, 100, reply{machine.NoRoom, math.MaxUint64, ""}},
		{"its copy, though the reply would now fit", 2, 2000, 2000, reply{machine.NoRoom, math.MaxUint64, ""}},
	} {
		c := cachedAppend(1, step.call, "k", "")
		c.Room = step.room
		c.Call.MaxReply = step.maxReply
		if got := commit(m, c); got != step.want {
			t.Errorf("%s got %v, %d and %d bytes", step.what, got.Status, got.Number, len(got.Value))
		}
	}
}

func TestWriteMustNameItsCallWhileRepliesAreCached(t *testing.T) {
	m := NewMemory(0)
	commit(m, cachedAppend(1, 1, "k", "x"))
	if got := commit(m, put("k", "v")); got.Status != machine.NeedsCall || must(get(m, "k")) != "x" {
		t.Errorf("got %+v", got)
	}
}

func TestExpiryGoesInPieces(t *testing.T) {
	m := NewMemory(0)
	for i := range uint64(5000) {
		commit(m, cachedAppend(i%7, i, "k", ""))
	}
	commit(m, &machine.Command{Kind: machine.AGE_CACHE, Count: 100})
	age := &machine.Command{Kind: machine.AGE_CACHE, Horizon: 100, Count: 100}
	for _, want := range []struct{ more, entries uint64 }{{1, 5000 - 4096}, {0, 0}} {
		more := commit(m, age).Number
		if u := m.Stats().Cache; more != want.more || u.Entries != want.entries || u.Now != 100 {
			t.Errorf("got %d and %+v, want %+v", more, u, want)
		}
	}
}

func TestCacheTakesAboutTheMemoryThatItCounts(t *testing.T) {
	const limit = 4 << 20
	heap := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC() // the second empties the pools
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	for _, hosts := range []uint64{4, math.MaxUint32} {
		m := NewMemory(0)
		for i := range uint64(100_000) {
			c := cachedAppend(i%hosts, i, "k", "")
			c.CacheLimits.Bytes = limit
			commit(m, c)
		}
		with := heap()
		counted := m.Stats().Cache.Bytes // the last use of m
		took := with - heap()
		t.Logf("%d hosts: %d bytes", hosts, took)
		if counted > limit || took > limit*11/10 || took < limit*2/3 {
			t.Errorf("%d hosts: the cache counts %d bytes, and takes %d", hosts, counted, took)
		}
	}
}

func formatOf(fs vfs.FS) uint64 { return must(newDirectory("/data", Options{FS: fs}).format()) }

// A hapax of format 1 must refuse every directory and backup that has a cached reply,
// and no other.
func TestFirstCachedReplyRaisesTheFormat(t *testing.T) {
	disk := vfs.NewCrashableMem()
	d := must(OpenDurable("/data", Options{FS: disk}))
	commit(d, put("k", "old"))
	if backup := string(backupOf(d.disk)); formatOf(disk) != 1 || !strings.HasPrefix(backup, "hapax backup, format 1\n") {
		t.Errorf("without a cached reply, the directory has format %d and the backup is %.23q", formatOf(disk), backup)
	}
	check(d.Close())

	var backup []byte
	cuts := powerCuts(disk, func(fs vfs.FS) {
		d := must(OpenDurable("/data", Options{FS: fs}))
		defer d.Close()
		commit(d, cachedAppend(1, 1, "k", "!"))
		backup = backupOf(d.disk)
	})
	if !bytes.HasPrefix(backup, []byte("hapax backup, format 2\n")) {
		t.Errorf("the backup is %.23q", backup)
	}
	restored := vfs.NewCrashableMem()
	must(Restore(t.Context(), "/data", Options{FS: restored}, bytes.NewReader(backup)))

	for i, cut := range append(cuts, restored.CrashClone(vfs.CrashCloneCfg{})) {
		d := must(OpenDurable("/data", Options{FS: cut}))
		if d.Stats().Cache.Entries > 0 && formatOf(cut) != 2 {
			t.Errorf("cut %d has a cached reply in format 1", i)
		}
		if got := commit(d, cachedAppend(1, 1, "k", "!")); got != (reply{Number: 2, Value: "old"}) || must(get(d, "k")) != "old!" {
			t.Errorf("after cut %d, the retry got %+v", i, got)
		}
		check(d.Close())
	}
}
