package kvserver

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/hapax-rpc/hapax/drc"
	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/kvprog/internal/store"
	"github.com/hapax-rpc/hapax/oncrpc"
)

var powerSeeds = flag.Uint64("power-seeds", 30, "how many stores TestPowerLoss takes through its cuts")

// TestPowerLoss takes 30 stores through 20 power cuts each. A cut comes before a
// random operation on the disk, during creation and recovery too, and keeps none,
// some or all of the blocks and names that were not synced. One in five is an
// I/O error first.
//
// A seed fixes only when each cut comes, and how much it keeps. Goroutines and the order
// of the simulated disk's maps decide the rest, so a failed seed need not fail again.
func TestPowerLoss(t *testing.T) {
	t.Parallel()
	var writes, retried, stockRetried, ids int
	for seed := range *powerSeeds {
		r := rand.New(rand.NewPCG(seed, 0))
		c := &clients{t: t, seed: seed, writers: make([]writer, 6)}
		disk := vfs.NewCrashableMem()
		for range 20 {
			l := &life{disk: disk, cutAt: 1 + r.Int64N(140), ioError: r.IntN(5) == 0}
			l.tear = vfs.CrashCloneCfg{UnsyncedDataPercent: 50 * r.IntN(3), RNG: rand.New(rand.NewPCG(r.Uint64(), 0))}
			disk = l.run(c)
			if t.Failed() {
				t.Logf("that life was to be cut before operation %d (an I/O error first: %v), and its disk is:\n%v", l.cutAt, l.ioError, l.disk)
				return
			}
		}
		for _, w := range c.writers {
			writes, retried = writes+int(w.acked), retried+w.foundRun
		}
		stockRetried += c.writers[4].foundRun + c.writers[5].foundRun
		ids += c.ids
	}
	t.Logf("%d cuts: %d writes, of which %d ran and lost their reply, %d of them stock clients'; %d ids", 20**powerSeeds, writes, retried, stockRetried, ids)
	if writes < 1000 || retried < 50 || stockRetried < 20 || ids < 500 {
		t.Error("the cuts met too little work to show anything")
	}
}

// A life is one run of a server, from its start to a power cut.
type life struct {
	disk    *vfs.MemFS
	cutAt   int64 // the operation before which the power goes
	ioError bool  // that operation fails instead, and the power goes later
	tear    vfs.CrashCloneCfg

	operations atomic.Int64
	dark       atomic.Bool // from now on, no answer reaches a client
	cut        sync.Once
	remains    *vfs.MemFS
}

func (l *life) cutPower() *vfs.MemFS {
	l.cut.Do(func() {
		l.dark.Store(true)
		l.remains = l.disk.CrashClone(l.tear)
	})
	return l.remains
}

func (l *life) before(op errorfs.Op) error {
	switch {
	case op.Kind.ReadOrWrite() != errorfs.OpIsWrite || l.operations.Add(1) != l.cutAt:
	case l.ioError:
		return syscall.EIO
	default:
		l.cutPower()
	}
	return nil
}

func (l *life) run(c *clients) *vfs.MemFS {
	backend, err := store.OpenDurable("/data", store.Options{FS: errorfs.Wrap(l.disk, errorfs.InjectorFunc(l.before)), MemTableSize: 32 << 10})
	if err != nil {
		if !l.ioError || !errors.Is(err, syscall.EIO) {
			c.t.Errorf("seed %d: no recovery: %v", c.seed, err)
		}
		return l.cutPower()
	}
	config := Config{Dir: "/data", IDBatch: 3, StoredCache: &drc.Config{MaxEntries: 8}} // so that batches evict too
	check(config.resolve())
	s := newServer(config, backend)
	defer s.Close()
	c.work(s, func(status kvprog.KVStatus) bool {
		// The bound ends a life whose error fell on something that may fail, like a removal.
		return !l.dark.Load() && status != kvprog.KV_UNKNOWN && status != kvprog.KV_UNAVAILABLE && l.operations.Load() < 300
	})
	return l.cutPower()
}

// clients outlive the server, and hold it to all that it has told them.
type clients struct {
	t       *testing.T
	seed    uint64
	session kvprog.KVSessionID
	writers []writer // two clerks, two slots of the session, and two stock clients
	lastID  uint64
	ids     int
}

// A writer appends "1;", "2;" and so on to a key of its own, and retries for ever.
type writer struct {
	acked    uint64
	value    string // after the acknowledged writes
	read     string // the longest value that a GET has shown
	foundRun int
}

// work runs the clients until heard says that an answer did not come.
func (c *clients) work(s *Server, heard func(kvprog.KVStatus) bool) {
	if c.session == (kvprog.KVSessionID{}) {
		var opened kvprog.KVSessionResult
		direct(s, kvprog.KV_V3, kvprog.KV_SESSION_OPEN, new(kvprog.KVStatus(4)), &opened)
		if !heard(opened.Status) {
			return
		}
		c.session = opened.Session.ID
	}
	var running sync.WaitGroup
	for i := range c.writers {
		running.Go(func() { c.write(s, i, heard) })
	}
	running.Go(func() {
		for !c.t.Failed() {
			var got kvprog.KVIDResult
			direct(s, kvprog.KV_V1, kvprog.KV_NEXT_ID, nil, &got)
			if !heard(got.Status) {
				return
			} else if got.ID <= c.lastID {
				c.t.Errorf("seed %d: id %d came after %d", c.seed, got.ID, c.lastID)
			}
			c.lastID = got.ID
			c.ids++
		}
	})
	running.Wait()
}

func (c *clients) write(s *Server, i int, heard func(kvprog.KVStatus) bool) {
	w, key := &c.writers[i], kvprog.KVKey(fmt.Sprint("key", i))
	for !c.t.Failed() {
		var got kvprog.KVResult
		direct(s, kvprog.KV_V1, kvprog.KV_GET, &key, &got)
		if !heard(got.Status) {
			return
		}
		seq, stored := w.acked+1, string(got.Entry.Value)
		next := fmt.Sprint(seq, ";")
		if stored != w.value && stored != w.value+next || !strings.HasPrefix(stored, w.read) {
			c.t.Errorf("seed %d: %s holds %q; %q was acknowledged and %q read", c.seed, key, stored, w.value, w.read)
		}
		w.read = stored

		write := appending(string(key), next)
		switch i {
		case 0, 1:
			direct(s, kvprog.KV_V2, kvprog.KV_CLERK_WRITE, &kvprog.KVClerkWriteArgs{Clerk: kvprog.KVClerk{ID: uint64(i), Seq: seq, Ack: w.acked}, Write: write}, &got)
		case 2, 3:
			direct(s, kvprog.KV_V3, kvprog.KV_SESSION_WRITE, &kvprog.KVSlotWriteArgs{Session: c.session, Slot: uint32(i), Seq: seq, Write: write}, &got)
		default:
			got = must(stockCall{from: fmt.Sprint("10.0.0.1:", i), transport: oncrpc.TCP, xid: uint32(seq), key: string(key), value: next}.send(s))
		}
		if !heard(got.Status) {
			return
		} else if got.Status != ok || string(got.Entry.Value) != w.value {
			c.t.Errorf("seed %d: write %d to %s got %v and found %q; want %q", c.seed, seq, key, got.Status, got.Entry.Value, w.value)
		}
		if stored != w.value {
			w.foundRun++
		}
		w.acked, w.value = seq, w.value+next
	}
}
