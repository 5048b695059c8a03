package pebbledb

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
)

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

const path = "/db"

func open(fs vfs.FS, mode Mode) (*DB, error) {
	small := func(o *pebble.Options) { o.MemTableSize = 256 << 10 }
	return Open(path, mode, Options{Dir: "/", FS: fs, Failure: NewFailure(), Tune: small})
}

// A rig is a new database on a simulated disk, whose operations go through a hook.
type rig struct {
	*DB
	disk *vfs.MemFS
	hook atomic.Pointer[func(errorfs.Op) error]
}

func newRig(t *testing.T) *rig {
	r := &rig{disk: vfs.NewCrashableMem()}
	r.setHook(func(errorfs.Op) error { return nil })
	r.DB = must(open(hooked(r.disk, func(op errorfs.Op) error { return (*r.hook.Load())(op) }), Create))
	t.Cleanup(func() { r.Close() })
	return r
}

func (r *rig) setHook(hook func(errorfs.Op) error) { r.hook.Store(&hook) }

func (r *rig) powerCut() *vfs.MemFS { return r.disk.CrashClone(vfs.CrashCloneCfg{}) }

func hooked(fs vfs.FS, hook func(errorfs.Op) error) vfs.FS {
	return errorfs.Wrap(fs, errorfs.InjectorFunc(hook))
}

func key(i int) []byte { return fmt.Appendf(nil, "%06d", i) }

// value is 4,000 bytes that do not compress.
func value(i int) []byte {
	b := make([]byte, 4000)
	rand.NewChaCha8([32]byte{byte(i), byte(i >> 8)}).Read(b)
	return b
}

// fill commits and syncs the keys below n one by one, and returns how many succeeded.
func fill(db *DB, n int) int {
	for i := range n {
		b := db.NewBatch()
		b.Set(key(i), value(i), nil)
		if db.Commit(b, true) != nil {
			return i
		}
	}
	return n
}

// wantKeys demands that fs holds a database with the keys below n.
func wantKeys(t *testing.T, fs vfs.FS, n int) {
	t.Helper()
	db, err := open(fs, ReadOnly)
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	for i := range n {
		got, closer, err := db.Get(key(i))
		if err != nil || !slices.Equal(got, value(i)) {
			t.Fatalf("write %d of %d is lost: %v", i, n, err)
		}
		closer.Close()
	}
}

func wantRefusal(t *testing.T, fs vfs.FS, text string) {
	t.Helper()
	if _, err := open(fs, ReadOnly); err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got the error %v, want one that says %q", err, text)
	}
}

// logs returns the paths of the write-ahead logs, the oldest first.
func logs(fs vfs.FS) (paths []string) {
	for _, name := range slices.Sorted(slices.Values(must(fs.List(path)))) {
		if isLog(name) {
			paths = append(paths, fs.PathJoin(path, name))
		}
	}
	return paths
}

func rewrite(fs vfs.FS, name string, change func([]byte) []byte) {
	old := must(fs.Open(name))
	content := must(io.ReadAll(old))
	f := must(fs.Create(name, vfs.WriteCategoryUnspecified))
	must(f.Write(change(content)))
	check(errors.Join(old.Close(), f.Close()))
}
