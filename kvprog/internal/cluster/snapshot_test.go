package cluster

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/hashicorp/raft"

	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/kvprog/internal/machine"
	"github.com/hapax-rpc/hapax/kvprog/internal/store"
	"github.com/hapax-rpc/hapax/xdr"
)

// outrun writes until no log of the other nodes reaches back to an index.
func (r *rig) outrun(absent *host, index uint64) {
	for _, h := range r.others(absent) {
		r.await("the log to be cut", func() bool {
			h.put("filler", "")
			first, _ := h.raft.Load().log.Range()
			return first > index+1
		})
	}
}

func TestSnapshotCatchesANodeUp(t *testing.T) {
	r := three(t, func(c *Config) { c.SnapshotAfter = 1 })
	a, c := r.hosts[0], r.hosts[2]
	c.stop()
	stale := t.TempDir()
	check(os.CopyFS(stale, os.DirFS(c.setup.Dir)))
	a.put("k", "v")
	r.outrun(c, a.Stats().Applied)
	c.setup.SnapshotAfter = 1 << 30
	c.start()
	c.has("k", "v")

	// This is what a crash leaves after Raft has saved the snapshot, and before it is installed.
	c.stop()
	check(os.RemoveAll(filepath.Join(stale, "raft")))
	check(os.Rename(filepath.Join(c.setup.Dir, "raft"), filepath.Join(stale, "raft")))
	c.setup.Dir = stale
	c.start()
	a.put("later", "")
	c.has("k", "v")
}

func TestRestartRunsNothingTwice(t *testing.T) {
	t.Parallel()
	a := plan(t, "a").start(steady).hosts[0]
	for i := range 3 {
		check(a.Commit(t.Context(), write(kvprog.KV_OP_APPEND, "k", fmt.Sprint(i)), new(machine.Result)))
		a.stop()
		a.start()
	}
	a.has("k", "012")
}

func TestOnlyAwaitedResultsAreKept(t *testing.T) {
	disk := must(store.OpenDisk(t.TempDir(), store.Options{}))
	defer disk.Close()
	f, ours, theirs := newFSM(t.Context(), disk), envelope(machine.FORMAT), envelope(machine.FORMAT)
	defer f.expect(ours)()
	responses := f.ApplyBatch([]*raft.Log{{Index: 1, Data: theirs}, {Index: 2, Data: ours}})
	if len(responses[0].([]byte)) > 0 || len(responses[1].([]byte)) == 0 || disk.Stats().Writes != 2 {
		t.Errorf("got %v after %d writes", responses, disk.Stats().Writes)
	}
}

func TestNewerSnapshotStopsTheNode(t *testing.T) {
	t.Parallel()
	a := plan(t, "a").start().hosts[0]
	header := must(xdr.Append(nil, &SnapshotHeader{Format: machine.NewestFormat + 1}))
	a.rig.fails(a.fsm.Restore(io.NopCloser(bytes.NewReader(header))), "use a newer hapax")
	a.stopsWith("use a newer hapax")
}

func TestLeaderReplacesItsDamagedSnapshot(t *testing.T) {
	r := three(t, steady, func(c *Config) { c.SnapshotAfter = 4 << 10 })
	leader, follower, _ := r.roles()
	follower.stop()
	leader.put("k", "v")
	r.outrun(follower, leader.Stats().Applied)
	s := leader.raft.Load()
	r.await("the last snapshot", func() bool { return !leader.wantsSnapshot(s) })
	damaged := s.log.Snapshot()
	path := filepath.Join(logDir(leader.setup.Dir), "snapshots", damaged.ID, "state.bin")
	content := must(os.ReadFile(path))
	content[len(content)/2] ^= 1
	check(os.WriteFile(path, content, 0o600))
	follower.start()
	follower.has("k", "v")
	if s.log.Snapshot().ID == damaged.ID {
		t.Error("the follower caught up without a new snapshot")
	}
}

func TestLogIsKeptForAFollowerThatIsCatchingUp(t *testing.T) {
	t.Parallel()
	r := plan(t, "a").start(steady, func(c *Config) { c.SnapshotAfter = 1 })
	a := r.hosts[0]
	s := a.raft.Load()
	installing := s.LastIndex()
	show := func(index uint64) {
		a.followers.update(a.Term(), "b", func(p *progress) { *p = progress{installing: index, heard: time.Now()} })
	}
	show(installing)
	r.await("a later snapshot", func() bool {
		show(installing)
		a.put("k", "v")
		return s.log.Snapshot().Index > installing+1
	})
	if point := a.trimPoint(s); point > installing {
		t.Errorf("the log may go up to %d, and the follower needs all after %d", point, installing)
	}
	show(0) // it is stuck
	r.await("the log to be cut", func() bool { first, _ := s.log.Range(); return first > installing+1 })
}

func TestDeletedDataLeavesTheSnapshotAndTheLog(t *testing.T) {
	t.Parallel()
	const after = 256 << 10
	r := plan(t, "a").start(steady, func(c *Config) { c.SnapshotAfter = after })
	a := r.hosts[0]
	log := a.raft.Load().log
	value := make([]byte, 4*after)
	rand.Read(value)
	a.put("k", string(value))
	r.await("a snapshot", func() bool { return log.Snapshot().Size > 4*after })
	a.commit(write(kvprog.KV_OP_DELETE, "k", ""))
	r.await("both to shrink", func() bool { return log.Snapshot().Size < after && log.DataBytes(0, log.Last()) < after })
}
