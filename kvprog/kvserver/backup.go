package kvserver

import (
	"context"
	"io"

	"github.com/hapax-rpc/hapax/kvprog/internal/cluster"
	"github.com/hapax-rpc/hapax/kvprog/internal/machine"
	"github.com/hapax-rpc/hapax/kvprog/internal/store"
)

// A BackupSummary says what a backup holds.
type BackupSummary struct {
	Keys     uint64
	Bytes    uint64 // of the keys and their values
	Revision uint64 // of the latest change that it has

	// LeftOut counts the entries at the end of a stopped node's log that the node did
	// not know to be committed. Some of their writes may have been acknowledged.
	LeftOut uint64
	// NoLog is set for a stopped node whose log is gone: the backup may lack any
	// number of its latest writes.
	NoLog bool
}

// Backup writes to w a consistent copy of the store in the data directory dir,
// with every write that was acknowledged before the call. A server that has the
// directory goes on serving; it hands over the copy through a socket in dir
// that only its own user can reach.
//
// The backup of a cluster's stopped node has every write that the node knew to be
// committed. After a crash it is made from a copy of the store in [os.TempDir].
func Backup(ctx context.Context, dir string, w io.Writer) (BackupSummary, error) {
	report, err := cluster.Backup(ctx, dir, w)
	if err != nil {
		return BackupSummary{}, err
	}
	summary := summarize(report.Marks)
	summary.LeftOut = report.LeftOut
	summary.NoLog = report.NoLog
	return summary, nil
}

// Restore makes the data directory dir, which must be missing or empty, from a
// backup. If the backup is damaged, it makes nothing.
//
// The new store has the backup's clerks but none of its sessions. Its ids and
// revisions go on from the Unix time in nanoseconds, above any that the old
// store gave out after the backup.
func Restore(ctx context.Context, dir string, backup io.Reader) (BackupSummary, error) {
	marks, err := store.Restore(ctx, dir, store.Options{}, backup)
	if err != nil {
		return BackupSummary{}, err
	}
	return summarize(marks), nil
}

func summarize(m machine.Marks) BackupSummary {
	return BackupSummary{Keys: m.Keys, Bytes: m.Bytes, Revision: m.Revision}
}
