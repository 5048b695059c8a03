package cluster

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/hashicorp/raft"

	"github.com/hapax-rpc/hapax/kvprog/internal/machine"
	"github.com/hapax-rpc/hapax/kvprog/internal/store"
	"github.com/hapax-rpc/hapax/xdr"
)

const (
	entryOverhead = 256 // about what an entry takes in the log besides its commands
	// minTrailing is more entries than a deposed leader can have logged alone. With
	// fewer behind a snapshot, Raft might find no entry that both logs agree on.
	minTrailing = 64

	logCheckInterval, snapshotRetry = 250 * time.Millisecond, 5 * time.Second
)

// boundLog takes a snapshot when the log has grown by SnapshotAfter, or by the size
// of the last snapshot if that is more: so the copying is in proportion to the writing.
func (n *Node) boundLog(s *seat) {
	var bytesBefore int64
	var checked uint64
	for sleep(n.life, logCheckInterval) {
		index, bytes := s.AppliedIndex(), n.fsm.logBytes.Load()
		if index == checked {
			continue
		}
		checked = index
		entries := index - min(index, s.snapshotIndex())
		grown := bytes - bytesBefore + int64(entries)*entryOverhead
		if entries == 0 || grown < n.config.SnapshotAfter || grown < latest(s.journal.snapshots).Size {
			continue
		}
		// What stays behind the snapshot lets a follower that lags a little do without it.
		config := s.ReloadableConfig()
		config.TrailingLogs = max(entries/2, minTrailing)
		s.ReloadConfig(config)
		if _, err := await(n.life, s.Snapshot); err == nil {
			bytesBefore = bytes
		} else if n.life.Err() == nil && err != raft.ErrNothingNewToSnapshot {
			n.config.Logger.Warn("the log grows, because a snapshot failed", "error", err)
			sleep(n.life, snapshotRetry)
		}
	}
}

// latest describes the newest snapshot, and is zero if there is none.
func latest(snapshots raft.SnapshotStore) raft.SnapshotMeta {
	if all, _ := snapshots.List(); len(all) > 0 {
		return *all[0]
	}
	return raft.SnapshotMeta{}
}

type snapshot struct {
	*store.Snapshot
	life context.Context
}

// A stoppableWriter keeps a node's exit from waiting for a long snapshot.
type stoppableWriter struct {
	io.Writer
	life context.Context
}

func (w stoppableWriter) Write(p []byte) (int, error) {
	if err := w.life.Err(); err != nil {
		return 0, err
	}
	return w.Writer.Write(p)
}

// Snapshot implements [raft.FSM].
func (f *fsm) Snapshot() (raft.FSMSnapshot, error) {
	state, err := f.disk.Snapshot()
	if err != nil {
		return nil, err
	}
	return snapshot{state, f.life}, nil
}

// Persist implements [raft.FSMSnapshot].
func (s snapshot) Persist(sink raft.SnapshotSink) error {
	if err := send(sink, &SnapshotHeader{Format: machine.FORMAT, Applied: s.Marks.Applied}); err != nil {
		return err
	}
	return s.WriteBackup(stoppableWriter{sink, s.life})
}

// Restore implements [raft.FSM]. It keeps a state that is as new as the snapshot.
func (f *fsm) Restore(r io.ReadCloser) error {
	return f.write(func() error {
		var header SnapshotHeader
		err := receive(r, &header)
		if err == nil && header.Format > machine.FORMAT {
			return newerFormat("the cluster's snapshot", header.Format)
		}
		if err == nil && header.Applied > f.applied() {
			err = f.disk.Install(r)
		}
		if err != nil {
			return fmt.Errorf("cannot install the cluster's snapshot: %w", err)
		}
		return nil
	})
}

// finishInstall brings the machine up to the journal's snapshot. Raft saves a
// snapshot before it installs it, and after a crash between takes it as done.
func (f *fsm) finishInstall(snapshots raft.SnapshotStore) error {
	meta := latest(snapshots)
	if meta.Index <= f.applied() {
		return nil
	}
	_, r, err := snapshots.Open(meta.ID)
	if err != nil {
		return fmt.Errorf("cannot read the snapshot %s: %w; remove this node from the cluster and add it again with an empty directory", meta.ID, err)
	}
	defer r.Close()
	return f.Restore(r)
}

func send(w io.Writer, v xdr.Marshaler) error {
	b, err := xdr.Append(nil, v)
	if err == nil {
		_, err = w.Write(b)
	}
	return err
}

// receive reads a value of a fixed size, and not a byte more.
func receive(r io.Reader, v interface {
	xdr.Marshaler
	xdr.Unmarshaler
}) error {
	b, _ := xdr.Append(nil, v)
	if _, err := io.ReadFull(r, b); err != nil {
		return err
	}
	return xdr.Unmarshal(b, v)
}
