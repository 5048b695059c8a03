package cluster

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"runtime"
	"sync/atomic"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"go.etcd.io/bbolt"

	"github.com/hapax-rpc/hapax/kvprog/internal/store"
)

// A journal is what Raft keeps in DIR/raft: its log, its vote and a snapshot.
// Any error in it stops the node.
type journal struct {
	*raftboltdb.BoltStore
	snapshots *raft.FileSnapshotStore
	dir       string
	syncs     atomic.Uint64

	failure *store.Failure
	joined  <-chan struct{} // closed once the callers are Raft's own goroutines
}

func (n *Node) journalDir() string { return filepath.Join(n.config.Dir, "raft") }

// openJournal opens the journal, or with begin makes it anew.
func (n *Node) openJournal(begin func(*journal) error) (j *journal, err error) {
	if begin == nil {
		return n.loadJournal(n.Failure(), false)
	}
	if err := errors.Join(os.RemoveAll(n.journalDir()), os.Mkdir(n.journalDir(), 0o700)); err != nil {
		return nil, err
	}
	if j, err = n.loadJournal(n.Failure(), false); err != nil {
		return nil, err
	}
	if err := errors.Join(begin(j), store.SyncDir(j.dir), store.SyncDir(n.config.Dir)); err != nil {
		j.Close()
		return nil, fmt.Errorf("cannot begin the log in %s: %w", j.dir, err)
	}
	return j, nil
}

func (n *Node) loadJournal(failure *store.Failure, readOnly bool) (j *journal, err error) {
	j = &journal{dir: n.journalDir(), failure: failure, joined: n.joined}
	path := filepath.Join(j.dir, "log")
	if info, err := os.Stat(path); readOnly && (err != nil || info.Size() == 0) {
		return nil, j.damaged("its log is missing")
	}
	// The list of free pages is long after a snapshot, and would be written with every entry.
	options := &bbolt.Options{ReadOnly: readOnly, NoFreelistSync: true, FreelistType: bbolt.FreelistMapType}
	if j.BoltStore, err = raftboltdb.New(raftboltdb.Options{Path: path, BoltOptions: options}); err != nil {
		return nil, j.damaged(err)
	}
	if j.snapshots, err = raft.NewFileSnapshotStoreWithLogger(j.dir, 1, raftLogger(n.config.Logger)); err != nil {
		j.Close()
		return nil, j.damaged(err)
	}
	return j, nil
}

// recordedMembers reads the whole journal without changing it.
func (n *Node) recordedMembers() (members []Member, err error) {
	j, err := n.loadJournal(store.NewFailure(), true)
	if err != nil {
		return nil, err
	}
	defer j.Close()
	defer func() { // which is how both Raft and bbolt tell of a bad log
		if cause := recover(); cause != nil {
			err = j.damaged(cause)
		}
	}()
	_, transport := raft.NewInmemTransport("")
	configuration, err := raft.GetConfiguration(n.raftConfig(), nil, j, raft.NewInmemStore(), j.snapshots, transport)
	if err != nil {
		return nil, j.damaged(err)
	}
	return membersOf(configuration), nil
}

func (j *journal) damaged(cause any) error {
	return j.failure.Set(fmt.Errorf("%s is damaged, full or unreadable: %v; "+
		"check the disk, or remove this node from the cluster and add it again with an empty directory", j.dir, cause))
}

// halt stops the node if err is set. Raft answers most errors of its stores with
// a panic, so the goroutine that met one does not go back to it.
func (j *journal) halt(err error) error {
	if err == nil {
		return nil
	}
	err = j.damaged(err)
	select {
	case <-j.joined:
		runtime.Goexit()
	default:
	}
	return err
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// checksum goes with an entry's commands, since bbolt does not notice a changed byte.
func checksum(commands []byte) []byte {
	return binary.BigEndian.AppendUint32(nil, crc32.Checksum(commands, castagnoli))
}

func (j *journal) GetLog(index uint64, entry *raft.Log) error {
	err := j.BoltStore.GetLog(index, entry)
	if err == raft.ErrLogNotFound {
		return err
	}
	if err == nil && (entry.Index != index || entry.Type == raft.LogCommand && !bytes.Equal(entry.Extensions, checksum(entry.Data))) {
		err = fmt.Errorf("entry %d fails its checksum", index)
	}
	return j.halt(err)
}

func (j *journal) StoreLog(entry *raft.Log) error { return j.StoreLogs([]*raft.Log{entry}) }

// StoreLogs first drops the entries that a snapshot has jumped over. Some may never
// have been committed, and as leader this node would send them to a follower.
func (j *journal) StoreLogs(entries []*raft.Log) error {
	last, err := j.LastIndex()
	if err == nil && last > 0 && entries[0].Index > last+1 {
		err = j.BoltStore.DeleteRange(0, last)
	}
	if err == nil {
		j.syncs.Add(1)
		err = j.BoltStore.StoreLogs(entries)
	}
	return j.halt(err)
}

func (j *journal) DeleteRange(first, last uint64) error {
	return j.halt(j.BoltStore.DeleteRange(first, last))
}

func (j *journal) Set(key, value []byte) error { return j.halt(j.BoltStore.Set(key, value)) }

func (j *journal) SetUint64(key []byte, value uint64) error {
	return j.halt(j.BoltStore.SetUint64(key, value))
}
