package cluster

import (
	"bytes"
	"flag"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hapax-rpc/hapax/internal/testenv"
	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/kvprog/internal/backup"
	"github.com/hapax-rpc/hapax/kvprog/internal/machine"
	"github.com/hapax-rpc/hapax/kvprog/internal/pebbledb"
	"github.com/hapax-rpc/hapax/kvprog/internal/raftlog"
	"github.com/hapax-rpc/hapax/kvprog/internal/record"
	"github.com/hapax-rpc/hapax/kvprog/internal/store"
)

var damageSeed = flag.Uint64("damage-seed", 1, "seed of the damage to a node's files")

func (h *host) resetTo(image string) {
	h.wipe()
	check(os.CopyFS(h.setup.Dir, os.DirFS(image)))
}

// A damage changes one file, whose content it is given.
type damage struct {
	what string
	do   func(path string, content []byte) error
}

func cutAt(length int) damage {
	return damage{fmt.Sprint("cut to ", length), func(path string, _ []byte) error { return os.Truncate(path, int64(length)) }}
}

func flipAt(offset, bit int) damage {
	return damage{fmt.Sprintf("flipped at %d.%d", offset, bit), func(path string, content []byte) error {
		content[offset] ^= 1 << bit
		return os.WriteFile(path, content, 0o600)
	}}
}

// damagesOf aims half of its cuts and flips at the file's last bytes, where a loss looks like a torn write.
func damagesOf(content []byte, count int, dice *rand.Rand) []damage {
	all := []damage{{"removed", func(path string, _ []byte) error { return os.Remove(path) }}}
	used := len(bytes.TrimRight(content, "\x00"))
	for i := 0; i < count && used > 0; i++ {
		offset := dice.IntN(used)
		if i%4 < 2 {
			offset = used - 1 - dice.IntN(min(used, 300))
		}
		if i%2 == 0 {
			all = append(all, cutAt(offset))
		} else {
			all = append(all, flipAt(offset, dice.IntN(8)))
		}
	}
	return all
}

// refusesOrAgrees starts a, whose files may be damaged, and c, which is behind. Unless
// a refuses or stops, both must then have the wanted values.
func refusesOrAgrees(a, c *host, behind string, want map[string]string) (refusal, fault error) {
	a.Node, refusal = Open(a.setup)
	if refusal != nil {
		return refusal, nil
	}
	c.resetTo(behind)
	c.start()
	defer func() {
		for _, h := range []*host{a, c} {
			h.end()
			h.stop()
		}
	}()
	for key, value := range want {
		for _, h := range []*host{a, c} {
			var got string
			a.rig.await("a read", func() bool {
				got, fault = h.tryGet(key)
				refusal = a.Failure().Err()
				return fault == nil || refusal != nil
			})
			if refusal != nil {
				return refusal, nil
			}
			if got != value {
				return nil, fmt.Errorf("node %s has %.40q under %s, want %.40q", h.setup.Name, got, key, value)
			}
		}
	}
	return nil, nil
}

func TestDamagedNodeRefusesOrAgrees(t *testing.T) { testDamage(t, "killed", 1) }

func TestLongDamagedNodeRefusesOrAgrees(t *testing.T) {
	testenv.Long(t)
	t.Parallel()
	for _, state := range []string{"killed", "stopped"} {
		t.Run(state, func(t *testing.T) { testDamage(t, state, 8) })
	}
}

// Only a and b have the latest writes, and b stays down. If a forgets any, c may lead.
func testDamage(t *testing.T, state string, perFile int) {
	t.Parallel()
	r := plan(t, "a", "b", "c")
	r.ctx = t.Context()
	r.start(func(c *Config) {
		c.Logger = slog.New(slog.DiscardHandler)
		c.Addresses = r.admin.Addresses // behind a relay, a node that is down takes a second to be found so
	})
	a, b, c := r.hosts[0], r.hosts[1], r.hosts[2]
	want := map[string]string{}
	put := func(key string, size int) {
		want[key] = strings.Repeat(key, size/len(key))
		a.put(key, want[key])
	}
	put("first", 10)
	c.has("first", want["first"])
	c.stop()
	behind := r.image(c.setup.Dir)
	put("second", 10)
	a.has("second", want["second"])
	check(a.raft.Load().Snapshot().Error())
	put("third", 10)
	a.stop() // so that the store and the log each have tables
	a.start()
	for i := range 4 {
		put(fmt.Sprint("last", i), 20<<10)
	}
	a.has("last3", want["last3"])
	image := r.image(a.setup.Dir)
	b.stop()
	a.stop()
	if state == "stopped" {
		image = r.image(a.setup.Dir)
	}
	a.setup.ElectionTimeout = 50 * time.Millisecond
	c.setup.ElectionTimeout = 50 * time.Millisecond

	dice := rand.New(rand.NewPCG(*damageSeed, 0))
	runs, refusals := 0, 0
	a.resetTo(image)
	if refusal, fault := refusesOrAgrees(a, c, behind, want); refusal != nil || fault != nil {
		t.Fatalf("%s and whole: %v, %v", state, refusal, fault)
	}
	check(fs.WalkDir(os.DirFS(image), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || strings.Contains(name, "OPTIONS") && state != "stopped" {
			return err
		}
		content := must(os.ReadFile(filepath.Join(image, name)))
		for _, d := range damagesOf(content, perFile, dice) {
			a.resetTo(image)
			check(d.do(filepath.Join(a.setup.Dir, name), bytes.Clone(content)))
			refusal, fault := refusesOrAgrees(a, c, behind, want)
			runs++
			switch {
			case fault != nil:
				t.Errorf("%s, %s %s: %v", state, name, d.what, fault)
			case refusal == nil:
			case strings.Contains(refusal.Error(), "hapax cluster remove a"), strings.Contains(refusal.Error(), "use a newer hapax"):
				refusals++
			default:
				t.Errorf("%s, %s %s: the refusal does not say how to replace the node: %v", state, name, d.what, refusal)
			}
		}
		return nil
	}))
	t.Logf("%d kinds of damage, of which %d were refused", runs, refusals)
}

// valuesIn backs up a stopped node.
func valuesIn(t *testing.T, dir string) (map[string]string, BackupReport) {
	before := files(dir)
	var stream bytes.Buffer
	report := must(Backup(t.Context(), dir, &stream))
	if !maps.Equal(files(dir), before) {
		t.Error("the backup changed the directory")
	}
	values := map[string]string{}
	must(backup.Read(&stream, func(key, value []byte) error {
		if key[0] == record.EntryTag {
			values[string(key[1:])] = string(must(record.DecodeEntry(value)).Value)
		}
		return nil
	}))
	return values, report
}

func TestBackupOfAKilledNodeHasWhatWasCommitted(t *testing.T) {
	leader, follower, _ := settled(t)
	r := leader.rig
	for i := range 20 {
		leader.put(fmt.Sprint("k", i), "v")
	}
	follower.get("k")
	if values, report := valuesIn(t, r.image(follower.setup.Dir)); len(values) != 21 || report.Keys != 21 || report.LeftOut != 0 {
		t.Errorf("the follower's has %d keys: %+v", len(values), report)
	}

	leader.isolate(true)
	last := leader.Stats().Raft.LastIndex
	must(leader.unfinished.enter(write(kvprog.KV_OP_PUT, "uncommitted", ""), leader.writes.join))
	r.await("the entry", func() bool { return leader.Stats().Raft.LastIndex > last })
	check(leader.raft.Load().log.AwaitSync(last + 1))
	image := r.image(leader.setup.Dir)
	if values, report := valuesIn(t, image); len(values) != 21 || report.LeftOut != 1 {
		t.Errorf("the leader's has %d keys: %+v", len(values), report)
	}

	check(os.Remove(filepath.Join(logDir(image), "witness")))
	_, err := Backup(r.ctx, image, new(bytes.Buffer))
	r.fails(err, "move the directory raft aside")
	check(os.RemoveAll(logDir(image)))
	if _, report := valuesIn(t, image); !report.NoLog {
		t.Errorf("without the log: %+v", report)
	}
}

// The cut takes the record of a table, whose writes are in no log any more.
func TestStoreWithAHoleIsRefused(t *testing.T) {
	t.Parallel()
	r := plan(t, "a").start(steady)
	a := r.hosts[0]
	manifestIn := func(dir string) string {
		return slices.Max(must(filepath.Glob(filepath.Join(dir, "store-1", "MANIFEST-*"))))
	}
	a.stop()
	a.start()
	whole := must(os.Stat(manifestIn(a.setup.Dir))).Size()
	for i := range 12 {
		a.put(fmt.Sprint("k", i), strings.Repeat("v", 700<<10))
	}
	r.await("tables", func() bool { return len(must(filepath.Glob(filepath.Join(a.setup.Dir, "store-1", "*.sst")))) > 3 })
	image := r.image(a.setup.Dir)
	a.resetTo(image)
	check(os.Truncate(manifestIn(a.setup.Dir), whole))
	for _, witness := range must(filepath.Glob(filepath.Join(a.setup.Dir, "store-1", "witness.*"))) {
		check(os.Remove(witness)) // or the cut itself would be noticed
	}
	r.refuses(a.setup, "is damaged") // Pebble notices by itself only if it has compacted meanwhile
}

// Each part is whole by itself.
func TestPartsThatDisagreeAreRefused(t *testing.T) {
	t.Parallel()
	r := plan(t, "a").start(steady)
	a := r.hosts[0]
	stranger := plan(t, "a").start(steady).hosts[0]
	stranger.stop()
	a.stop()
	early := r.image(a.setup.Dir)
	a.start()
	for range 5 {
		a.put("k", "v")
	}
	check(a.raft.Load().Snapshot().Error())
	a.stop()
	late := r.image(a.setup.Dir)
	combine := func(storeOf, logOf string) {
		a.resetTo(storeOf)
		check(os.RemoveAll(logDir(a.setup.Dir)))
		check(os.CopyFS(logDir(a.setup.Dir), os.DirFS(logDir(logOf))))
	}

	combine(late, early)
	r.refuses(a.setup, "and its log ends at")
	combine(stranger.setup.Dir, late)
	r.refuses(a.setup, "its log is that of another directory")
	combine(early, late)
	state := must(filepath.Glob(filepath.Join(logDir(a.setup.Dir), "snapshots", "*", "state.bin")))[0]
	check(flipAt(20, 0).do(state, must(os.ReadFile(state))))
	r.refuses(a.setup, "fails its checksum")
	combine(early, late)
	a.start()
	a.has("k", "v")
}

func TestStoreThatLostItsLabelsIsRefused(t *testing.T) {
	t.Parallel()
	r := plan(t, "a").start()
	a := r.hosts[0]
	a.stop()
	disk := must(store.OpenDisk(a.setup.Dir, store.Options{}))
	disk.DeleteLabel(clusterLabel)
	check(disk.Flush(true))
	check(disk.Close())
	r.refuses(a.setup, "lost the name of its cluster")
}

// fixture returns the cluster of testdata/formatN/README.md. Its nodes have recorded
// their ports, so the test must have a network of its own.
func fixture(t *testing.T, format int) (r *rig, source func(*host) string) {
	r = &rig{T: t, ctx: t.Context(), admin: Peers{Addresses: map[string]string{"a": "127.0.0.1:7511", "b": "127.0.0.1:7512", "c": "127.0.0.1:7513"}}}
	source = func(h *host) string {
		return fmt.Sprintf("../../../testdata/format%d/cluster/%s", format, h.setup.Name)
	}
	for _, name := range r.admin.names() {
		h := &host{rig: r, setup: Config{
			Peers: r.admin, Name: name, Dir: filepath.Join(t.TempDir(), name), ElectionTimeout: 100 * time.Millisecond,
			SnapshotAfter: 1 << 30, Logger: slog.New(slog.DiscardHandler),
		}}
		h.resetTo(source(h))
		t.Cleanup(h.stop)
		r.hosts = append(r.hosts, h)
	}
	return r, source
}

var fixtureValues = map[string]string{"digits": "0123456789!", "greeting": "hello"}

func TestClusterOfEachFormatOpens(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	for format := 1; format <= store.DirectoryFormat; format++ {
		r, _ := fixture(t, format)
		r.start()
		for _, h := range r.hosts {
			for key, value := range fixtureValues {
				h.has(key, value)
			}
			r.await("the newest format", func() bool { return h.Format() == machine.NewestFormat })
		}
		for _, h := range r.hosts {
			h.stop()
			if got := must(store.Format(h.setup.Dir)); got != store.DirectoryFormat {
				t.Errorf("node %s of format %d now has format %d", h.setup.Name, format, got)
			}
		}
	}
}

func TestBackupOfEachFormat(t *testing.T) {
	// Format 1 does not record what is committed, so only its snapshot is known to be.
	for format, want := range map[int]struct {
		values  map[string]string
		leftOut uint64
	}{1: {map[string]string{"digits": "0123456"}, 5}, 2: {fixtureValues, 0}} {
		r, _ := fixture(t, format)
		if values, report := valuesIn(t, r.hosts[0].setup.Dir); !maps.Equal(values, want.values) || report.LeftOut != want.leftOut {
			t.Errorf("format %d: got %v, and %+v", format, values, report)
		}
	}
}

func TestMigrationSurvivesACrashAtEachStep(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	r, source := fixture(t, 1)
	a, c := r.hosts[0], r.hosts[2]
	in := func(names ...string) string { return filepath.Join(a.setup.Dir, filepath.Join(names...)) }
	newFormat := []byte("hapax data directory, format 2\n")
	for what, crash := range map[string]func() error{
		"while the new log is made":  func() error { return os.RemoveAll(in("raft", "entries")) },
		"while it is filled":         func() error { return os.Truncate(must(filepath.Glob(in("raft", "entries", "*.sst")))[0], 10) },
		"while the format is raised": func() error { return os.WriteFile(in("FORMAT.raising"), newFormat[:9], 0o600) },
		"before the old log is gone": func() error { return os.WriteFile(in("FORMAT"), newFormat, 0o600) },
	} {
		a.resetTo(source(a))
		check(must(raftlog.ReadFormat1(in("raft"))).Migrate(pebbledb.Options{Failure: pebbledb.NewFailure()}))
		check(crash())
		if refusal, fault := refusesOrAgrees(a, c, source(c), fixtureValues); refusal != nil || fault != nil {
			t.Errorf("%s: %v, %v", what, refusal, fault)
		}
		if _, err := os.Stat(in("raft", "log")); err == nil {
			t.Errorf("%s: the old log stays", what)
		}
	}
}

func TestDamagedLogOfFormat1IsRefused(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	r, source := fixture(t, 1)
	a := r.hosts[0]
	content := must(os.ReadFile(filepath.Join(source(a), "raft", "log")))
	const page = 4096
	all := []damage{flipAt(64, 0), flipAt(page+64, 0)} // the number of the transaction, in each root
	for length := 0; length < len(content); length += 1500 {
		all = append(all, cutAt(length))
	}
	for _, change := range [][2]string{{"\xa4Type\x00", "\xa4Type\x01"}, {"hello", "jello"}, {"\xa4Term\x02", "\xa4Term\x06"}, {"CurrentTerm", "CurrentTerl"}} {
		all = append(all, damage{fmt.Sprintf("with %q", change[1]), func(path string, content []byte) error {
			return os.WriteFile(path, bytes.ReplaceAll(content, []byte(change[0]), []byte(change[1])), 0o600)
		}})
	}
	for _, d := range all {
		t.Log(d.what)
		a.resetTo(source(a))
		check(d.do(filepath.Join(a.setup.Dir, "raft", "log"), bytes.Clone(content)))
		r.refuses(a.setup, "hapax cluster remove a")
	}
}
