package store

import (
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
)

// These force orders of Pebble's goroutines that random power cuts seldom meet.

func TestCrashBeforeRecoveryMakesItsLog(t *testing.T) {
	first := vfs.NewCrashableMem()
	d := must(OpenDurable("/data", Options{FS: first}))
	commit(d, put("k", "v"))
	second := first.CrashClone(vfs.CrashCloneCfg{})
	check(d.Close())

	var third *vfs.MemFS
	var once sync.Once
	d = must(OpenDurable("/data", Options{FS: errorfs.Wrap(second, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpCreate && strings.HasSuffix(op.Path, logSuffix) {
			once.Do(func() {
				time.Sleep(50 * time.Millisecond) // for the cleaner to remove all that it will
				check(syncDir(second, second.PathDir(op.Path)))
				third = second.CrashClone(vfs.CrashCloneCfg{})
			})
		}
		return nil
	}))}))
	check(d.Close())

	d, err := OpenDurable("/data", Options{FS: third})
	if err != nil {
		t.Fatal(err)
	}
	defer d.Close()
	if value := must(get(d, "k")); value != "v" {
		t.Errorf("got %q", value)
	}
}

func TestViewIsReleasedAfterTheManifestHasFailed(t *testing.T) {
	var broken atomic.Bool
	d := must(OpenDurable("/data", Options{FS: errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
		if broken.Load() && op.Kind.ReadOrWrite() == errorfs.OpIsWrite && strings.Contains(op.Path, "MANIFEST") {
			return syscall.ENOSPC
		}
		return nil
	}))}))
	defer d.Close()
	view := must(d.Read(t.Context()))
	commit(d, put("k", "v"))
	broken.Store(true)
	must(d.disk.tables.db.AsyncFlush())
	<-d.Failure().Done()

	released := make(chan struct{})
	go func() { view.Release(); close(released) }()
	select {
	case <-released:
	case <-time.After(30 * time.Second):
		t.Error("the release waits for ever, and so would the server's exit")
	}
}
