package pebbledb

import (
	"errors"
	"runtime/pprof"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
)

// One test for each repair, in the order of repairs.go.

func TestDamagedLogIsRefused(t *testing.T) {
	r := newRig(t)
	fill(r.DB, 40)
	disk := r.powerCut()
	all := logs(disk)
	rewrite(disk, all[len(all)-1], func(b []byte) []byte { b[100] ^= 1; return b })
	wantRefusal(t, disk, "damaged")
}

func TestMissingLogIsRefused(t *testing.T) {
	r := newRig(t)
	fill(r.DB, 1)
	disk := r.powerCut()
	for _, log := range logs(disk) {
		check(disk.Remove(log))
	}
	wantRefusal(t, disk, "log (*.log) is missing")
}

func TestCrashBeforeRecoveryMakesItsLog(t *testing.T) {
	r := newRig(t)
	fill(r.DB, 1)
	second := r.powerCut()

	var third *vfs.MemFS
	var once sync.Once
	db := must(open(hooked(second, func(op errorfs.Op) error {
		if op.Kind == errorfs.OpCreate && isLog(op.Path) {
			once.Do(func() {
				time.Sleep(50 * time.Millisecond) // for the cleaner to remove all that it will
				check(SyncDir(second, path))
				third = second.CrashClone(vfs.CrashCloneCfg{})
			})
		}
		return nil
	}), ReadWrite))
	check(db.Close())
	wantKeys(t, third, 1)
}

func TestCutLogAfterCloseLosesNothing(t *testing.T) {
	disk := vfs.NewMem()
	db := must(open(disk, Create))
	fill(db, 3)
	check(db.Close())
	for _, log := range logs(disk) {
		rewrite(disk, log, func([]byte) []byte { return nil })
	}
	wantKeys(t, disk, 3)
}

func TestFailedWriteStopsTheDatabase(t *testing.T) {
	for name, c := range map[string]struct {
		kind errorfs.OpKind
		file string
	}{
		"log sync":       {errorfs.OpFileSyncData, ".log"},
		"log write":      {errorfs.OpFileWrite, ".log"},
		"new log":        {errorfs.OpCreate, ".log"},
		"reused log":     {errorfs.OpRename, ".log"},
		"new table":      {errorfs.OpCreate, ".sst"},
		"table write":    {errorfs.OpFileWrite, ".sst"},
		"manifest write": {errorfs.OpFileWrite, "MANIFEST"},
		"manifest sync":  {errorfs.OpFileSync, "MANIFEST"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			var failed atomic.Bool
			r.setHook(func(op errorfs.Op) error {
				if op.Kind == c.kind && strings.Contains(op.Path, c.file) && !failed.Swap(true) {
					return syscall.ENOSPC // once: a sync that is tried again may lie
				}
				return nil
			})
			acked := fill(r.DB, 5000)
			if err := r.options.Failure.Err(); !errors.Is(err, syscall.ENOSPC) || !strings.Contains(err.Error(), "cannot write") {
				t.Fatalf("after %d writes the failure is %v", acked, err)
			}
			wantKeys(t, r.powerCut(), acked)
		})
	}
}

// The failure may be that of another database in the directory.
func TestNothingIsWrittenAfterAFailure(t *testing.T) {
	disk := vfs.NewMem()
	failure := NewFailure()
	failure.Set(syscall.EIO)
	go haltFS{disk, failure}.Create("late", vfs.WriteCategoryUnspecified)
	time.Sleep(50 * time.Millisecond)
	if _, err := disk.Stat("late"); err == nil {
		t.Error("a file was made")
	}
}

// unclosableLogs has an error that errorfs cannot inject, and a network file system can give.
type unclosableLogs struct {
	vfs.FS
	broken *atomic.Bool
}

type unclosable struct {
	vfs.File
	broken *atomic.Bool
}

func (fs unclosableLogs) Create(name string, c vfs.DiskWriteCategory) (vfs.File, error) {
	f, err := fs.FS.Create(name, c)
	if isLog(name) {
		f = unclosable{f, fs.broken}
	}
	return f, err
}

func (f unclosable) Close() error {
	if f.broken.Load() {
		return syscall.EIO
	}
	return f.File.Close()
}

func TestFailedCloseStopsTheDatabase(t *testing.T) {
	var broken atomic.Bool
	db := must(open(unclosableLogs{vfs.NewMem(), &broken}, Create))
	broken.Store(true)
	fill(db, 500)
	if err := db.options.Failure.Err(); !errors.Is(err, syscall.EIO) {
		t.Errorf("the failure is %v", err)
	}
}

func TestFatalErrorStopsTheDatabase(t *testing.T) {
	failure := NewFailure()
	var returned atomic.Bool
	go func() {
		haltLogger{Options{Failure: failure}}.Fatalf("fatal commit error: %v", syscall.EIO)
		returned.Store(true)
	}()
	<-failure.Done()
	time.Sleep(20 * time.Millisecond)
	if returned.Load() || !strings.Contains(failure.Err().Error(), "fatal commit error") {
		t.Errorf("Fatalf returned: %t; the failure is %v", returned.Load(), failure.Err())
	}
}

func TestSnapshotClosesAfterTheManifestHasFailed(t *testing.T) {
	r := newRig(t)
	snapshot := r.NewSnapshot()
	fill(r.DB, 1)
	r.setHook(func(op errorfs.Op) error {
		if op.Kind.ReadOrWrite() == errorfs.OpIsWrite && strings.Contains(op.Path, "MANIFEST") {
			return syscall.ENOSPC
		}
		return nil
	})
	must(r.AsyncFlush())
	<-r.options.Failure.Done()

	closed := make(chan error)
	go func() { closed <- snapshot.Close() }()
	select {
	case <-closed:
	case <-time.After(30 * time.Second):
		t.Error("the close waits for ever, and so would the server's exit")
	}
}

func TestShortageOfDescriptorsIsSurvived(t *testing.T) {
	r := newRig(t)
	var opens atomic.Int32
	r.setHook(func(op errorfs.Op) error {
		switch op.Kind {
		case errorfs.OpCreate, errorfs.OpOpen, errorfs.OpOpenDir:
			if opens.Add(1)%2 == 1 {
				return syscall.EMFILE
			}
		}
		return nil
	})
	if n := fill(r.DB, 200); n != 200 || opens.Load() < 4 {
		t.Errorf("%d writes, %d opens: %v", n, opens.Load(), r.options.Failure.Err())
	}
}

func TestMarkerFollowsItsManifest(t *testing.T) {
	disk := vfs.NewCrashableMem()
	check(errors.Join(disk.MkdirAll(path, 0o700), SyncDir(disk, "/")))
	markers := 0
	db := must(open(hooked(disk, func(op errorfs.Op) error {
		_, manifest, found := strings.Cut(op.Path, ".MANIFEST")
		if found && op.Kind == errorfs.OpCreate {
			markers++
			if _, err := disk.CrashClone(vfs.CrashCloneCfg{}).Stat(path + "/MANIFEST" + manifest); err != nil {
				t.Errorf("%s may outlive its manifest: %v", op.Path, err)
			}
		}
		return nil
	}), Create))
	check(db.Close())
	if markers == 0 {
		t.Error("no marker was made")
	}
}

func TestUnknownFreeSpaceIsNoFailure(t *testing.T) {
	db, err := open(hooked(vfs.NewMem(), func(op errorfs.Op) error {
		if op.Kind == errorfs.OpGetDiskUsage {
			return syscall.ENOSYS
		}
		return nil
	}), Create)
	if err != nil {
		t.Fatal(err)
	}
	fill(db, 1)
	if err := db.Close(); err != nil {
		t.Error(err)
	}
}

func TestReadOnlyWritesNothing(t *testing.T) {
	r := newRig(t)
	fill(r.DB, 3)
	wantKeys(t, hooked(r.powerCut(), func(op errorfs.Op) error {
		switch op.Kind {
		case errorfs.OpLock, errorfs.OpCreate, errorfs.OpRemove, errorfs.OpRename, errorfs.OpFileWrite:
			return syscall.EROFS
		}
		return nil
	}), 3)
}

func TestSyncsSeldomGrowTheLog(t *testing.T) {
	r := newRig(t)
	sizes := map[int64]bool{}
	for range 20 {
		fill(r.DB, 1)
		all := logs(r.disk)
		sizes[must(r.disk.Stat(all[len(all)-1])).Size()] = true
	}
	if len(sizes) > 2 {
		t.Errorf("the log had %d sizes in 20 syncs", len(sizes))
	}
}

func TestIdleDatabaseHasNoTicker(t *testing.T) {
	fill(newRig(t).DB, 1)
	var stacks strings.Builder
	check(pprof.Lookup("goroutine").WriteTo(&stacks, 1))
	if strings.Contains(stacks.String(), "periodicGranter") {
		t.Error("Pebble's own scheduler runs")
	}
}

// A compaction that is refused must get its turn, or Compact never returns.
func TestCompactionsTakeTurns(t *testing.T) {
	r := newRig(t)
	var all sync.WaitGroup
	for w := range 8 {
		all.Go(func() {
			for range 10 {
				b := r.NewBatch()
				b.Set(key(w), value(w), nil)
				check(r.Commit(b, false))
				check(r.Compact(t.Context(), key(w), append(key(w), 0), false))
			}
		})
	}
	all.Wait()
}

// eagerDB asks for a turn at the worst moment: just as it has declined one.
type eagerDB struct {
	pebble.DBForCompaction
	scheduler *scheduler
	offers    int
}

func (db *eagerDB) Schedule(pebble.CompactionGrantHandle) bool {
	db.offers++
	if db.offers == 1 {
		db.scheduler.TrySchedule()
	}
	return db.offers > 1
}

func TestLateRefusalGetsItsTurn(t *testing.T) {
	s := new(scheduler)
	db := &eagerDB{scheduler: s}
	s.Register(1, db)
	_, turn := s.TrySchedule()
	turn.Done()
	if granted, _ := s.TrySchedule(); granted || db.offers != 2 {
		t.Errorf("%d offers; a second turn was granted: %t", db.offers, granted)
	}
}

func TestDamagedManifestIsRefused(t *testing.T) {
	r := newRig(t)
	for keys := range 2 {
		fill(r.DB, keys+1)
		check(r.Flush())
	}
	check(SyncDir(r.disk, path))
	manifest := must(pebble.Peek(path, r.disk)).ManifestFilename
	damaged := func(change func([]byte) []byte) vfs.FS {
		disk := r.powerCut()
		rewrite(disk, manifest, change)
		return disk
	}
	for i := range must(r.disk.Stat(manifest)).Size() {
		wantRefusal(t, damaged(func(b []byte) []byte { return b[:i] }), "cut short")
		wantRefusal(t, damaged(func(b []byte) []byte { b[i] ^= 1; return b }), "fails its checksum")
	}
	wantKeys(t, damaged(func(b []byte) []byte { return append(b, "a torn write"...) }), 2)
}

// An older release makes manifests with no witness, and leaves ours where it is.
func TestWitnessOfAnotherManifestIsLitter(t *testing.T) {
	disk := vfs.NewMem()
	check(must(open(disk, Create)).Close())
	names := must(disk.List(path))
	witness := names[slices.IndexFunc(names, func(name string) bool { return strings.HasPrefix(name, witnessPrefix) })]
	older := must(pebble.Open(path, &pebble.Options{FS: disk, Logger: haltLogger{}}))
	check(errors.Join(older.Set(key(0), value(0), nil), older.Flush(), older.Close()))
	wantKeys(t, disk, 1)
	check(must(open(disk, ReadWrite)).Close())
	if slices.Contains(must(disk.List(path)), witness) {
		t.Errorf("%s stays", witness)
	}
}
