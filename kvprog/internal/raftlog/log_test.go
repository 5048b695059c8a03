package raftlog

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2"
	"github.com/hashicorp/raft"

	"github.com/hapax-rpc/hapax/kvprog/internal/pebbledb"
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

func options() pebbledb.Options { return pebbledb.Options{Failure: pebbledb.NewFailure()} }

func entry(index, term uint64) *raft.Log {
	data := fmt.Append(nil, index, term)
	return &raft.Log{Index: index, Term: term, Data: data, Extensions: Checksum(data)}
}

// filled returns a log of some entries of term 1.
func filled(t *testing.T, count uint64) *Log {
	l := must(Create(t.TempDir(), options()))
	for i := range count {
		check(l.StoreLog(entry(i+1, 1)))
	}
	return l
}

func reopen(l *Log) *Log {
	check(l.Close())
	l = must(Open(l.dir, options()))
	check(l.Resume(options()))
	return l
}

func saveSnapshot(l *Log, index, term uint64) error {
	sink := must(l.Create(1, index, term, raft.Configuration{}, 0, nil))
	fmt.Fprint(sink, "the state at ", index)
	return sink.Close()
}

func refused(t *testing.T, dir, want string) {
	t.Helper()
	l, err := Open(dir, options())
	if err == nil {
		l.Close()
	}
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want an error with %q", err, want)
	}
}

func TestLogMatchesAMap(t *testing.T) {
	l := filled(t, 0)
	defer func() { l.Close() }()
	model := map[uint64]*raft.Log{}
	var last, covered, term uint64
	drop := func(from, to uint64) {
		for index := from; index <= to; index++ {
			delete(model, index)
		}
	}
	dice := rand.New(rand.NewPCG(1, 2))
	for step := range 150 {
		switch choice := dice.IntN(20); {
		case choice < 10 || last == covered:
			var entries []*raft.Log
			for range 1 + dice.IntN(100) {
				last++
				model[last] = entry(last, term)
				entries = append(entries, model[last])
			}
			check([]func([]*raft.Log) error{l.StoreLogs, l.StoreLogsEarly}[choice%2](entries))
		case choice < 13:
			from := covered + 1 + dice.Uint64N(last-covered)
			check(l.DeleteRange(from, last))
			drop(from, last)
			last = from - 1
			term++
		case choice < 15:
			covered += 1 + dice.Uint64N(last-covered)
			check(saveSnapshot(l, covered, model[covered].Term))
		case choice < 16: // a leader's snapshot, of another history
			covered += 1 + dice.Uint64N(2*(last-covered))
			term++
			check(saveSnapshot(l, covered, term))
			drop(0, covered)
			last = max(last, covered)
		case choice < 19:
			upTo := dice.Uint64N(last + 1)
			check(l.Trim(upTo))
			drop(0, min(upTo, covered))
		default:
			l = reopen(l)
		}

		var size uint64
		for index := range last + 2 {
			var got raft.Log
			err := l.GetLog(index, &got)
			if want := model[index]; want == nil && err != raft.ErrLogNotFound || want != nil && !bytes.Equal(got.Data, want.Data) {
				t.Fatalf("step %d: entry %d is %q (%v), want %v", step, index, got.Data, err, want)
			}
			size += uint64(len(got.Data))
		}
		if l.Last() != last || l.DataBytes(0, last) != size || l.Snapshot().Index != covered {
			t.Fatalf("step %d: the log ends at %d with %d bytes, want %d with %d", step, l.Last(), l.DataBytes(0, last), last, size)
		}
	}
}

// Raft's LogCache went on serving these.
func TestEntriesThatASnapshotJumpsOverAreGone(t *testing.T) {
	for _, index := range []uint64{2, 3, 9} {
		l := filled(t, 3)
		check(saveSnapshot(l, index, 2))
		if err := l.GetLog(2, new(raft.Log)); err != raft.ErrLogNotFound {
			t.Errorf("after a snapshot at %d, entry 2 gives %v", index, err)
		}
		check(l.Close())
	}
}

func TestUnsoundWritesAreRefused(t *testing.T) {
	l := filled(t, 3)
	defer l.Close()
	check(l.NoteCommitted(2))
	check(saveSnapshot(l, 1, 1))
	retyped := entry(4, 1)
	retyped.Type = raft.LogNoop
	changed := entry(4, 1)
	changed.Data[0] ^= 1
	for what, err := range map[string]error{
		"a changed command":   l.StoreLog(changed),
		"a gap":               l.StoreLog(entry(5, 1)),
		"a changed type":      l.StoreLog(retyped),
		"a committed entry":   l.DeleteRange(2, 3),
		"an earlier snapshot": saveSnapshot(l, 0, 1),
	} {
		if err == nil || l.Last() != 3 {
			t.Errorf("%s: got %v", what, err)
		}
	}
}

func TestCutLogIsRefused(t *testing.T) {
	l := filled(t, 3)
	defer l.Close()
	wal := must(filepath.Glob(l.path(databaseName, "*.log")))
	name := filepath.Join(databaseName, filepath.Base(wal[len(wal)-1]))
	used := func() int { return len(bytes.TrimRight(must(os.ReadFile(l.path(name))), "\x00")) }
	before := used()
	check(l.Set([]byte(voteName), []byte("b")))
	killed := t.TempDir()
	check(os.CopyFS(killed, os.DirFS(l.dir)))
	check(must(Open(killed, options())).Close())
	check(os.Truncate(filepath.Join(killed, name), int64(before+used())/2))
	refused(t, killed, "cut short")
}

func TestHoleIsRefused(t *testing.T) {
	l := filled(t, 3)
	check(l.db.Set(numberedKey(stampTag, 2), nil, pebble.Sync)) // as if the batch that deleted it were lost
	check(l.Close())
	refused(t, l.dir, "missing from the middle")
}

func TestRecordsThatDoNotAddUpAreRefused(t *testing.T) {
	for lost, want := range map[uint64]string{
		1: "has entries 2 to 3, but its snapshot ends at 0",
		2: "entry 2 is missing",
		3: "has entries 1 to 2, but its snapshot ends at 0, and 3 are committed",
	} {
		l := filled(t, 3)
		check(l.NoteCommitted(3))
		check(l.db.Delete(numberedKey(entryTag, lost), pebble.Sync))
		check(l.Close())
		refused(t, l.dir, want)
	}
}

func TestDamagedWitnessIsRefused(t *testing.T) {
	l := filled(t, 3)
	check(l.Close())
	whole := must(os.ReadFile(l.path(witnessName)))
	for i := range whole {
		flipped := bytes.Clone(whole)
		flipped[i] ^= 1
		for _, content := range [][]byte{whole[:i], flipped} {
			check(os.WriteFile(l.path(witnessName), content, 0o600))
			refused(t, l.dir, "witness fails its checksum")
		}
	}
}

func TestDamagedSnapshotIsNotOpened(t *testing.T) {
	l := filled(t, 3)
	check(saveSnapshot(l, 2, 1))
	path := l.path(snapshotsName, l.Snapshot().ID, stateName)
	check(os.WriteFile(path, []byte("the state at 3"), 0o600))
	if _, _, err := l.Open(l.Snapshot().ID); !errors.Is(err, ErrBadSnapshot) || !l.SnapshotIsDamaged() {
		t.Errorf("got %v", err)
	}
	check(saveSnapshot(l, 2, 1))
	_, state, err := l.Open(l.Snapshot().ID)
	check(err)
	if got := string(must(io.ReadAll(state))); got != "the state at 2" || len(must(os.ReadDir(l.path(snapshotsName)))) != 1 {
		t.Errorf("got %q", got)
	}
	check(errors.Join(state.Close(), l.Close()))
	check(os.Truncate(l.path(snapshotsName, l.Snapshot().ID, stateName), 3))
	refused(t, l.dir, "should have 14")
}

func FuzzWitness(f *testing.F) {
	f.Add((&witness{batches: 7, committed: 5}).encode())
	f.Fuzz(func(t *testing.T, content []byte) {
		path := filepath.Join(t.TempDir(), witnessName)
		check(os.WriteFile(path, content, 0o600))
		if w, err := readWitness(path); err == nil && !bytes.Equal(w.encode(), content) {
			t.Errorf("%x was taken for %x", content, w.encode())
		}
	})
}
