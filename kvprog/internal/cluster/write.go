package cluster

// The route of a write:
//
//  1. Commit puts the command in a batch of the node's queue. A copy of a write
//     that is unfinished waits for that write instead.
//  2. sendWrites takes the batch to the leader, as one proposal.
//  3. If the leader is another node, serveProposal receives it there.
//  4. propose makes the proposal an entry of the log, and Raft replicates it.
//  5. Once a majority has synced the entry, every node's ApplyBatch runs it. The
//     leader's results go back the way that the proposal came.

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/hashicorp/raft"

	"github.com/hapax-rpc/hapax/internal/bufpool"
	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/kvprog/internal/machine"
	"github.com/hapax-rpc/hapax/kvprog/internal/raftlog"
	"github.com/hapax-rpc/hapax/kvprog/internal/store"
	"github.com/hapax-rpc/hapax/xdr"
)

var (
	errInDoubt  = errors.New("it is not known whether the write was committed")
	errMoreRoom = errors.New("the write did not run for lack of room, which its copy has")
)

// 1. A command joins a batch.

// Commit implements [store.Backend].
func (n *Node) Commit(ctx context.Context, c *machine.Command, r *machine.Result) error {
	if err := n.checkCommand(c); err != nil {
		return fmt.Errorf("%w: %w", store.ErrUnavailable, err)
	}
	for {
		claim, err := n.unfinished.enter(c, n.writes.join)
		if err != nil {
			return err
		}
		result, err := claim.wait(ctx)
		if err == errMoreRoom {
			continue
		}
		if err != nil {
			return err
		}
		// r outlives the call, and must not hold the whole batch.
		result.Value = append(bufpool.Grow(r.Value[:0], len(result.Value)), result.Value...)
		*r = result
		return nil
	}
}

// A writeID is what the copies of a numbered or a cached write have in common.
type writeID struct {
	client machine.ClientID
	slot   uint32
	seq    uint64

	call        machine.Call
	cacheLimits machine.CacheLimits

	op         int32
	revision   uint64
	verifier   [8]byte
	key, value uint64 // hashed
}

func idOf(c *machine.Command) writeID {
	w := &c.Write
	return writeID{c.Client, c.Slot, c.Seq, c.Call, c.CacheLimits, w.Op, w.Revision, w.Verifier, xxhash.Sum64String(w.Key), xxhash.Sum64(w.Value)}
}

// unfinishedWrites are the numbered and cached writes that are in a batch. When writes
// are slow, clients send copies, which would make them slower still if each were logged.
type unfinishedWrites struct {
	mu     sync.Mutex // taken before a queue's
	claims map[writeID]claim
}

// A claim is where a command's result will be.
type claim struct {
	batch *batch
	place int

	isCopy bool
	room   uint64 // that a copy has for its reply, which may not be what the write had
}

// enter has join put c in a batch, unless c is a copy.
func (u *unfinishedWrites) enter(c *machine.Command, join func(add func(*batch)) error) (claim, error) {
	var own claim
	if c.Kind != machine.NUMBERED_WRITE && c.Kind != machine.CACHED_WRITE {
		err := join(func(b *batch) { own = claim{batch: b, place: b.add(c)} })
		return own, err
	}
	id := idOf(c)
	u.mu.Lock()
	defer u.mu.Unlock()
	if first, found := u.claims[id]; found {
		first.isCopy = true
		first.room = uint64(c.Room)
		return first, nil
	}
	err := join(func(b *batch) {
		own = claim{batch: b, place: b.add(c)}
		b.numbered = append(b.numbered, id)
	})
	if err != nil {
		return claim{}, err
	}
	if u.claims == nil {
		u.claims = map[writeID]claim{}
	}
	u.claims[id] = own
	return own, nil
}

func (u *unfinishedWrites) forget(b *batch) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for _, id := range b.numbered {
		delete(u.claims, id)
	}
}

func (c claim) wait(ctx context.Context) (machine.Result, error) {
	err := c.batch.wait(ctx)
	if err != nil && c.isCopy {
		return machine.Result{}, errInDoubt // a copy is never told that nothing ran
	}
	if err != nil {
		return machine.Result{}, err
	}
	r := c.batch.results[c.place]
	size := uint64(machine.ReplySize(len(r.Value)))
	switch status := kvprog.KVStatus(r.Status); {
	case !c.isCopy:
	case status == machine.NoRoom && r.Number <= c.room:
		return machine.Result{}, errMoreRoom
	case status == kvprog.KV_OK && size > c.room:
		return machine.Result{Status: int32(machine.NoRoom), Number: size}, nil
	case machine.Settles(status):
		r.Origin = machine.WAITED
	}
	return r, nil
}

// 2. The batch goes to the leader.

func (n *Node) sendWrites() {
	f := forwarder{node: n}
	defer f.hangUp()
	n.writes.run(func(ctx context.Context, b *batch) error {
		defer n.unfinished.forget(b)
		if err := b.commands.Err(); err != nil {
			return err
		}
		receipt, _, err := f.toLeader(ctx, b.commands.Bytes(), func() Receipt { return n.propose(ctx, b.commands.Bytes()) })
		if err != nil {
			return err
		}
		return b.unpack(receipt.Results)
	})
}

func (b *batch) unpack(results []byte) error {
	var d xdr.Decoder
	d.Reset(results)
	d.Borrow()
	b.results = make([]machine.Result, b.calls)
	for i := range b.results {
		b.results[i].DecodeXDR(&d)
	}
	return d.Err()
}

// 3. The leader receives a follower's batch.

// serveProposal proposes a follower's commands as a batch of this node's, but for
// those that are copies: a client that fails over leaves a copy at each node.
func (n *Node) serveProposal(ctx context.Context, commands []byte) Receipt {
	if err := eachCommand(commands, n.checkCommand); err != nil {
		n.config.Logger.Warn("declining another node's commands", "error", err)
		return Receipt{Outcome: DECLINED}
	}
	b := newBatch(time.Time{})
	var claims []claim
	eachCommand(commands, func(c *machine.Command) error {
		claim, err := n.unfinished.enter(c, func(add func(*batch)) error { add(b); return nil })
		claims = append(claims, claim)
		return err
	})

	receipt := Receipt{Outcome: COMMITTED}
	if b.calls > 0 {
		receipt = n.propose(ctx, b.commands.Bytes())
	}
	b.err = errInDoubt
	if receipt.Outcome == COMMITTED {
		b.err = b.unpack(receipt.Results)
	}
	n.unfinished.forget(b)
	close(b.done)
	if receipt.Outcome != COMMITTED || b.calls == len(claims) {
		return receipt
	}

	var results xdr.Encoder
	for _, claim := range claims {
		result, err := claim.wait(ctx)
		if err != nil {
			result.Status = int32(kvprog.KV_UNKNOWN)
		}
		result.EncodeXDR(&results)
	}
	return Receipt{Outcome: COMMITTED, Results: results.Bytes()}
}

// 4. The leader logs it.

// propose puts commands in this node's log, and waits until they are applied.
func (n *Node) propose(ctx context.Context, commands []byte) Receipt {
	defer n.fsm.expect(commands)()
	future, outcome := n.appendEntry(ctx, commands)
	if outcome != COMMITTED {
		return Receipt{Outcome: outcome}
	}
	if results, _ := future.Response().([]byte); len(results) > 0 {
		return Receipt{Outcome: COMMITTED, Results: results}
	}
	return Receipt{Outcome: IN_DOUBT}
}

func (n *Node) appendEntry(ctx context.Context, data []byte) (raft.ApplyFuture, Outcome) {
	future, err := await(ctx, func() raft.ApplyFuture {
		return n.raft.Load().ApplyLog(raft.Log{Data: data, Extensions: raftlog.Checksum(data)}, n.config.leaderPatience())
	})
	switch {
	case err == raft.ErrNotLeader, err == raft.ErrEnqueueTimeout, err == raft.ErrLeadershipTransferInProgress:
		return nil, DECLINED
	case err != nil, n.Failure().Err() != nil: // after a failure, entries pass without being applied
		return nil, IN_DOUBT
	}
	return future, COMMITTED
}

// 5. Every node applies it.

// Apply implements [raft.FSM].
func (f *fsm) Apply(entry *raft.Log) any { return f.ApplyBatch([]*raft.Log{entry})[0] }

// ApplyBatch implements [raft.BatchingFSM]. An entry's response is its encoded
// results, if they are awaited and nothing has failed.
func (f *fsm) ApplyBatch(entries []*raft.Log) []any {
	responses := make([]any, len(entries))
	err := f.write(func() (err error) {
		if err := f.noteCommitted(entries[len(entries)-1].Index); err != nil {
			return err
		}
		before := f.disk.Stats()
		for i, entry := range entries {
			// After a restart Raft gives again all that follows its snapshot.
			if !isForMachine(entry) || entry.Index <= before.Applied {
				continue
			}
			if isNotice(entry.Data) {
				err = f.applyNotice(entry)
			} else {
				responses[i], err = f.applyCommands(entry, before.Revision)
			}
			if err != nil {
				return fmt.Errorf("entry %d of the cluster's log: %w", entry.Index, err)
			}
		}
		if f.unflushed {
			return f.flush(false)
		}
		return nil
	})
	if err != nil {
		clear(responses)
	}
	return responses
}

// applyCommands flushes only at an entry's end: the index must cover all that is kept.
func (f *fsm) applyCommands(entry *raft.Log, finalRevision uint64) ([]byte, error) {
	var results xdr.Encoder
	_, awaited := f.awaited.Load(&entry.Data[0])
	err := eachCommand(entry.Data, func(c *machine.Command) error {
		err := f.disk.Apply(c, &f.result)
		if f.result.Origin == machine.REPLAYED && f.result.Number > finalRevision {
			f.result.Origin = machine.WAITED
		}
		if awaited {
			f.result.EncodeXDR(&results)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	f.disk.SetApplied(entry.Index)
	f.unflushed = true
	if f.disk.Full() {
		err = f.flush(false)
	}
	return results.Bytes(), errors.Join(err, results.Err())
}

// eachCommand decodes envelopes that lie end to end. A command borrows from them.
func eachCommand(envelopes []byte, use func(*machine.Command) error) error {
	var d xdr.Decoder
	var e machine.Envelope
	for ; len(envelopes) > 0; envelopes = d.Rest() {
		d.Reset(envelopes)
		d.Borrow()
		e.DecodeXDR(&d)
		if e.Format > machine.NewestFormat {
			return newerFormat("a command", e.Format)
		}
		if d.Err() != nil {
			return d.Err()
		}
		if err := use(&e.Command); err != nil {
			return err
		}
	}
	return nil
}
