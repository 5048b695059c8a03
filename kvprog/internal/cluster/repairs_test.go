package cluster

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/hashicorp/raft"

	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/kvprog/internal/machine"
	"github.com/hapax-rpc/hapax/kvprog/internal/raftlog"
	"github.com/hapax-rpc/hapax/xdr"
)

// A faultyDisk stalls or fails the writes to the files whose path has a word in it.
type faultyDisk struct {
	stall sync.RWMutex
	fail  atomic.Bool
}

func (d *faultyDisk) under(word string) vfs.FS {
	return errorfs.Wrap(vfs.Default, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind != errorfs.OpFileWrite || !strings.Contains(op.Path, word) {
			return nil
		}
		d.stall.RLock()
		defer d.stall.RUnlock()
		if d.fail.Load() {
			return syscall.ENOSPC
		}
		return nil
	}))
}

// withFaultyLogs returns three nodes, and the disk of each one's log.
func withFaultyLogs(t *testing.T, adjust ...func(*Config)) (*rig, map[string]*faultyDisk) {
	disks := map[string]*faultyDisk{}
	return three(t, append(adjust, func(c *Config) {
		disks[c.Name] = new(faultyDisk)
		c.fs = disks[c.Name].under("entries")
	})...), disks
}

// A puppet is a follower whose only leader is the test.
type puppet struct {
	*host
	leader Member
	term   uint64
	last   uint64 // of its log, when the test took over
}

func newPuppet(t *testing.T, adjust ...func(*Config)) puppet {
	r := three(t, append(adjust, steady)...)
	leader, follower, other := r.roles()
	r.await("the format", func() bool { return leader.Format() > 1 })
	follower.get("k")
	p := puppet{host: follower, leader: leader.self, term: leader.Term()}
	leader.end()
	leader.stop()
	other.stop()
	p.last = follower.Stats().Raft.LastIndex
	return p
}

func entryOf(index, term uint64, c *machine.Command) *raft.Log {
	data := must(xdr.Append(nil, &machine.Envelope{Format: 1, Command: *c}))
	return &raft.Log{Index: index, Term: term, Type: raft.LogCommand, Data: data, Extensions: raftlog.Checksum(data)}
}

func (p puppet) accepts(term, previous, previousTerm, commit uint64, entries ...*raft.Log) bool {
	request := appendRequest(p.leader, term)
	request.PrevLogEntry = previous
	request.PrevLogTerm = previousTerm
	request.LeaderCommitIndex = commit
	request.Entries = entries
	return p.ask(request, nil).Response.(*raft.AppendEntriesResponse).Success
}

type hungFuture struct{ release <-chan struct{} }

func (f hungFuture) Error() error { <-f.release; return nil }

func TestAwaitOutlivesRaft(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	_, err := await(ctx, func() raft.Future { cancel(); return hungFuture{t.Context().Done()} })
	if err != context.Canceled {
		t.Error(err)
	}
}

func TestFailedLogStopsTheNode(t *testing.T) {
	r, disks := withFaultyLogs(t, steady)
	leader, follower, other := r.roles()
	r.await("the logs to be level", func() bool {
		return leader.Format() > 1 && follower.Stats().Raft.LastIndex == leader.Stats().Raft.LastIndex
	})
	disks[other.setup.Name].fail.Store(true)
	follower.takeOver() // the other must save a term, which is where Raft would panic
	other.stopsWith("no space left")
	disks[follower.setup.Name].fail.Store(true)
	if err := follower.Commit(r.ctx, write(kvprog.KV_OP_PUT, "k", "v"), new(machine.Result)); err == nil {
		t.Error("a write was acknowledged")
	}
	follower.stopsWith("no space left")
}

func TestNoCommitBeforeTheLeadersSync(t *testing.T) {
	r, disks := withFaultyLogs(t, steady)
	leader, follower, _ := r.roles()
	r.await("the format", func() bool { return leader.Format() > 1 })
	before := leader.Stats().Raft.LastIndex
	stall := &disks[leader.setup.Name].stall
	stall.Lock()
	resume := sync.OnceFunc(stall.Unlock)
	defer resume()
	var writer sync.WaitGroup
	writer.Go(func() { leader.put("k", "v") })
	r.await("a follower to have the entry first", func() bool { return follower.Stats().Raft.LastIndex > before })
	sleep(r.ctx, 100*time.Millisecond)
	if leader.Stats().Raft.CommitIndex > before {
		t.Error("the entry is committed, and only one node is sure to have it")
	}
	resume()
	writer.Wait()
}

func TestLoneVoterCommitsOnlyAfterItsSync(t *testing.T) {
	t.Parallel()
	var disk faultyDisk
	r := plan(t, "a").start(steady, func(c *Config) { c.fs = disk.under("entries") })
	a := r.hosts[0]
	r.await("the format", func() bool { return a.Format() > 1 })
	disk.stall.Lock()
	defer disk.stall.Unlock()
	ctx, cancel := context.WithTimeout(r.ctx, 200*time.Millisecond)
	defer cancel()
	if a.Commit(ctx, write(kvprog.KV_OP_PUT, "k", "v"), new(machine.Result)) == nil {
		t.Error("a write that no disk has was acknowledged")
	}
}

func TestReturningFollowerIsNotBackedOff(t *testing.T) {
	leader, follower, _ := three(t, steady).roles()
	absent := follower.self
	follower.stop()
	s := leader.raft.Load()
	s.transport.CloseStreams()
	target, _ := find(s.members(), absent.is)
	go func() {
		sleep(t.Context(), 3*redialPause)
		follower.start()
	}()
	// Connections that the follower's exit has broken may fail first.
	var err error
	for range 4 {
		err = s.transport.AppendEntries(target.id(), target.target(), appendRequest(leader.self, leader.Term()), new(raft.AppendEntriesResponse))
		if err == nil || errors.Is(err, errUnreachable) {
			break
		}
	}
	leader.rig.await("the follower", func() bool { return leader.peers().locate(t.Context(), target).err == nil })
	if err != nil {
		t.Errorf("Raft was told %v", err)
	}
}

type plainStreams struct{ net.Listener }

func (plainStreams) Dial(address raft.ServerAddress, timeout time.Duration) (net.Conn, error) {
	return net.DialTimeout("tcp", string(address), timeout)
}

func TestAppendIsSentInPieces(t *testing.T) {
	t.Parallel()
	a := plan(t, "a").start().hosts[0]
	var ends [2]*raft.NetworkTransport
	for i := range ends {
		ends[i] = raft.NewNetworkTransport(plainStreams{must(net.Listen("tcp", "127.0.0.1:0"))}, 1, time.Minute, io.Discard)
		defer ends[i].Close()
	}
	const term = 100 // later than the node's own, so that it keeps a record of this follower
	request := appendRequest(a.self, term)
	request.LeaderCommitIndex = 9
	var wasLevel time.Time
	a.followers.update(term, "b", func(p *progress) { wasLevel = p.level })
	for i := range uint64(5) {
		request.Entries = append(request.Entries, &raft.Log{Index: i + 1, Term: 1, Data: make([]byte, appendPieceBytes*2/3)})
	}
	var response raft.AppendEntriesResponse
	sent := make(chan error)
	go func() {
		sent <- transport{NetworkTransport: ends[0], node: a.Node, log: a.raft.Load().log}.AppendEntries("b", ends[1].LocalAddr(), request, &response)
	}()
	for _, want := range [][3]uint64{{0, 2, 2}, {2, 2, 4}, {4, 1, 5}} {
		rpc := <-ends[1].Consumer()
		piece := rpc.Command.(*raft.AppendEntriesRequest)
		if got := [3]uint64{piece.PrevLogEntry, uint64(len(piece.Entries)), piece.LeaderCommitIndex}; got != want {
			t.Fatalf("previous index, entries and commit index are %v, want %v", got, want)
		}
		rpc.Respond(&raft.AppendEntriesResponse{Term: 1, Success: true}, nil)
	}
	if err := <-sent; err != nil || !response.Success {
		t.Error(err, response)
	}
	a.followers.update(term, "b", func(p *progress) {
		if p.match != 5 || p.level != wasLevel {
			t.Errorf("a follower that has 5 of 9 entries is taken to be level: %+v", p)
		}
	})
}

func TestHeartbeatOfANewTermWaitsForTheMainLoop(t *testing.T) {
	r, disks := withFaultyLogs(t, steady)
	leader, follower, _ := r.roles()
	r.await("the format", func() bool { return leader.Format() > 1 })
	follower.get("k")
	stall := &disks[follower.setup.Name].stall
	stall.Lock()
	resume := sync.OnceFunc(stall.Unlock)
	defer resume()
	leader.put("k", "v")
	sleep(r.ctx, 100*time.Millisecond) // the follower's main loop is now at its disk

	s := leader.raft.Load()
	target, _ := find(s.members(), follower.self.is)
	beat := func(from Member, term uint64) error {
		request := appendRequest(from, term)
		//lint:ignore SA1019 This is what marks a heartbeat as Raft's own.
		request.Leader = request.Addr
		return s.transport.NetworkTransport.AppendEntries(target.id(), target.target(), request, new(raft.AppendEntriesResponse))
	}
	check(beat(leader.self, leader.Term()))
	var beating sync.WaitGroup
	beating.Go(func() { beat(Member{Name: "z"}, leader.Term()+1) })
	sleep(r.ctx, 100*time.Millisecond)
	if _, id := follower.raft.Load().LeaderWithID(); id != leader.self.id() {
		t.Errorf("beside its main loop, the follower's leader became %q", id)
	}
	resume()
	beating.Wait()
}

func TestStaleEntryIsNotCommitted(t *testing.T) {
	p := newPuppet(t)
	kept := entryOf(p.last+1, p.term, write(kvprog.KV_OP_PUT, "k", "kept"))
	stale := entryOf(p.last+2, p.term, write(kvprog.KV_OP_PUT, "k", "stale"))
	// The next leader has the first, and has committed another entry in place of the second.
	if !p.accepts(p.term, p.last, p.term, p.last, kept, stale) || !p.accepts(p.term+1, p.last, p.term, stale.Index, kept) {
		t.Fatal("an append was rejected")
	}
	if commit := p.Stats().Raft.CommitIndex; commit != kept.Index {
		t.Errorf("the follower has committed up to %d, and has matched up to %d", commit, kept.Index)
	}
}

func TestCoveredMessagesAreAccepted(t *testing.T) {
	p := newPuppet(t, func(c *Config) { c.SnapshotAfter = 1 })
	var entries []*raft.Log
	for i := range uint64(4) {
		entries = append(entries, entryOf(p.last+1+i, p.term, write(kvprog.KV_OP_APPEND, "k", "x")))
	}
	p.accepts(p.term, p.last, p.term, p.last+3, entries[:3]...)
	log := p.raft.Load().log
	p.rig.await("the log to be cut", func() bool { first, _ := log.Range(); return first == p.last+4 })

	term := p.term + 10 // the follower may have stood for election meanwhile
	if !p.accepts(term, p.last, p.term, p.last+4, entries...) || log.Last() != p.last+4 {
		t.Error("an append that begins inside the snapshot was rejected")
	}
	if !p.accepts(term, p.last+3, p.term, p.last+4, entries[3]) {
		t.Error("an append that begins at the snapshot's end was rejected")
	}
	older := &raft.InstallSnapshotRequest{
		RPCHeader: appendRequest(p.leader, term).RPCHeader, SnapshotVersion: raft.SnapshotVersionMax, Term: term,
		LastLogIndex: p.last, LastLogTerm: p.term, Configuration: log.Snapshot().Configuration, Size: 1,
	}
	if answer := p.ask(older, bytes.NewReader([]byte{0})); answer.Error != nil || !answer.Response.(*raft.InstallSnapshotResponse).Success {
		t.Errorf("an older snapshot got %+v", answer)
	}
}

func TestFollowerWaitsForItsMachine(t *testing.T) {
	var disk faultyDisk
	p := newPuppet(t, func(c *Config) { c.fs = disk.under("store-") })
	disk.stall.Lock()
	resume := sync.OnceFunc(disk.stall.Unlock)
	defer resume()
	const count = 2 * maxUnappliedBytes / kvprog.KV_MAX_VALUE
	var taken atomic.Uint64
	var sender sync.WaitGroup
	sender.Go(func() {
		c := write(kvprog.KV_OP_PUT, "k", strings.Repeat("v", kvprog.KV_MAX_VALUE))
		for index := p.last + 1; index <= p.last+count; index++ {
			p.accepts(p.term, index-1, p.term, index, entryOf(index, p.term, c))
			taken.Add(1)
		}
	})
	p.rig.await("the follower to fill up", func() bool { return taken.Load() >= count/2 })
	for last := uint64(0); taken.Load() > last; sleep(t.Context(), 200*time.Millisecond) {
		last = taken.Load()
	}
	if taken.Load() == count {
		t.Errorf("the follower holds %d MiB that it cannot apply", count)
	}
	resume()
	sender.Wait()
}

func TestAppendsAreNotPipelined(t *testing.T) {
	leader, follower, _ := three(t, steady).roles()
	s := leader.raft.Load()
	target, _ := find(s.members(), follower.self.is)
	if _, err := s.transport.AppendEntriesPipeline(target.id(), target.target()); err != raft.ErrPipelineReplicationNotSupported {
		t.Errorf("got %v", err)
	}
}
