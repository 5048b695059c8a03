package kvserver

import (
	"context"
	"io"

	"github.com/hapax-rpc/hapax/kvprog/internal/machine"
	"github.com/hapax-rpc/hapax/kvprog/internal/store"
)

// A BackupSummary says what a backup holds.
type BackupSummary struct {
	Keys     uint64
	Bytes    uint64 // of the keys and their values
	Revision uint64 // of the latest change that it has
}

// Backup writes to w a consistent copy of the store in the data directory dir,
// with every write that was acknowledged before the call. A server that has the
// directory goes on serving; it hands over the copy through a socket in dir
// that only its own user can reach.
func Backup(ctx context.Context, dir string, w io.Writer) (BackupSummary, error) {
	return summarize(store.Backup(ctx, dir, store.Options{}, w))
}

// Restore makes the data directory dir, which must be missing or empty, from a
// backup. If the backup is damaged, it makes nothing.
//
// The new store has the backup's clerks but none of its sessions. Its ids and
// revisions go on from the Unix time in nanoseconds, above any that the old
// store gave out after the backup.
func Restore(ctx context.Context, dir string, backup io.Reader) (BackupSummary, error) {
	return summarize(store.Restore(ctx, dir, store.Options{}, backup))
}

func summarize(m machine.Marks, err error) (BackupSummary, error) {
	if err != nil {
		return BackupSummary{}, err
	}
	return BackupSummary{Keys: m.Keys, Bytes: m.Bytes, Revision: m.Revision}, nil
}
