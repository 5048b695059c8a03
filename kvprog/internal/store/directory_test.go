package store

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/hapax-rpc/hapax/kvprog/internal/machine"
)

// crashedDirectory is a data directory as kill -9 leaves it: 100 keys in a table,
// and 100 more only in the log.
func crashedDirectory(t *testing.T) string {
	disk := vfs.NewCrashableMem()
	d := must(OpenDisk("/data", Options{FS: disk}))
	defer d.Close()
	for i := range 200 {
		if i == 100 {
			check(d.tables.db.Compact(t.Context(), []byte{0}, []byte{0xff}, false))
		}
		check(d.Apply(put(fmt.Sprint("key", i), noise(i, 2000)), new(machine.Result)))
		check(d.Flush(true))
	}
	dir := t.TempDir()
	must(vfs.Clone(disk.CrashClone(vfs.CrashCloneCfg{}), vfs.Default, "/data", dir))
	check(os.WriteFile(filepath.Join(dir, lockFile), nil, 0o600))
	return dir
}

func TestRefusedDirectoryIsLeftAsItWas(t *testing.T) {
	crashed := crashedDirectory(t)
	setFormat := func(text string) func(string) {
		return func(dir string) { check(os.WriteFile(filepath.Join(dir, formatFile), []byte(text), 0o600)) }
	}
	removeAll := func(pattern string) func(string) {
		return func(dir string) {
			for _, path := range must(filepath.Glob(filepath.Join(dir, pattern))) {
				check(os.RemoveAll(path))
			}
		}
	}
	for _, c := range []struct {
		name  string
		spoil func(dir string)
		want  string
	}{
		{"someone else's", func(dir string) {
			removeAll("*")(dir)
			check(os.WriteFile(filepath.Join(dir, "thesis.tex"), []byte("years of work"), 0o600))
		}, `not a hapax data directory, and holds "thesis.tex"`},
		{"another program's FORMAT", setFormat("7\n"), "not a hapax data directory"},
		{"newer format", setFormat("hapax data directory, format 99\n"), "has format 99"},
		{"no FORMAT", removeAll(formatFile), "FORMAT file is missing"},
		{"no database", removeAll("store-1"), "damaged"},
		{"no manifest", removeAll("store-1/MANIFEST-*"), "damaged"},
		{"no marker", removeAll("store-1/marker.manifest.*"), "damaged"},
		{"no log", removeAll("store-1/*.log"), "log (*.log) is missing"},
		{"no table", removeAll("store-1/*.sst"), "damaged"},
		{"cut table", func(dir string) { check(os.Truncate(newest(dir, "*.sst"), 1000)) }, "damaged"},
		{"flipped bit in the log", func(dir string) { flip(newest(dir, "*.log"), 0.001) }, "damaged"},
		{"flipped bit in the manifest", func(dir string) { flip(newest(dir, "MANIFEST-*"), 0.1) }, "damaged"},
		{"unfinished restore", func(dir string) {
			check(os.Rename(filepath.Join(dir, formatFile), filepath.Join(dir, restoringFile)))
		}, "has not finished"},
	} {
		t.Run(c.name, func(t *testing.T) {
			dir := t.TempDir()
			check(os.CopyFS(dir, os.DirFS(crashed)))
			c.spoil(dir)
			before := fingerprint(dir)
			for range 2 { // the first refusal must not keep the lock
				_, err := OpenDurable(dir, Options{})
				wantError(t, err, c.want)
			}
			if after := fingerprint(dir); after != before {
				t.Errorf("the directory was%s\nand is%s", before, after)
			}
		})
	}

	t.Run("unspoilt, with a FORMAT that an editor saved", func(t *testing.T) {
		setFormat("hapax data directory, format 1\r\n\r\n")(crashed)
		d := must(OpenDurable(crashed, Options{}))
		defer d.Close()
		if must(get(d, "key199")) != noise(199, 2000) || d.Stats().Keys != 200 {
			t.Error("the log was not recovered")
		}
	})
}

func newest(dir, pattern string) string {
	matches := must(filepath.Glob(filepath.Join(dir, "store-*", pattern)))
	return matches[len(matches)-1]
}

func TestDirectoryInUse(t *testing.T) {
	dir := t.TempDir()
	first := must(OpenDurable(dir, Options{}))
	_, err := OpenDurable(dir, Options{})
	wantError(t, err, "is in use")
	commit(first, put("k", "v"))
	check(first.Close())

	second := must(OpenDurable(dir, Options{}))
	defer second.Close()
	if got := must(get(second, "k")); got != "v" {
		t.Errorf("k = %q", got)
	}
}

func TestFileIsNoDirectory(t *testing.T) {
	file := filepath.Join(t.TempDir(), "file")
	check(os.WriteFile(file, nil, 0o600))
	if _, err := OpenDurable(file, Options{}); err == nil {
		t.Error("a file was opened as a data directory")
	}
}

func TestLabelledDirectoryNeedsItsCluster(t *testing.T) {
	dir := t.TempDir()
	d := must(OpenDisk(dir, Options{}))
	d.SetLabel("node", "a")
	d.SetApplied(7)
	check(errors.Join(d.Flush(false), d.Close()))

	before := fingerprint(dir)
	_, err := OpenDurable(dir, Options{})
	wantError(t, err, "belongs to a cluster")
	_, err = OpenDisk(dir, Options{Accept: func(labels map[string]string, marks machine.Marks) error {
		return fmt.Errorf("node %s at %d", labels["node"], marks.Applied)
	}})
	wantError(t, err, "node a at 7")
	if fingerprint(dir) != before {
		t.Error("the refusal changed the directory")
	}

	// A restored copy belongs to no cluster, and has no place in a log.
	d = must(OpenDisk(dir, Options{}))
	options := Options{FS: vfs.NewMem()}
	must(Restore(t.Context(), "/copy", options, bytes.NewReader(backupOf(d))))
	restored := must(OpenDurable("/copy", options))
	defer restored.Close()
	if applied := restored.Stats().Applied; applied != 0 {
		t.Errorf("the copy has applied entry %d", applied)
	}

	d.DeleteLabel("node")
	check(errors.Join(d.Flush(false), d.Close()))
	check(must(OpenDurable(dir, Options{})).Close())
}

func TestDamageMetLaterStopsTheStore(t *testing.T) {
	dir := crashedDirectory(t)
	flip(newest(dir, "*.sst"), 0.5)
	d, err := OpenDurable(dir, Options{})
	if err != nil { // the first compaction may get there first
		wantError(t, err, "damaged")
		return
	}
	defer d.Close()
	for i := range 100 {
		value, err := get(d, fmt.Sprint("key", i))
		if err != nil {
			break
		} else if value != noise(i, 2000) {
			t.Fatalf("key%d was served damaged", i)
		}
	}
	wantError(t, d.Failure().Err(), "damaged")
	if err := d.Commit(t.Context(), put("k", "v"), new(machine.Result)); !errors.Is(err, ErrUnavailable) {
		t.Errorf("a write after the damage was met: %v", err)
	}
}
