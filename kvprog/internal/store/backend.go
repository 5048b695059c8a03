// Package store runs the KV machine in memory or on disk, and moves its state
// in and out of backups.
package store

import (
	"context"
	"errors"
	"time"

	"github.com/hapax-rpc/hapax/kvprog/internal/machine"
	"github.com/hapax-rpc/hapax/kvprog/internal/pebbledb"
)

// ErrUnavailable marks the error of a command that did not run and never will.
var ErrUnavailable = errors.New("the store is unavailable")

// A Backend decides how a command becomes final, and how a read becomes safe.
// It is safe for concurrent use.
type Backend interface {
	// Commit applies c and returns once r, and all that r reveals, is final. It
	// uses neither after it returns. Unless an error is [ErrUnavailable], the
	// command may or may not take effect.
	Commit(ctx context.Context, c *machine.Command, r *machine.Result) error

	// Read returns a view that has every command which was final when Read was
	// called, and no command which is not final.
	Read(ctx context.Context) (View, error)

	// Term is 0 unless this server keeps the leases' time. It changes whenever
	// another may have kept it meanwhile.
	Term() uint64

	// Format returns the newest format of command that Commit takes. It never falls.
	Format() uint32

	// Stats reports what this server knows now, without waiting.
	Stats() Stats

	// Failure tells of an error that has stopped the back end for good.
	Failure() *pebbledb.Failure

	Close() error
}

// A View is the store at one moment. Release it soon, and once.
type View interface {
	machine.Reader
	// LastID returns the highest id that has been reserved.
	LastID() uint64
	Release()
}

// Stats are a back end's counters.
type Stats struct {
	machine.Usage
	Syncs    uint64
	SyncTime time.Duration // of all the Syncs together
	Raft     RaftStats
}

// RaftStats are what a node knows of its cluster.
type RaftStats struct {
	Leads, HasLeader                      bool
	Term, Voters                          uint64
	LastIndex, CommitIndex, SnapshotIndex uint64
}
