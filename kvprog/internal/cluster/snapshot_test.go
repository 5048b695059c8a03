package cluster

import (
	"bytes"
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
			return must(h.seat.Load().journal.FirstIndex()) > index+1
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
	r.await("an append from the snapshot's end to be taken", c.takesFirstAppendAgain)

	// This is what a crash leaves after Raft has saved the snapshot, and before it is installed.
	c.stop()
	check(os.RemoveAll(filepath.Join(stale, "raft")))
	check(os.Rename(filepath.Join(c.setup.Dir, "raft"), filepath.Join(stale, "raft")))
	c.setup.Dir = stale
	c.start()
	a.put("later", "")
	c.has("k", "v")
}

// takesFirstAppendAgain does as a leader that missed the answer to its first append
// after a snapshot.
func (h *host) takesFirstAppendAgain() bool {
	leader, _, _ := h.rig.roles()
	leader.put("filler", "")
	h.get("filler")
	s := h.seat.Load()
	meta, first := latest(s.journal.snapshots), must(s.journal.FirstIndex())
	if first != meta.Index+1 {
		h.rig.Fatalf("the log begins at %d, and the snapshot ends at %d", first, meta.Index)
	}
	sender := raft.NewNetworkTransport(streams{newConnQueue(h.rig.ctx), leader.Node, s.cluster}, 0, time.Minute, io.Discard)
	defer sender.Close()
	request := raft.AppendEntriesRequest{Term: leader.Term(), PrevLogEntry: meta.Index, PrevLogTerm: meta.Term}
	request.RPCHeader = raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax, ID: []byte(leader.self.id()), Addr: []byte(leader.self.target())}
	var response raft.AppendEntriesResponse
	check(sender.AppendEntries(h.self.id(), h.self.target(), &request, &response))
	if !response.Success && response.Term == request.Term {
		h.rig.Fatal("the append was rejected")
	}
	return response.Success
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
	header := must(xdr.Append(nil, &SnapshotHeader{Format: machine.FORMAT + 1}))
	a.rig.fails(a.fsm.Restore(io.NopCloser(bytes.NewReader(header))), "use a newer hapax")
	a.stopsWith("use a newer hapax")
}

func TestFailedLogStopsTheNode(t *testing.T) {
	r := three(t)
	leader, follower, _ := r.roles()
	check(leader.seat.Load().journal.Close())
	follower.put("k", "v")
	leader.stopsWith("is damaged, full or unreadable")
}

func TestLogHasNoGap(t *testing.T) {
	n := &Node{config: plan(t, "a").hosts[0].setup}
	check(os.MkdirAll(n.journalDir(), 0o700))
	j := must(n.loadJournal(nil, false))
	defer j.Close()
	for _, index := range []uint64{1, 2, 9, 10} {
		check(j.StoreLog(&raft.Log{Index: index, Type: raft.LogNoop}))
	}
	if first := must(j.FirstIndex()); first != 9 {
		t.Errorf("the log begins at %d", first)
	}
}
