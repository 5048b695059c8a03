package cluster

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/raft"

	"github.com/hapax-rpc/hapax/kvprog/internal/machine"
	"github.com/hapax-rpc/hapax/kvprog/internal/store"
	"github.com/hapax-rpc/hapax/xdr"
)

// An fsm applies the log to the machine on disk. It never syncs: what a power
// cut takes, the log or the snapshot gives back.
type fsm struct {
	life     context.Context
	disk     *store.Disk
	logBytes atomic.Int64 // of the entries that it has been given
	advanced atomic.Pointer[chan struct{}]
	awaited  sync.Map // the entries whose results are wanted, by the address of their data
	result   machine.Result
}

func newFSM(life context.Context, disk *store.Disk) *fsm {
	f := &fsm{life: life, disk: disk}
	f.advanced.Store(new(make(chan struct{})))
	return f
}

// applied is the index of the last entry whose commands readers can see. Raft's
// own AppliedIndex runs ahead of it.
func (f *fsm) applied() uint64 { return f.disk.Stats().Applied }

func (f *fsm) announce() { close(*f.advanced.Swap(new(make(chan struct{})))) }

// reach waits until an index has been applied.
func (f *fsm) reach(ctx context.Context, index uint64) error {
	for {
		advanced := *f.advanced.Load()
		if f.applied() >= index {
			return nil
		}
		select {
		case <-advanced:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// expect has the results of commands kept, until forget. Those of other entries are
// not: a node that catches up would hold a megabyte for each small APPEND.
func (f *fsm) expect(commands []byte) (forget func()) {
	f.awaited.Store(&commands[0], nil)
	return func() { f.awaited.Delete(&commands[0]) }
}

// write changes the disk, and stops the node if that fails.
func (f *fsm) write(change func() error) error {
	if err := f.disk.Failure().Err(); err != nil {
		return err
	}
	if err := change(); err != nil {
		return f.disk.Failure().Set(err)
	}
	f.announce()
	return nil
}

// Apply implements [raft.FSM].
func (f *fsm) Apply(entry *raft.Log) any { return f.ApplyBatch([]*raft.Log{entry})[0] }

// ApplyBatch implements [raft.BatchingFSM]. An entry's response is its encoded
// results, if they are awaited and nothing has failed.
func (f *fsm) ApplyBatch(entries []*raft.Log) []any {
	responses := make([]any, len(entries))
	err := f.write(func() (err error) {
		before := f.disk.Stats()
		for i, entry := range entries {
			f.logBytes.Add(int64(len(entry.Data)))
			// After a restart Raft gives again all that follows its snapshot.
			if entry.Type != raft.LogCommand || len(entry.Data) == 0 || entry.Index <= before.Applied {
				continue
			}
			if responses[i], err = f.applyEntry(entry, before.Revision); err != nil {
				return err
			}
		}
		return f.disk.Flush(false)
	})
	if err != nil {
		clear(responses)
	}
	return responses
}

// applyEntry flushes only at an entry's end: the index must cover all that is kept.
func (f *fsm) applyEntry(entry *raft.Log, finalRevision uint64) ([]byte, error) {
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
		return nil, fmt.Errorf("entry %d of the cluster's log: %w", entry.Index, err)
	}
	if f.disk.SetApplied(entry.Index); f.disk.Full() {
		err = f.disk.Flush(false)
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
		if e.DecodeXDR(&d); e.Format > machine.FORMAT {
			return newerFormat("a command", e.Format)
		} else if d.Err() != nil {
			return d.Err()
		}
		if err := use(&e.Command); err != nil {
			return err
		}
	}
	return nil
}

func newerFormat(what string, format uint32) error {
	return fmt.Errorf("%s has format %d, and this hapax reads up to format %d: use a newer hapax", what, format, machine.FORMAT)
}
