package cluster

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"

	"github.com/hashicorp/raft"

	"github.com/hapax-rpc/hapax/kvprog/internal/machine"
	"github.com/hapax-rpc/hapax/kvprog/internal/pebbledb"
	"github.com/hapax-rpc/hapax/kvprog/internal/raftlog"
	"github.com/hapax-rpc/hapax/kvprog/internal/store"
)

// A BackupReport says what a backup has, and what it may lack.
type BackupReport struct {
	machine.Marks
	LeftOut uint64 // entries with commands that the node did not know to be committed
	NoLog   bool   // the node's log is gone
}

// Backup is [store.Backup] for any data directory. The store of a node that has
// crashed lacks its latest writes, so it adds those that the log knows to be committed.
func Backup(ctx context.Context, dir string, w io.Writer) (report BackupReport, err error) {
	complete := func(labels map[string]string, marks machine.Marks, own func(io.Writer) error, w io.Writer) (machine.Marks, error) {
		if labels[clusterLabel] == "" {
			return marks, own(w)
		}
		options := pebbledb.Options{Dir: dir, Failure: pebbledb.NewFailure(), Advice: "back up another node; " +
			"if there is none, move the directory raft aside, to copy the store without the writes that only the log has"}
		if _, err := os.Stat(logDir(dir)); errors.Is(err, fs.ErrNotExist) {
			report.NoLog = true
			return marks, own(w)
		}
		saved, err := readLog(options, labels, marks)
		if err != nil {
			return marks, err
		}
		defer saved.Close()
		var lacking bool
		lacking, report.LeftOut, err = compare(saved, marks.Applied)
		switch {
		case err != nil:
			return marks, err
		case lacking:
			return backUpRedone(ctx, saved, own, w)
		}
		return marks, own(w)
	}
	report.Marks, err = store.Backup(ctx, dir, store.Options{Complete: complete}, w)
	return report, err
}

// compare reports whether a store lacks committed writes, and counts the later entries.
func compare(saved raftlog.Saved, applied uint64) (lacking bool, later uint64, err error) {
	lacking = saved.Snapshot().Index > applied
	committed := saved.Committed()
	err = saved.Scan(applied, func(entry *raft.Log) error {
		switch {
		case !isForMachine(entry) || isNotice(entry.Data):
		case entry.Index <= committed:
			lacking = true
		default:
			later++
		}
		return nil
	})
	return lacking, later, err
}

// backUpRedone brings a temporary copy of the store up to date, and backs that up.
// The node's own directory may be read-only, or the last there is.
func backUpRedone(ctx context.Context, saved raftlog.Saved, own func(io.Writer) error, w io.Writer) (marks machine.Marks, err error) {
	dir, err := os.MkdirTemp("", "hapax-backup-")
	if err != nil {
		return marks, err
	}
	defer os.RemoveAll(dir)
	disk, err := store.OpenDisk(dir, store.Options{})
	if err != nil {
		return marks, err
	}
	defer disk.Close()

	from, to := io.Pipe()
	copied := make(chan error)
	go func() {
		err := own(stoppableWriter{to, ctx})
		to.CloseWithError(err)
		copied <- err
	}()
	err = disk.Install(from)
	from.CloseWithError(err)
	if err := cmp.Or(<-copied, err); err != nil {
		return marks, err
	}
	if err := newFSM(ctx, disk).redo(saved); err != nil {
		return marks, err
	}
	state, err := disk.Snapshot()
	if err != nil {
		return marks, err
	}
	defer state.Release()
	return state.Marks, state.WriteBackup(w)
}
