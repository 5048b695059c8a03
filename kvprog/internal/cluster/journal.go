package cluster

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/hashicorp/raft"
	"github.com/hashicorp/raft-boltdb/v2"
	"go.etcd.io/bbolt"

	"github.com/hapax-rpc/hapax/kvprog/internal/pebbledb"
)

// A journal is what Raft keeps in DIR/raft: its log, its vote and a snapshot.
// Any error in it stops the node.
type journal struct {
	*raftboltdb.BoltStore
	snapshots *raft.FileSnapshotStore
	dir       string
	syncs     atomic.Uint64

	failure *pebbledb.Failure
	joined  <-chan struct{} // closed once the callers are Raft's own goroutines
}

func (n *Node) journalDir() string { return filepath.Join(n.config.Dir, "raft") }

// openJournal opens the journal, or with begin makes it anew.
func (n *Node) openJournal(begin func(*journal) error) (j *journal, err error) {
	if begin == nil {
		// Raft never removes a snapshot that a crash left unfinished.
		unfinished, _ := fs.Glob(os.DirFS(n.journalDir()), "snapshots/*.tmp")
		for _, name := range unfinished {
			os.RemoveAll(filepath.Join(n.journalDir(), name))
		}
		return n.loadJournal(n.Failure(), false)
	}
	if err := errors.Join(os.RemoveAll(n.journalDir()), os.Mkdir(n.journalDir(), 0o700)); err != nil {
		return nil, err
	}
	if j, err = n.loadJournal(n.Failure(), false); err != nil {
		return nil, err
	}
	if err := errors.Join(begin(j), pebbledb.SyncDir(vfs.Default, j.dir), pebbledb.SyncDir(vfs.Default, n.config.Dir)); err != nil {
		j.Close()
		return nil, fmt.Errorf("cannot begin the log in %s: %w", j.dir, err)
	}
	return j, nil
}

func (n *Node) loadJournal(failure *pebbledb.Failure, readOnly bool) (j *journal, err error) {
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
	j, err := n.loadJournal(pebbledb.NewFailure(), true)
	if err != nil {
		return nil, err
	}
	defer j.Close()
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true)) // the file is mapped, and may be cut short
	defer func() {                                           // which is how both Raft and bbolt tell of a bad log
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
