package raftlog

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"hash"
	"hash/crc64"
	"io"
	"os"
	"path/filepath"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/hashicorp/raft"

	"github.com/hapax-rpc/hapax/kvprog/internal/pebbledb"
	"github.com/hapax-rpc/hapax/xdr"
)

// Raft's own FileSnapshotStore has no checksum on a snapshot's index and members.
// Here they are a record of the log, and the snapshot takes over by that write.

const stateName = "state.bin"

var ecma = crc64.MakeTable(crc64.ECMA)

var (
	// ErrSuperseded is the error of a snapshot that is older than the log's.
	ErrSuperseded = errors.New("a newer snapshot has been saved meanwhile")
	// ErrBadSnapshot is the error of a snapshot whose file is damaged or gone.
	ErrBadSnapshot = errors.New("the snapshot cannot be read")
)

// Snapshot implements [Saved].
func (l *Log) Snapshot() Snapshot {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.snapshot
}

// SnapshotIsDamaged reports whether the snapshot was wanted and could not be read.
func (l *Log) SnapshotIsDamaged() bool {
	id := l.damagedSnapshot.Load()
	return id != nil && *id == l.Snapshot().ID
}

func (s Snapshot) meta() *raft.SnapshotMeta {
	return &raft.SnapshotMeta{
		Version: raft.SnapshotVersionMax, ID: s.ID, Index: s.Index, Term: s.Term, Size: s.Size,
		Configuration: raft.DecodeConfiguration(s.Configuration), ConfigurationIndex: s.ConfigurationIndex,
	}
}

func (l *Log) checkSnapshotSize() error {
	if l.snapshot.ID == "" {
		return nil
	}
	info, err := os.Stat(l.path(snapshotsName, l.snapshot.ID, stateName))
	if err == nil && info.Size() != l.snapshot.Size {
		err = fmt.Errorf("its snapshot has %d bytes, and should have %d", info.Size(), l.snapshot.Size)
	}
	return err
}

// List implements [raft.SnapshotStore].
func (l *Log) List() ([]*raft.SnapshotMeta, error) {
	if s := l.Snapshot(); s.ID != "" {
		return []*raft.SnapshotMeta{s.meta()}, nil
	}
	return nil, nil
}

// Open implements [raft.SnapshotStore]. It checks the whole file first.
func (l *Log) Open(id string) (*raft.SnapshotMeta, io.ReadCloser, error) {
	s := l.Snapshot()
	if s.ID != id {
		return nil, nil, ErrSuperseded
	}
	if l.SnapshotIsDamaged() {
		return nil, nil, ErrBadSnapshot
	}
	f, err := s.open(l.dir)
	if err != nil {
		l.damagedSnapshot.Store(&id)
		return nil, nil, fmt.Errorf("%w: %w", ErrBadSnapshot, err)
	}
	return s.meta(), f, nil
}

// OpenSnapshot implements [Saved].
func (l *Log) OpenSnapshot() (io.ReadCloser, error) { return l.Snapshot().open(l.dir) }

func (s Snapshot) open(dir string) (*os.File, error) {
	f, err := os.Open(filepath.Join(dir, snapshotsName, s.ID, stateName))
	if err != nil {
		return nil, err
	}
	crc := crc64.New(ecma)
	size, err := io.Copy(crc, f)
	if err == nil && (size != s.Size || crc.Sum64() != s.Crc) {
		err = fmt.Errorf("the snapshot %s fails its checksum", s.ID)
	}
	if err == nil {
		_, err = f.Seek(0, io.SeekStart)
	}
	if err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

// Create implements [raft.SnapshotStore].
func (l *Log) Create(_ raft.SnapshotVersion, index, term uint64, c raft.Configuration, configurationIndex uint64, _ raft.Transport) (raft.SnapshotSink, error) {
	dir, err := os.MkdirTemp(l.path(snapshotsName), fmt.Sprintf("%d-%d-", term, index))
	if err != nil {
		return nil, err
	}
	file, err := os.OpenFile(filepath.Join(dir, stateName), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		os.Remove(dir)
		return nil, err
	}
	return &sink{
		log: l, dir: dir, file: file, buffer: bufio.NewWriterSize(file, 256<<10), crc: crc64.New(ecma),
		snapshot: Snapshot{ID: filepath.Base(dir), Index: index, Term: term, Configuration: raft.EncodeConfiguration(c), ConfigurationIndex: configurationIndex},
	}, nil
}

// A sink is a snapshot that is being written.
type sink struct {
	log      *Log
	snapshot Snapshot
	dir      string
	file     *os.File
	buffer   *bufio.Writer
	crc      hash.Hash64
}

func (s *sink) ID() string { return s.snapshot.ID }

func (s *sink) Write(p []byte) (int, error) {
	s.crc.Write(p)
	s.snapshot.Size += int64(len(p))
	return s.buffer.Write(p)
}

func (s *sink) Cancel() error {
	s.file.Close()
	return os.RemoveAll(s.dir)
}

func (s *sink) Close() error {
	s.snapshot.Crc = s.crc.Sum64()
	err := cmp.Or(s.buffer.Flush(), s.file.Sync(), s.file.Close(),
		pebbledb.SyncDir(vfs.Default, s.dir), pebbledb.SyncDir(vfs.Default, filepath.Dir(s.dir)))
	if err != nil {
		s.Cancel()
		return err
	}
	replaced, err := s.log.adopt(s.snapshot)
	switch {
	case err == ErrSuperseded:
		s.Cancel()
	case err == nil && replaced != "":
		os.RemoveAll(s.log.path(snapshotsName, replaced)) // or else the next start does
	}
	return err
}

// adopt makes s the log's snapshot, and returns the id of the one before.
//
// The entries that s covers stay only if they lead up to it. Others may never have
// been committed, and as leader this node would send them to a follower.
func (l *Log) adopt(s Snapshot) (replaced string, err error) {
	b := l.begin()
	old := l.Snapshot()
	if s.Index < old.Index {
		return "", cmp.Or(l.commit(b, func() {}), ErrSuperseded)
	}
	var last raft.Log
	if l.GetLog(s.Index, &last) != nil || last.Term != s.Term {
		l.dropUpTo(b, s.Index)
	}
	value, _ := xdr.Append(nil, &s)
	b.Set([]byte{snapshotTag}, value, nil)
	return old.ID, l.commit(b, func() { l.snapshot = s })
}
