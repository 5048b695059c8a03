package store

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/kvprog/internal/machine"
)

// openHooked opens a store on a simulated disk whose operations, from then on,
// first go through the hook that is set.
func openHooked(t *testing.T) (d *Durable, disk *vfs.MemFS, setHook func(func(errorfs.Op) error)) {
	var hook atomic.Pointer[func(errorfs.Op) error]
	disk = vfs.NewCrashableMem()
	hooked := errorfs.Wrap(disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if h := hook.Load(); h != nil {
			return (*h)(op)
		}
		return nil
	}))
	d = must(OpenDurable("/data", Options{FS: hooked, MemTableSize: 64 << 10}))
	t.Cleanup(func() { d.Close() })
	return d, disk, func(h func(errorfs.Op) error) { hook.Store(&h) }
}

func isLogSync(op errorfs.Op) bool {
	return strings.HasSuffix(op.Path, ".log") && (op.Kind == errorfs.OpFileSync || op.Kind == errorfs.OpFileSyncData)
}

func (d *Durable) awaitWaiting(n int) {
	for joined := false; !joined; time.Sleep(time.Millisecond) {
		d.mu.Lock()
		joined = len(d.waiting) == n
		d.mu.Unlock()
	}
}

func TestNothingShowsBeforeItsSync(t *testing.T) {
	d, _, setHook := openHooked(t)
	commit(d, put("k", "old"))
	syncing, proceed := make(chan bool, 100), make(chan bool)
	setHook(func(op errorfs.Op) error {
		if isLogSync(op) {
			syncing <- true
			<-proceed
		}
		return nil
	})

	var answered atomic.Int32
	var calls sync.WaitGroup
	start := func(c *machine.Command, status kvprog.KVStatus, origin machine.Origin) {
		calls.Go(func() {
			var r machine.Result
			err := d.Commit(t.Context(), c, &r)
			answered.Add(1)
			if err != nil || r.Status != int32(status) || r.Origin != origin {
				t.Errorf("%+v: got %+v, %v; want %v, %v", c.Write, r, err, status, origin)
			}
		})
	}
	first := numberedAppend(machine.ClerkID(1), 1, "k", "+new")
	start(first, kvprog.KV_OK, machine.FRESH)
	<-syncing
	conflict := write(kvprog.KV_OP_SWAP, "k", "x")
	conflict.Write.Revision = 1
	start(conflict, kvprog.KV_CONFLICT, machine.FRESH)
	start(first, kvprog.KV_OK, machine.WAITED)
	for i := range 50 {
		start(put(fmt.Sprint(i), "v"), kvprog.KV_OK, machine.FRESH)
	}
	d.awaitWaiting(52)

	if got := must(get(d, "k")); got != "old" || answered.Load() != 0 || d.Stats().Revision != 1 {
		t.Errorf("during the sync: k = %q, %d answers, revision %d", got, answered.Load(), d.Stats().Revision)
	}
	close(proceed)
	calls.Wait()
	if got := must(get(d, "k")); got != "old+new" {
		t.Errorf("after the sync: k = %q", got)
	}
	if n := len(syncing); n != 1 {
		t.Errorf("the 50 writes that waited took %d syncs", n)
	}

	start(first, kvprog.KV_OK, machine.REPLAYED)
	calls.Wait()
	if len(syncing) != 1 {
		t.Error("a replay of a final write took a sync")
	}
}

func TestDiskErrorStopsTheStore(t *testing.T) {
	d, disk, setHook := openHooked(t)
	commit(d, put("k", "acknowledged"))
	setHook(func(op errorfs.Op) error {
		if isLogSync(op) {
			return syscall.ENOSPC
		}
		return nil
	})
	err := d.Commit(t.Context(), put("other", "v"), new(machine.Result))
	if !errors.Is(err, syscall.ENOSPC) || errors.Is(err, ErrUnavailable) {
		t.Errorf("the write whose sync failed got %v", err)
	}
	if _, err := get(d, "k"); err == nil {
		t.Error("a stopped store answered a read")
	}

	next := must(OpenDurable("/data", Options{FS: disk.CrashClone(vfs.CrashCloneCfg{})}))
	defer next.Close()
	if got := must(get(next, "k")); got != "acknowledged" {
		t.Errorf("k = %q", got)
	}
}

func TestKnownKeysAreBounded(t *testing.T) {
	d := must(OpenDisk("/data", Options{FS: vfs.NewMem()}))
	defer d.Close()
	var r machine.Result
	for round, before := range []string{"", "x"} {
		for i := range 100 {
			check(d.Apply(write(kvprog.KV_OP_APPEND, fmt.Sprint(i), "x"), &r))
			if string(r.Value) != before {
				t.Fatalf("round %d: key %d held %q", round, i, r.Value)
			}
		}
		// Missing keys are remembered too. These push about half of the others out.
		for i := range 2 * maxKnownBytes / 1000 {
			check(d.Apply(write(kvprog.KV_OP_DELETE, fmt.Sprintf("%01000d", i), ""), &r))
		}
		check(d.Flush(false))
		if n := len(d.tables.known); n*1000 > maxKnownBytes || d.Stats().Keys != 100 {
			t.Errorf("%d keys are held in memory, and %d counted", n, d.Stats().Keys)
		}
	}
}

func TestClosedStoreIsUnavailable(t *testing.T) {
	d := must(OpenDurable("/data", Options{FS: vfs.NewMem()}))
	check(d.Close())
	if err := d.Commit(t.Context(), put("k", "v"), new(machine.Result)); !errors.Is(err, ErrUnavailable) {
		t.Errorf("Commit: %v", err)
	}
	if _, err := d.Read(t.Context()); err == nil {
		t.Error("Read succeeded")
	}
}
