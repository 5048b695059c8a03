package store

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/kvprog/internal/machine"
)

// powerCuts runs work on a simulated disk, and returns that disk as a power cut
// would leave it before each of the operations that change it.
func powerCuts(disk *vfs.MemFS, work func(vfs.FS)) (cuts []*vfs.MemFS) {
	var mu sync.Mutex
	r := rand.New(rand.NewPCG(1, 2))
	work(errorfs.Wrap(disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
		mu.Lock()
		defer mu.Unlock()
		if op.Kind.ReadOrWrite() == errorfs.OpIsWrite {
			cuts = append(cuts, disk.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: pick(r, 0, 50, 100), RNG: r}))
		}
		return nil
	})))
	return append(cuts, disk.CrashClone(vfs.CrashCloneCfg{}))
}

func TestPowerCutDuringInstall(t *testing.T) {
	disk := vfs.NewCrashableMem()
	d := must(OpenDisk("/data", Options{FS: disk}))
	d.SetLabel("node", "a")
	check(errors.Join(d.Apply(put("k", "old"), new(machine.Result)), d.Flush(true), d.Close()))
	state := func(s *Snapshot) string {
		defer s.Release()
		value, _, err := s.Get(nil, "k", kvprog.KV_MAX_VALUE)
		return fmt.Sprint(string(value), " ", s.Marks.Revision, " ", err)
	}

	cuts := powerCuts(disk, func(fs vfs.FS) {
		d := must(OpenDisk("/data", Options{FS: fs}))
		defer d.Close()
		held := must(d.Snapshot())
		wantError(t, d.Install(bytes.NewReader(sampleBackup()[:100])), "cut short")
		check(d.Install(bytes.NewReader(sampleBackup())))
		if got := state(held); got != "old 1 <nil>" {
			t.Errorf("a snapshot from before the install shows %s", got)
		}
	})
	var last string
	for i, cut := range cuts {
		d := must(OpenDisk("/data", Options{FS: cut}))
		last = fmt.Sprint(state(must(d.Snapshot())), d.Stats().Sessions, d.Labels())
		if last != "old 1 <nil>0 map[node:a]" && last != "abc 3 <nil>1 map[node:a]" {
			t.Errorf("cut %d of %d: %s", i, len(cuts), last)
		}
		if names := strings.Join(must(cut.List("/data")), " "); strings.Count(names, generationPrefix) != 1 {
			t.Errorf("cut %d: the directory holds %s", i, names)
		}
		check(d.Close())
	}
	if !strings.HasPrefix(last, "abc") {
		t.Errorf("after the install: %s", last)
	}
}

func TestPowerCutDuringRestore(t *testing.T) {
	restore := func(fs vfs.FS) { must(Restore(t.Context(), "/data", Options{FS: fs}, bytes.NewReader(sampleBackup()))) }
	for i, cut := range powerCuts(vfs.NewCrashableMem(), restore) {
		found := must(newDirectory("/data", Options{FS: cut}).inspect())
		if found == halfRestored {
			_, err := OpenDurable("/data", Options{FS: cut})
			wantError(t, err, "run it again")
		}
		if found != occupied {
			restore(cut)
		}
		d := must(OpenDurable("/data", Options{FS: cut}))
		if got := must(get(d, "k")); got != "abc" {
			t.Errorf("cut %d: k = %q", i, got)
		}
		check(d.Close())
	}
}
