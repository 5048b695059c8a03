package cluster

// Everything that we change in the behaviour of hashicorp/raft v1.7.3, each with the
// reason from its source and the test that fails without it. Three more are whole
// parts of ours: reads do without VerifyLeader (confirm), the log has its own cache
// and snapshots (package raftlog), and a start finishes an installation (fsm.redo).

import (
	"context"
	"errors"
	"io"
	"runtime"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"github.com/hapax-rpc/hapax/kvprog/internal/raftlog"
)

// 1. A wait for Raft can be given up (TestAwaitOutlivesRaft).
//
// A future that is queued when Raft shuts down is never answered: runFSM (fsm.go)
// returns without draining its channel.

func await[F raft.Future](ctx context.Context, start func() F) (future F, err error) {
	type outcome struct {
		future F
		err    error
	}
	done := make(chan outcome, 1)
	go func() {
		f := start()
		done <- outcome{f, f.Error()}
	}()
	select {
	case o := <-done:
		return o.future, o.err
	case <-ctx.Done():
		return future, ctx.Err()
	}
}

// 2. A failed disk stops the node, without a panic (TestFailedLogStopsTheNode).
//
// Raft answers an error of its stores with a panic (setCurrentTerm and processLogs in
// raft.go). So the goroutine that met one does not go back to it.

type repairedLog struct {
	*raftlog.Log
	node *Node
}

func (l repairedLog) halt(err error) error {
	if err == nil || err == raft.ErrLogNotFound {
		return err
	}
	err = l.node.Failure().Set(err)
	select {
	case <-l.node.joined: // the caller is a goroutine of Raft's own
		runtime.Goexit()
	default:
	}
	return err
}

func (l repairedLog) GetLog(index uint64, entry *raft.Log) error {
	return l.halt(l.Log.GetLog(index, entry))
}

func (l repairedLog) DeleteRange(from, to uint64) error { return l.halt(l.Log.DeleteRange(from, to)) }

func (l repairedLog) Set(name, value []byte) error { return l.halt(l.Log.Set(name, value)) }

func (l repairedLog) SetUint64(name []byte, value uint64) error {
	return l.halt(l.Log.SetUint64(name, value))
}

// 3. A leader syncs while its followers do (TestNoCommitBeforeTheLeadersSync).
//
// Raft sends entries only once it has synced them (dispatchLogs in raft.go), so a
// write waits for two syncs in a row. Here StoreLogs returns early. Raft then counts
// the leader at once, so sendAppend holds back each follower's reply until the
// leader's sync is over. With one voter there is no reply to hold back, and a change
// of members may leave one.

func (l repairedLog) StoreLogs(entries []*raft.Log) error {
	s := l.node.raft.Load()
	onlyCommands := !slices.ContainsFunc(entries, func(e *raft.Log) bool { return e.Type != raft.LogCommand })
	if s != nil && s.leads() && onlyCommands && len(s.voters()) > 1 {
		return l.halt(l.StoreLogsEarly(entries))
	}
	return l.halt(l.Log.StoreLogs(entries))
}

func (t transport) sendAppend(id raft.ServerID, target raft.ServerAddress, request *raft.AppendEntriesRequest, response *raft.AppendEntriesResponse) error {
	limited := *request
	limitCommit(&limited) // repair 7, for a follower of format 1
	if err := t.sendPatiently(id, target, &limited, response); err != nil {
		return err
	}
	t.node.followers.update(request.Term, id, func(p *progress) { p.noteAppend(request, response.Success) })
	return t.log.AwaitSync(request.PrevLogEntry + uint64(len(request.Entries)))
}

// 4. A follower that comes back is found at once (TestReturningFollowerIsNotBackedOff).
//
// Told of each failure, Raft would back off to ten seconds (replicateTo in
// replication.go), and leave the follower behind for that long once it is up.

const redialPause = 100 * time.Millisecond

func (t transport) sendPatiently(id raft.ServerID, target raft.ServerAddress, request *raft.AppendEntriesRequest, response *raft.AppendEntriesResponse) error {
	n := t.node
	isTarget := func(m Member) bool { return m.target() == target }
	for warned := false; ; warned = true {
		err := t.NetworkTransport.AppendEntries(id, target, request, response)
		if !errors.Is(err, errUnreachable) {
			return err
		}
		n.followers.update(request.Term, id, (*progress).noteDown)
		if !sleep(n.life, redialPause) || n.Term() != request.Term || !slices.ContainsFunc(n.raft.Load().members(), isTarget) {
			return err
		}
		if isHeartbeat := request.LeaderCommitIndex == 0; isHeartbeat && !warned {
			n.config.Logger.Warn("a member is out of reach", "node", parseTarget(target).Name, "error", err)
		}
	}
}

// 5. An append fits a slow link (TestAppendIsSentInPieces).
//
// Raft bounds an append by its entries and not its bytes (setNewLogs in replication.go),
// gives it one deadline (genericRPC in net_transport.go), and after a time-out sends
// all of it again. So a large one is sent in pieces, each with its own deadline.

const appendPieceBytes = 512 << 10

// AppendEntries implements [raft.Transport].
func (t transport) AppendEntries(id raft.ServerID, target raft.ServerAddress, request *raft.AppendEntriesRequest, response *raft.AppendEntriesResponse) error {
	piece := *request
	for rest := request.Entries; ; {
		count := pieceLength(rest)
		piece.Entries = rest[:count]
		rest = rest[count:]
		if err := t.sendAppend(id, target, &piece, response); err != nil || !response.Success || len(rest) == 0 {
			return err
		}
		piece.PrevLogEntry = piece.Entries[count-1].Index
		piece.PrevLogTerm = piece.Entries[count-1].Term
	}
}

func pieceLength(entries []*raft.Log) (count int) {
	for bytes := 0; count < len(entries) && bytes < appendPieceBytes; count++ {
		bytes += len(entries[count].Data)
	}
	return count
}

// 6. Heartbeats go through the main loop (TestHeartbeatOfANewTermWaitsForTheMainLoop).
//
// Raft's handler for them changes the term and the state beside the main loop
// (processHeartbeat in raft.go), so a deposed leader could log under its successor's term.

// SetHeartbeatHandler leaves Raft's handler unused.
func (t transport) SetHeartbeatHandler(func(raft.RPC)) {}

// takeHeartbeat answers for a main loop that is busy with the disk, lest the leader
// step down, and answers a read's heartbeat without waking that loop. Reads may rest
// on the reply: a node is in a later term before it votes in one.
func (t transport) takeHeartbeat(rpc raft.RPC) {
	request := rpc.Command.(*raft.AppendEntriesRequest)
	//lint:ignore SA1019 Raft still sets the field, and our own heartbeats do not.
	if isRafts := len(request.Leader) > 0; isRafts {
		select {
		case t.inbox <- rpc:
			return
		default:
		}
	}
	if t.isInTerm(request.Term) {
		rpc.Respond(&raft.AppendEntriesResponse{Term: request.Term, Success: true}, nil)
	} else {
		t.deliver(t.node.life, rpc)
	}
}

func (t transport) isInTerm(term uint64) bool {
	s := t.node.raft.Load()
	return s != nil && s.CurrentTerm() == term
}

// receive takes any message but a heartbeat, through the repairs that follow.
func (t transport) receive(rpc raft.RPC) {
	switch request := rpc.Command.(type) {
	case *raft.AppendEntriesRequest:
		limitCommit(request)
		skipCovered(request, t.log.Snapshot().Index)
		t.awaitMachine()
	case *raft.InstallSnapshotRequest:
		if request.LastLogIndex <= t.log.Snapshot().Index && t.isInTerm(request.Term) {
			go acknowledgeCovered(rpc, request.Term)
			return
		}
	}
	t.deliver(t.node.life, rpc)
}

// 7. A follower commits only what it has matched (TestStaleEntryIsNotCommitted).
//
// Raft commits up to the end of the follower's log (appendEntries in raft.go), though
// entries past the end of this append may be those of a deposed leader.

func limitCommit(request *raft.AppendEntriesRequest) {
	request.LeaderCommitIndex = min(request.LeaderCommitIndex, request.PrevLogEntry+uint64(len(request.Entries)))
}

// 8. A follower accepts what its snapshot covers (TestCoveredMessagesAreAccepted).
//
// Raft looks for an append's previous entry only in the log (appendEntries in raft.go).
// After a lost reply the follower would reject every append, and be sent the same
// snapshot for ever. What a snapshot covers is committed, so it matches any leader's log.

func skipCovered(request *raft.AppendEntriesRequest, covered uint64) {
	if request.PrevLogEntry > covered {
		return
	}
	skipped := min(covered-request.PrevLogEntry, uint64(len(request.Entries)))
	request.Entries = request.Entries[skipped:]
	request.PrevLogEntry = 0 // which Raft does not check
	request.PrevLogTerm = 0
}

func acknowledgeCovered(rpc raft.RPC, term uint64) {
	_, err := io.Copy(io.Discard, rpc.Reader)
	rpc.Respond(&raft.InstallSnapshotResponse{Term: term, Success: true}, err)
}

// 9. A follower takes entries no faster than it applies them (TestFollowerWaitsForItsMachine).
//
// Raft queues 128 appends for the machine, whatever their size (fsmMutateCh in api.go).

const maxUnappliedBytes = 32 << 20

func (t transport) awaitMachine() {
	n := t.node
	if s := n.raft.Load(); s != nil {
		n.fsm.await(n.life, func() bool {
			return t.log.DataBytes(max(n.fsm.applied(), t.log.Snapshot().Index), s.AppliedIndex()) <= maxUnappliedBytes
		})
	}
}

// 10. Appends are not pipelined (TestAppendsAreNotPipelined).
//
// When a follower rejects an append, pipelineDecode (replication.go) returns, while
// pipelineSend may be blocked on the pipeline that it no longer drains. That leaves the
// follower behind for good. A pipeline would also pass by repairs 3 to 5.

// AppendEntriesPipeline implements [raft.Transport].
func (t transport) AppendEntriesPipeline(raft.ServerID, raft.ServerAddress) (raft.AppendPipeline, error) {
	return nil, raft.ErrPipelineReplicationNotSupported
}
