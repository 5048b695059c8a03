package pebbledb

// These are our repairs to Pebble v2.1.7. Each names the place in Pebble's source
// that calls for it, and the test in repairs_test.go that fails without it. After
// an upgrade of Pebble, take each one out in turn to see whether it is still needed.

import (
	"errors"
	"fmt"
	"hash"
	"hash/crc32"
	"io"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/atomicfs"
)

func isLog(name string) bool { return strings.HasSuffix(name, ".log") }

// openRepaired is pebble.Open with every repair in place.
func openRepaired(path string, mode Mode, o Options) (*pebble.DB, error) {
	if mode != Create {
		if err := requireLog(o.FS, path); err != nil {
			return nil, err
		}
		litter, err := checkManifest(o.FS, path)
		if err != nil {
			return nil, err
		}
		if mode == ReadWrite {
			for _, name := range litter {
				o.FS.Remove(name) // one that stays goes at the next start
			}
		}
	}
	keeper := &logKeeper{FS: witnessFS{haltFS{o.FS, o.Failure}}}
	options := tuning(o)
	options.FS = keeper
	options.ReadOnly = mode == ReadOnly
	options.ErrorIfNotExists = mode != Create
	options.FormatMajorVersion = format
	options.Logger = haltLogger{o}
	options.EventListener = &pebble.EventListener{
		BackgroundError: func(err error) { o.Damaged(err) },
		DataCorruption:  func(info pebble.DataCorruptionInfo) { o.Damaged(info.Details) },
	}
	options.Experimental.CompactionScheduler = new(scheduler)

	db, err := pebble.Open(path, options)
	if err != nil {
		return nil, err
	}
	keeper.release()
	if mode == Create {
		return reopen(db, path, o)
	}
	return db, nil
}

// 1. Damage in the log is noticed (TestDamagedLogIsRefused).
//
// Pebble can tell a damaged log from a torn one only from FormatWALSyncChunks on.
// Open (open.go) makes the first log before it raises a new database to that format,
// so a new database is opened twice. The format is pinned, since raising it cannot
// be undone.

const format = pebble.FormatTableFormatV6

func reopen(db *pebble.DB, path string, o Options) (*pebble.DB, error) {
	if err := db.Close(); err != nil {
		return nil, err
	}
	return openRepaired(path, ReadWrite, o)
}

// 2. A missing log is noticed (TestMissingLogIsRefused).
//
// Open (open.go) replays the logs that it finds, and takes none for an empty one.

func requireLog(fs vfs.FS, path string) error {
	files, err := fs.List(path)
	if err == nil && !slices.ContainsFunc(files, isLog) {
		return fmt.Errorf("the write-ahead log (*.log) is missing from %s", fs.PathBase(path))
	}
	return nil
}

// 3. No crash leaves the log missing (TestCrashBeforeRecoveryMakesItsLog).
//
// Open (open.go) flushes what it has replayed, which frees the old logs, before it
// makes the new one. A logKeeper puts off their removal until the database is open.

type logKeeper struct {
	vfs.FS

	mu       sync.Mutex
	released bool
	kept     []string
}

func (k *logKeeper) Remove(name string) error {
	k.mu.Lock()
	keep := !k.released && isLog(name)
	if keep {
		k.kept = append(k.kept, name)
	}
	k.mu.Unlock()
	if keep {
		return nil
	}
	return k.FS.Remove(name)
}

func (k *logKeeper) release() {
	k.mu.Lock()
	k.released = true
	k.mu.Unlock()
	for _, name := range k.kept {
		k.FS.Remove(name) // one that stays goes at the next start
	}
}

func (k *logKeeper) Unwrap() vfs.FS { return k.FS }

// 4. After a clean stop, a cut log loses nothing (TestCutLogAfterCloseLosesNothing).
//
// DB.Close (db.go) leaves the latest writes in the log alone, where a cut passes for
// a torn write. In a table it is noticed.

func closeWithEmptyLog(db *pebble.DB) error {
	if err := db.Flush(); err != nil {
		return err
	}
	return db.Close()
}

// 5. A failed write stops the database (TestFailedWriteStopsTheDatabase, TestFailedCloseStopsTheDatabase).
//
// Pebble meets a failed write with Logger.Fatalf (DB.applyInternal in db.go), a panic
// (DB.rotateWAL in db.go) or endless retries (DB.flush in compaction.go). So it
// never sees one. In a haltFS the error becomes the [Failure], and that goroutine and
// every later one that writes stop for ever, as in a power cut. [Failure.Await] lets
// their callers go.

type haltFS struct {
	vfs.FS
	failure *Failure
}

// write does one operation that changes the disk, or never returns.
func (fs haltFS) write(op func() error) error {
	if fs.failure.Err() == nil {
		err := patiently(op)
		if err == nil {
			return nil
		}
		fs.failure.Set(fmt.Errorf("cannot write to the data directory: %w; "+
			"free some space or mend the disk, and start again: no acknowledged write is lost", err))
	}
	select {}
}

func (fs haltFS) openToWrite(name string, open func() (vfs.File, error)) (vfs.File, error) {
	f := &haltFile{fs: fs}
	return f, fs.write(func() (err error) {
		f.File, err = open()
		if err == nil && isLog(name) {
			f.File, err = zeroAhead(f.File)
		}
		return err
	})
}

func (fs haltFS) Create(name string, c vfs.DiskWriteCategory) (vfs.File, error) {
	fs.syncBeforeMarker(name)
	return fs.openToWrite(name, func() (vfs.File, error) { return fs.FS.Create(name, c) })
}

// ReuseForWrite does its two steps apart, so that either can be repeated.
func (fs haltFS) ReuseForWrite(from, to string, c vfs.DiskWriteCategory) (vfs.File, error) {
	fs.Rename(from, to)
	return fs.openToWrite(to, func() (vfs.File, error) { return fs.FS.OpenReadWrite(to, c) })
}

func (fs haltFS) Rename(from, to string) error {
	return fs.write(func() error { return fs.FS.Rename(from, to) })
}

func (fs haltFS) Unwrap() vfs.FS { return fs.FS }

type haltFile struct {
	vfs.File
	fs haltFS
}

func (f *haltFile) Write(p []byte) (n int, err error) {
	err = f.fs.write(func() (err error) {
		n, err = f.File.Write(p)
		return err
	})
	return n, err
}

func (f *haltFile) SyncTo(length int64) (full bool, err error) {
	err = f.fs.write(func() (err error) {
		full, err = f.File.SyncTo(length)
		return err
	})
	return full, err
}

func (f *haltFile) Close() error    { return f.fs.write(f.File.Close) }
func (f *haltFile) Sync() error     { return f.fs.write(f.File.Sync) }
func (f *haltFile) SyncData() error { return f.fs.write(f.File.SyncData) }

// 6. A fatal error stops the database, and not the process (TestFatalErrorStopsTheDatabase).
//
// Pebble's own Fatalf exits. If ours returned, DB.applyInternal (db.go) would report
// a failed commit as a success.

type haltLogger struct{ options Options }

func (haltLogger) Infof(string, ...any) {}

func (l haltLogger) Errorf(format string, args ...any) {
	l.options.Logger.Warn("storage error", "error", fmt.Sprintf(format, args...))
}

func (l haltLogger) Fatalf(format string, args ...any) {
	l.options.Failure.Set(fmt.Errorf("the storage engine stopped: "+format, args...))
	select {}
}

// 7. Closing a snapshot never waits (TestSnapshotClosesAfterTheManifestHasFailed).
//
// Snapshot.closeLocked (snapshot.go) calls maybeScheduleCompaction, which waits for
// the manifest: for ever, if a write to that has halted.

// A Snapshot is a database at one moment.
type Snapshot struct {
	*pebble.Snapshot
	db *DB
}

// NewSnapshot returns the database as it is now. [DB.Close] waits for it to be closed.
func (db *DB) NewSnapshot() Snapshot {
	db.snapshots.Add(1)
	return Snapshot{db.DB.NewSnapshot(), db}
}

// Close releases the snapshot without waiting.
func (s Snapshot) Close() error {
	go func() {
		s.Snapshot.Close()
		s.db.snapshots.Done()
	}()
	return nil
}

// 8. A shortage of file descriptors is waited out (TestShortageOfDescriptorsIsSurvived).
//
// Clients can use the descriptors up for a time. To Pebble that is an error like any
// other, and DB.rotateWAL (db.go) panics without its new log.

func patiently(op func() error) error {
	for {
		err := op()
		if !errors.Is(err, syscall.EMFILE) && !errors.Is(err, syscall.ENFILE) {
			return err
		}
		time.Sleep(10 * time.Millisecond)
	}
}

func (fs haltFS) Open(name string, opts ...vfs.OpenOption) (f vfs.File, err error) {
	err = patiently(func() (err error) {
		f, err = fs.FS.Open(name, opts...)
		return err
	})
	return f, err
}

func (fs haltFS) OpenDir(name string) (vfs.File, error) {
	f := &haltFile{fs: fs}
	err := patiently(func() (err error) {
		f.File, err = fs.FS.OpenDir(name)
		return err
	})
	if err != nil {
		return nil, err
	}
	return f, nil
}

// 9. A marker never names a file that a power cut can take (TestMarkerFollowsItsManifest).
//
// Pebble (version_set.go) syncs a new manifest and points a marker at it, but does not
// sync the manifest's name in between. Names may reach the disk out of order.

func (fs haltFS) syncBeforeMarker(name string) {
	if strings.HasPrefix(fs.PathBase(name), "marker.") {
		fs.write(func() error { return SyncDir(fs.FS, fs.PathDir(name)) })
	}
}

// 10. An unknown amount of free space is not damage (TestUnknownFreeSpaceIsNoFailure).
//
// DB.calculateDiskAvailableBytes (compaction.go) reports it as a background error,
// though the figure only guides compactions and deletions.

func (fs haltFS) GetDiskUsage(path string) (vfs.DiskUsage, error) {
	usage, err := fs.FS.GetDiskUsage(path)
	if err != nil {
		err = vfs.ErrUnsupported
	}
	return usage, err
}

// 11. A database opens on a read-only mount (TestReadOnlyWritesNothing).
//
// Open (open.go) creates a lock file even to read. The lock of the data directory
// covers all that is in it.

func (haltFS) Lock(string) (io.Closer, error) { return io.NopCloser(nil), nil }

// 12. A sync of the log seldom changes the file's size (TestSyncsSeldomGrowTheLog).
//
// A sync that only overwrites takes about half the time. Pebble gets that by reusing
// old logs (wal/log_recycler.go), but has none for the first tens of megabytes after
// a start. So a logFile keeps zeros written ahead, which Pebble reads as the log's end.

var zeros [256 << 10]byte

type logFile struct {
	vfs.File
	offset, size int64
}

func zeroAhead(f vfs.File) (vfs.File, error) {
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	return &logFile{File: f, size: info.Size()}, nil
}

func (f *logFile) Write(p []byte) (int, error) {
	n, err := f.File.Write(p)
	f.offset += int64(n)
	if err == nil && f.offset > f.size {
		f.size = f.offset + int64(len(zeros))
		_, err = f.WriteAt(zeros[:], f.offset)
	}
	return n, err
}

// 13. An idle database uses no CPU (TestIdleDatabaseHasNoTicker).
//
// Pebble's scheduler (periodicGranter in compaction_scheduler.go) wakes ten times a
// second to see whether more compactions may run at once. Ours runs one at a time.

type scheduler struct {
	mu      sync.Mutex // taken after Pebble's locks
	busy    bool       // a compaction has the turn
	refused bool       // another asked for it meanwhile

	passing sync.Mutex             // taken before Pebble's locks
	db      pebble.DBForCompaction // nil once it is closing
}

func (s *scheduler) Register(_ int, db pebble.DBForCompaction) { s.db = db }

func (s *scheduler) Unregister() {
	s.passing.Lock()
	defer s.passing.Unlock()
	s.db = nil
}

func (s *scheduler) TrySchedule() (bool, pebble.CompactionGrantHandle) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.busy {
		s.refused = true
		return false, nil
	}
	s.busy = true
	return true, s
}

// Done passes the turn on. Once refused, Pebble does not ask again until it has
// been offered one.
func (s *scheduler) Done() {
	s.passing.Lock()
	defer s.passing.Unlock()
	for s.db != nil {
		if s.db.Schedule(s) || s.endTurn() {
			return
		}
	}
}

// endTurn fails if a compaction has been refused since it was last called.
func (s *scheduler) endTurn() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.busy = s.refused
	s.refused = false
	return !s.busy
}

func (*scheduler) UpdateGetAllowedWithoutPermission()                {}
func (*scheduler) Started()                                          {}
func (*scheduler) MeasureCPU(pebble.CompactionGoroutineKind)         {}
func (*scheduler) CumulativeStats(pebble.CompactionGrantHandleStats) {}

// 14. A manifest that was cut or changed is noticed (TestDamagedManifestIsRefused).
//
// versionSet.load (version_set.go) takes a bad record for a torn write, and stops
// there. The tables that later records name are then lost, and deleted as litter. So
// after each sync of a manifest we make a witness: an empty file, whose name has the
// manifest's number, its size and its checksum. A witness is never ahead of the disk,
// so it needs no sync of its own. Pebble and older releases ignore it.

const (
	manifestPrefix = "MANIFEST-"
	witnessPrefix  = "witness."
)

// witnessesOf returns what the names of a manifest's witnesses begin with.
func witnessesOf(manifest string) string {
	return witnessPrefix + strings.TrimPrefix(manifest, manifestPrefix) + "."
}

const witnessSuffix = "%d.%08x" // the size and the checksum

type witnessFS struct{ vfs.FS }

func (fs witnessFS) Create(name string, c vfs.DiskWriteCategory) (vfs.File, error) {
	f, err := fs.FS.Create(name, c)
	if err != nil || !strings.HasPrefix(fs.PathBase(name), manifestPrefix) {
		return f, err
	}
	return &manifestFile{File: f, fs: fs.FS, path: name, sum: crc32.NewIEEE()}, nil
}

func (fs witnessFS) Unwrap() vfs.FS { return fs.FS }

type manifestFile struct {
	vfs.File
	fs   vfs.FS
	path string

	size    int64
	sum     hash.Hash32
	witness string // the path of the latest
}

func (f *manifestFile) Write(p []byte) (int, error) {
	f.size += int64(len(p))
	f.sum.Write(p)
	return f.File.Write(p)
}

func (f *manifestFile) Sync() error {
	if err := f.File.Sync(); err != nil {
		return err
	}
	name := witnessesOf(f.fs.PathBase(f.path)) + fmt.Sprintf(witnessSuffix, f.size, f.sum.Sum32())
	previous := f.witness
	f.witness = f.fs.PathJoin(f.fs.PathDir(f.path), name)
	if previous != "" {
		return f.fs.Rename(previous, f.witness)
	}
	empty, err := f.fs.Create(f.witness, vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	return empty.Close()
}

// checkManifest compares the manifest that is in force with its witness, if it has one.
// It returns the paths of the witnesses of other manifests, which are litter.
func checkManifest(fs vfs.FS, path string) (litter []string, err error) {
	names, err := fs.List(path)
	if err != nil {
		return nil, err
	}
	manifest, err := atomicfs.ReadMarker(fs, path, "manifest")
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		claim, isOwn := strings.CutPrefix(name, witnessesOf(manifest))
		switch {
		case isOwn:
			if err := checkClaim(fs, fs.PathJoin(path, manifest), claim); err != nil {
				return nil, fmt.Errorf("%s in %s: %w", manifest, fs.PathBase(path), err)
			}
		case strings.HasPrefix(name, witnessPrefix):
			litter = append(litter, fs.PathJoin(path, name))
		}
	}
	return litter, nil
}

func checkClaim(fs vfs.FS, manifest, claim string) error {
	var size int64
	var want uint32
	if _, err := fmt.Sscanf(claim, witnessSuffix, &size, &want); err != nil {
		return fmt.Errorf("its witness has a malformed name: %w", err)
	}
	f, err := fs.Open(manifest)
	if err != nil {
		return err
	}
	defer f.Close()
	sum := crc32.NewIEEE()
	n, err := io.CopyN(sum, f, size)
	switch {
	case err == io.EOF:
		return fmt.Errorf("it was cut short, to %d of %d bytes", n, size)
	case err == nil && sum.Sum32() != want:
		return errors.New("it fails its checksum")
	}
	return err
}
