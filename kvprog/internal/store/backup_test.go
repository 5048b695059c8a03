package store

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/kvprog/internal/backup"
	"github.com/hapax-rpc/hapax/kvprog/internal/machine"
)

var (
	aClerk   = machine.ClerkID(7)
	aSession = machine.SessionID([16]byte{1})
)

// sampleBackup has k = "abc", written by a put, aClerk and aSession, and five ids reserved.
var sampleBackup = sync.OnceValue(func() []byte {
	d := must(OpenDurable("/data", Options{FS: vfs.NewMem()}))
	defer d.Close()
	commit(d, put("k", "a"))
	commit(d, numberedAppend(aClerk, 1, "k", "b"))
	commit(d, &machine.Command{Kind: machine.OPEN, Limits: noLimits, Client: aSession, Count: 2})
	commit(d, numberedAppend(aSession, 1, "k", "c"))
	commit(d, &machine.Command{Kind: machine.RESERVE_IDS, Count: 5})
	return backupOf(d.disk)
})

func TestRestore(t *testing.T) {
	dir, began := filepath.Join(t.TempDir(), "new", "data"), uint64(time.Now().UnixNano())
	marks := must(Restore(t.Context(), dir, Options{}, bytes.NewReader(sampleBackup())))
	if marks.Keys != 1 || marks.Bytes != 4 || marks.Revision != 3 {
		t.Errorf("the backup's marks are %+v", marks)
	}
	_, err := Restore(t.Context(), dir, Options{}, bytes.NewReader(sampleBackup()))
	wantError(t, err, "already holds a store")

	d := must(OpenDurable(dir, Options{}))
	defer d.Close()
	if got := commit(d, numberedAppend(aClerk, 1, "k", "b")); got != (reply{Number: 2, Value: "a"}) {
		t.Errorf("the clerk's retry got %+v", got)
	}
	if got := commit(d, numberedAppend(aSession, 2, "k", "d")); got.Status != kvprog.KV_BADSESSION {
		t.Errorf("the session's next write got %+v", got)
	}
	if got := commit(d, numberedAppend(aClerk, 9, "k", "d")); got.Value != "abc" || got.Number < began {
		t.Errorf("a new write got %+v; want a revision from %d on", got, began)
	}
	if got := commit(d, &machine.Command{Kind: machine.RESERVE_IDS, Count: 1}); got.Number < began {
		t.Errorf("the next id is %d; want one from %d on", got.Number, began)
	}
}

func TestBackupOfARunningStore(t *testing.T) {
	dir := t.TempDir()
	if runtime.GOOS == "linux" {
		dir = filepath.Join(dir, strings.Repeat("longer-than-a-socket-address", 5))
	} else {
		dir = must(os.MkdirTemp("", ""))
		defer os.RemoveAll(dir)
	}
	d := must(OpenDurable(dir, Options{}))
	if mode := must(os.Stat(filepath.Join(dir, "run"))).Mode().Perm(); mode != 0o700 && runtime.GOOS != "windows" {
		t.Errorf("the socket's directory has mode %v", mode)
	}

	ctx, stop := context.WithCancel(t.Context())
	var writers sync.WaitGroup
	for w := range uint64(4) {
		commit(d, numberedAppend(machine.ClerkID(w), 1, fmt.Sprint(w), "x"))
		writers.Go(func() {
			for seq := uint64(2); ctx.Err() == nil && seq < 10_000; seq++ {
				commit(d, numberedAppend(machine.ClerkID(w), seq, fmt.Sprint(w), "x"))
			}
		})
	}
	verify := func() {
		acked := d.Stats().Revision
		var backup bytes.Buffer
		marks := must(Backup(t.Context(), dir, Options{}, &backup))
		options := Options{FS: vfs.NewMem()}
		must(Restore(t.Context(), "/copy", options, &backup))
		restored := must(OpenDurable("/copy", options))
		defer restored.Close()
		var total uint64
		for w := range uint64(4) {
			// Data and replies are of one moment if each clerk's last write is replayed.
			n := uint64(len(must(get(restored, fmt.Sprint(w)))))
			if got := commit(restored, numberedAppend(machine.ClerkID(w), n, fmt.Sprint(w), "x")); uint64(len(got.Value)) != n-1 {
				t.Errorf("clerk %d: write %d got %v and %d bytes", w, n, got.Status, len(got.Value))
			}
			total += n
		}
		if total != marks.Revision || total < acked {
			t.Errorf("the backup has %d writes at revision %d; %d were acknowledged before it", total, marks.Revision, acked)
		}
	}
	for range 5 {
		verify()
	}
	stop()
	writers.Wait()

	// One that nobody reads must not hold the server up.
	commit(d, put("big", noise(0, kvprog.KV_MAX_VALUE)))
	t.Chdir(dir)
	stalled := must(net.Dial("unix", "run/backup"))
	defer stalled.Close()
	must(stalled.Read(make([]byte, 1)))
	check(d.Close())

	before := fingerprint(dir)
	if marks := must(Backup(t.Context(), dir, Options{}, io.Discard)); marks.Keys != 5 || fingerprint(dir) != before {
		t.Errorf("the stopped store's backup has %d keys, or changed the directory", marks.Keys)
	}
}

type readOnlyFS struct{ vfs.FS }

func (readOnlyFS) Lock(name string) (io.Closer, error) {
	return nil, &fs.PathError{Op: "open", Path: name, Err: syscall.EROFS}
}

func TestBackupFromAReadOnlyMount(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("the socket's address may be too long")
	}
	dir := t.TempDir()
	d := must(OpenDurable(dir, Options{Logger: slog.New(slog.DiscardHandler)}))
	commit(d, put("k", "v"))
	for _, state := range []string{"running", "stopped"} {
		if state == "stopped" {
			check(d.Close())
		}
		if marks, err := Backup(t.Context(), dir, Options{FS: readOnlyFS{vfs.Default}}, io.Discard); err != nil || marks.Keys != 1 {
			t.Errorf("%s: %d keys, %v", state, marks.Keys, err)
		}
	}
}

func TestBackupOfNothing(t *testing.T) {
	missing := filepath.Join(t.TempDir(), "missing")
	_, err := Backup(t.Context(), missing, Options{}, io.Discard)
	wantError(t, err, "there is no store")
	if _, err := os.Stat(missing); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the directory was made: %v", err)
	}
}

func TestBadBackupMakesNothing(t *testing.T) {
	good := string(sampleBackup())
	for _, c := range []struct{ backup, want string }{
		{"", "not a hapax backup"},
		{"PK\x03\x04", "not a hapax backup"},
		{strings.Replace(good, "format 1", "format 3", 1), "has format 3"},
		{good[:len(good)-1], "cut short"},
		{good[:len(good)-8] + "\x00\x00\x00\x00" + good[len(good)-4:], "damaged"},
		{good + good, "damaged"},
	} {
		dir := filepath.Join(t.TempDir(), "data")
		_, err := Restore(t.Context(), dir, Options{}, strings.NewReader(c.backup))
		wantError(t, err, c.want)
		if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("%s: the directory is there: %v", c.want, err)
		}
	}
}

func TestNoCutOrFlipChangesABackupUnnoticed(t *testing.T) {
	read := func(stream []byte) (text string, err error) {
		marks, err := backup.Read(bytes.NewReader(stream), func(key, value []byte) error {
			text += fmt.Sprintf("%q=%q ", key, value)
			return nil
		})
		return fmt.Sprint(text, marks), err
	}
	good := sampleBackup()
	want := must(read(good))
	for i := range good {
		if _, err := read(good[:i]); err == nil {
			t.Errorf("the first %d bytes passed for the whole", i)
		}
		flipped := bytes.Clone(good)
		flipped[i] ^= 1 << (i % 8)
		if got, err := read(flipped); err == nil && got != want {
			t.Errorf("a flip in byte %d gave %s", i, got)
		}
	}
}

// FuzzBackup mutates the records, since gzip's checksum would stop all else. What
// passes the reader must restore, open and copy.
func FuzzBackup(f *testing.F) {
	line, zipped, _ := bytes.Cut(sampleBackup(), []byte("\n"))
	f.Add(must(io.ReadAll(must(gzip.NewReader(bytes.NewReader(zipped))))))
	f.Add(sampleBackup())
	zip := must(gzip.NewWriterLevel(nil, gzip.NoCompression))
	f.Fuzz(func(t *testing.T, records []byte) {
		discard := func(_, _ []byte) error { return nil }
		backup.Read(bytes.NewReader(records), discard)

		stream := bytes.NewBufferString(string(line) + "\n")
		zip.Reset(stream)
		zip.Write(records)
		zip.Close()
		if _, err := backup.Read(bytes.NewReader(stream.Bytes()), discard); err != nil {
			return
		}
		options := Options{FS: vfs.NewMem()}
		must(Restore(t.Context(), "/data", options, stream))
		d := must(OpenDurable("/data", options))
		defer d.Close()
		commit(d, numberedAppend(aClerk, 1, "k", "b"))
		commit(d, numberedAppend(aClerk, 2, "k", "b"))
		must(backup.Read(bytes.NewReader(backupOf(d.disk)), discard))
	})
}
