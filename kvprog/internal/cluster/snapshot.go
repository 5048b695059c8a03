package cluster

import (
	"context"
	"fmt"
	"io"
	"sort"
	"time"

	"github.com/hashicorp/raft"

	"github.com/hapax-rpc/hapax/kvprog/internal/store"
	"github.com/hapax-rpc/hapax/xdr"
)

const (
	logCheckInterval = 250 * time.Millisecond
	snapshotRetry    = 5 * time.Second

	// recordOverhead is about what a key or a client takes besides its bytes.
	recordOverhead = 64
	// A leader keeps its log for a follower that is catching up, until that is
	// heldPerData times the data and minHeld more.
	heldPerData = 2
	minHeld     = 1 << 30
)

// boundLog takes snapshots, and trims the log behind them.
func (n *Node) boundLog(s *raftServer) {
	for sleep(n.life, logCheckInterval) {
		if n.wantsSnapshot(s) {
			n.takeSnapshot(s)
		}
		s.log.Trim(n.trimPoint(s)) // an error stops the node
	}
}

// dataBytes is about what a snapshot has to copy. Its file may be much smaller.
func (n *Node) dataBytes() uint64 {
	u := n.disk.Stats()
	return u.Bytes + u.ReplyBytes + u.Cache.Bytes + (u.Keys+u.Clerks+u.Sessions)*recordOverhead
}

func (n *Node) wantsSnapshot(s *raftServer) bool {
	last := s.log.Snapshot()
	data := n.dataBytes()
	threshold := max(uint64(n.config.SnapshotAfter), data) // so the copying is in proportion to the writing
	switch {
	case s.log.SnapshotIsDamaged():
		n.config.Logger.Warn("this node's snapshot is damaged, so it makes a new one: check the disk", "snapshot", last.ID)
		if s.leads() {
			n.barrier(n.life, s) // Raft takes none until it has applied an entry since its start
		}
		return true
	case s.AppliedIndex() <= last.Index:
		return false
	case uint64(last.Size) > 2*threshold: // most of what it holds has been deleted
		return true
	}
	return s.log.DiskBytes(last.Index, s.AppliedIndex()) >= threshold
}

func (n *Node) takeSnapshot(s *raftServer) {
	_, err := await(n.life, s.Snapshot)
	if err != nil && n.life.Err() == nil && err != raft.ErrNothingNewToSnapshot {
		n.config.Logger.Warn("the log grows, because a snapshot failed", "error", err)
		sleep(n.life, snapshotRetry)
	}
}

// trimPoint returns the last entry that the log can do without.
func (n *Node) trimPoint(s *raftServer) uint64 {
	first, _ := s.log.Range()
	covered := s.log.Snapshot().Index
	leaving := func(bytes uint64) uint64 {
		excess := sort.Search(int(covered+1-first), func(i int) bool { return s.log.DiskBytes(first-1+uint64(i), covered) <= bytes })
		return first - 1 + uint64(excess)
	}
	// What stays lets a follower that was away for a moment do without the snapshot.
	point := leaving(uint64(n.config.SnapshotAfter) / 2)
	// A follower that has just been sent one needs all that was written meanwhile, or
	// it would be sent the next, and the next.
	oldest := leaving(heldPerData*n.dataBytes() + minHeld)
	for _, needed := range n.followers.catchingUp(s.leadingTerm()) {
		if needed >= oldest {
			point = min(point, needed)
		}
	}
	return point
}

type snapshot struct {
	*store.Snapshot
	format uint32
	life   context.Context
}

// Snapshot implements [raft.FSM]. It syncs the store, which would otherwise have to
// be rebuilt from this snapshot after a crash.
func (f *fsm) Snapshot() (raft.FSMSnapshot, error) {
	if err := f.write(func() error { return f.flush(true) }); err != nil {
		return nil, err
	}
	state, err := f.disk.Snapshot()
	if err != nil {
		return nil, err
	}
	return snapshot{state, f.format.Load(), f.life}, nil
}

// Persist implements [raft.FSMSnapshot].
func (s snapshot) Persist(sink raft.SnapshotSink) error {
	if err := send(sink, &SnapshotHeader{Format: s.format, Applied: s.Marks.Applied}); err != nil {
		return err
	}
	return s.WriteBackup(stoppableWriter{sink, s.life})
}

// Restore implements [raft.FSM]. It keeps a state that is as new as the snapshot.
func (f *fsm) Restore(r io.ReadCloser) error {
	return f.write(func() error {
		var header SnapshotHeader
		if err := receive(r, &header); err != nil {
			return fmt.Errorf("cannot read the cluster's snapshot: %w", err)
		}
		if err := f.agree("the cluster's snapshot", header.Format); err != nil {
			return err
		}
		if err := f.flush(false); err != nil || header.Applied <= f.applied() {
			return err
		}
		if err := f.disk.Install(r); err != nil {
			return fmt.Errorf("cannot install the cluster's snapshot: %w", err)
		}
		return nil
	})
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
