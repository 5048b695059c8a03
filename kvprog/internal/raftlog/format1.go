package raftlog

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/hashicorp/go-msgpack/v2/codec"
	"github.com/hashicorp/raft"

	"github.com/hapax-rpc/hapax/kvprog/internal/pebbledb"
)

// Format1 is a log of format 1, which can only be read: a bbolt file as
// raft-boltdb wrote it, beside the snapshots of Raft's FileSnapshotStore.
type Format1 struct {
	dir           string
	first, last   uint64
	snapshot      Snapshot
	variables     map[string][]byte
	configuration raft.Configuration
}

// ReadFormat1 reads and checks the whole log in dir. It changes no file.
//
// That format has checksums only on commands and on a snapshot's state. The rest
// is checked for sense.
func ReadFormat1(dir string) (*Format1, error) {
	f := &Format1{dir: dir, variables: map[string][]byte{}}
	if err := f.readSnapshot(); err != nil {
		return nil, err
	}
	lastTerm := f.snapshot.Term
	err := f.Scan(0, func(e *raft.Log) error {
		if f.first == 0 {
			f.first = e.Index
		} else if e.Index != f.last+1 {
			return fmt.Errorf("entry %d is missing from its log", f.last+1)
		}
		f.last = e.Index
		if e.Index <= f.snapshot.Index {
			return nil
		}
		if e.Term < lastTerm && e.Index > f.snapshot.Index+1 {
			return fmt.Errorf("the terms in its log go backwards at entry %d", e.Index)
		}
		lastTerm = e.Term
		if e.Type == raft.LogConfiguration {
			f.configuration = raft.DecodeConfiguration(e.Data)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	if f.first > f.snapshot.Index+1 {
		return nil, fmt.Errorf("its log begins at entry %d, and its snapshot ends at %d", f.first, f.snapshot.Index)
	}
	return f, f.checkTerms(lastTerm)
}

func (f *Format1) checkTerms(lastTerm uint64) error {
	numbers := map[string]uint64{}
	for name, value := range f.variables {
		switch {
		case name == voteName:
		case (name == termName || name == voteTermName) && len(value) == 8:
			numbers[name] = binary.BigEndian.Uint64(value)
		default:
			return fmt.Errorf("its log has the malformed variable %.40q", name)
		}
	}
	if term := numbers[termName]; term < max(lastTerm, numbers[voteTermName]) {
		return fmt.Errorf("its term is %d, which is before that of its last entry or its vote", term)
	}
	return nil
}

// readSnapshot finds the newest snapshot, if there is one.
func (f *Format1) readSnapshot() error {
	dirs, _ := os.ReadDir(filepath.Join(f.dir, snapshotsName))
	for _, dir := range dirs {
		if !dir.IsDir() || strings.HasSuffix(dir.Name(), ".tmp") {
			continue
		}
		text, err := os.ReadFile(filepath.Join(f.dir, snapshotsName, dir.Name(), "meta.json"))
		if errors.Is(err, os.ErrNotExist) { // a crash came while it was being removed
			continue
		}
		var meta struct {
			raft.SnapshotMeta
			CRC []byte
		}
		if err := cmp.Or(err, json.Unmarshal(text, &meta)); err != nil {
			return fmt.Errorf("its snapshot %s: %w", dir.Name(), err)
		}
		if meta.ID != dir.Name() || !strings.HasPrefix(meta.ID, fmt.Sprintf("%d-%d-", meta.Term, meta.Index)) || len(meta.CRC) != 8 {
			return fmt.Errorf("its snapshot %s is not what its name says", dir.Name())
		}
		if meta.Index >= f.snapshot.Index {
			f.configuration = meta.Configuration
			f.snapshot = Snapshot{
				ID: meta.ID, Index: meta.Index, Term: meta.Term, Size: meta.Size, Crc: binary.BigEndian.Uint64(meta.CRC),
				Configuration: raft.EncodeConfiguration(meta.Configuration), ConfigurationIndex: meta.ConfigurationIndex,
			}
		}
	}
	if f.snapshot.ID == "" {
		return nil
	}
	state, err := f.OpenSnapshot()
	if err != nil {
		return err
	}
	return state.Close()
}

// Snapshot implements [Saved].
func (f *Format1) Snapshot() Snapshot { return f.snapshot }

// OpenSnapshot implements [Saved].
func (f *Format1) OpenSnapshot() (io.ReadCloser, error) { return f.snapshot.open(f.dir) }

// Configuration implements [Saved].
func (f *Format1) Configuration() raft.Configuration { return f.configuration }

// Committed implements [Saved]. This format does not record it.
func (f *Format1) Committed() uint64 { return f.snapshot.Index }

// Close implements [Saved]. No file stays open.
func (f *Format1) Close() error { return nil }

// Last implements [Saved].
func (f *Format1) Last() uint64 { return max(f.last, f.snapshot.Index) }

// Scan implements [Saved].
func (f *Format1) Scan(after uint64, visit func(*raft.Log) error) (err error) {
	path := filepath.Join(f.dir, format1Name)
	info, err := os.Stat(path)
	if err != nil || info.Size() == 0 {
		return errors.New("its log is missing")
	}
	file, err := os.Open(path)
	if err != nil {
		return fmt.Errorf("its log cannot be read: %w", err)
	}
	defer file.Close()
	db, err := openBolt(file, info.Size())
	if err != nil {
		return err
	}
	err = db.eachRecord("conf", func(name, value []byte) error {
		f.variables[string(name)] = value
		return nil
	})
	if err != nil {
		return err
	}
	defer func() { // a panic is how Raft tells of a bad configuration
		if cause := recover(); cause != nil {
			err = fmt.Errorf("its log cannot be read: %v", cause)
		}
	}()
	return db.eachRecord("logs", func(key, value []byte) error {
		if len(key) != 8 {
			return errMalformed
		}
		e := new(raft.Log)
		index := binary.BigEndian.Uint64(key)
		handle := new(codec.MsgpackHandle)
		handle.ErrorIfNoField = true
		if err := codec.NewDecoderBytes(value, handle).Decode(e); err != nil || e.Index != index {
			return fmt.Errorf("entry %d of its log cannot be read", index)
		}
		if err := checkEntry(e); err != nil || index <= after {
			return err
		}
		return visit(e)
	})
}

// Migrate writes a log of format 2 beside the old one, which it leaves as it is
// until [Log.Resume]. The two share the snapshot's file.
func (f *Format1) Migrate(o pebbledb.Options) error {
	l, err := Create(f.dir, o)
	if err != nil {
		return err
	}
	return cmp.Or(f.copyTo(l), l.Close())
}

func (f *Format1) copyTo(l *Log) error {
	const batchBytes = 2 << 20
	l.first = max(f.first, 1)
	var batch []*raft.Log
	var size int
	err := f.Scan(0, func(e *raft.Log) error {
		batch = append(batch, e)
		size += len(e.Data) + entryOverhead
		if size < batchBytes && e.Index < f.last {
			return nil
		}
		full := batch
		batch = nil
		size = 0
		return l.StoreLogs(full)
	})
	for name, value := range f.variables {
		err = cmp.Or(err, l.Set([]byte(name), value))
	}
	if err == nil && f.snapshot.ID != "" {
		_, err = l.adopt(f.snapshot)
	}
	return err
}
