package cluster

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/raft"

	"github.com/hapax-rpc/hapax/kvprog/internal/machine"
	"github.com/hapax-rpc/hapax/kvprog/internal/store"
)

// An fsm applies the log to the machine on disk: see write.go. It syncs only for a
// snapshot. What a crash takes, the log gives back.
type fsm struct {
	life context.Context
	disk *store.Disk

	noteCommitted func(index uint64) error
	takeDigest    func(*store.Snapshot) // and releases it

	format   atomic.Uint32 // that the cluster has agreed
	advanced atomic.Pointer[chan struct{}]
	awaited  sync.Map // the entries whose results are wanted, by the address of their data

	stamp     uint64 // see flush
	unflushed bool
	result    machine.Result
}

func newFSM(life context.Context, disk *store.Disk) *fsm {
	f := &fsm{life: life, disk: disk}
	f.noteCommitted = func(uint64) error { return nil }
	f.takeDigest = (*store.Snapshot).Release
	f.advanced.Store(new(make(chan struct{})))
	labels := disk.Labels()
	format, _ := strconv.ParseUint(labels[formatLabel], 10, 32)
	f.format.Store(max(uint32(format), 1))
	f.stamp, _ = lastStamp(labels)
	return f
}

// isForMachine reports whether an entry moves the applied index.
func isForMachine(entry *raft.Log) bool { return entry.Type == raft.LogCommand && len(entry.Data) > 0 }

// applied is the index of the last entry whose commands readers can see. Raft's
// own AppliedIndex runs ahead of it.
func (f *fsm) applied() uint64 { return f.disk.Stats().Applied }

// await waits until enough has been applied for done to be true.
func (f *fsm) await(ctx context.Context, done func() bool) error {
	for {
		advanced := *f.advanced.Load()
		if done() {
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
	close(*f.advanced.Swap(new(make(chan struct{}))))
	return nil
}

// flush writes the store's batch with a stamp, which is a label with the batch's
// number, and deletes the stamp of the batch before. If one of Pebble's logs is lost,
// it drops batches from the middle and keeps the later ones, and with them the applied
// index. The stamp before that hole then stays.
func (f *fsm) flush(sync bool) error {
	if f.stamp == 0 {
		f.disk.SetLabel(stampedLabel, "begun")
	}
	f.disk.DeleteLabel(stampPrefix + strconv.FormatUint(f.stamp, 10))
	f.stamp++
	f.disk.SetLabel(stampPrefix+strconv.FormatUint(f.stamp, 10), "")
	f.unflushed = false
	return f.disk.Flush(sync)
}

// lastStamp returns the number of the store's last batch, and an error if it has a hole.
func lastStamp(labels map[string]string) (last uint64, err error) {
	stamps := 0
	for name := range labels {
		if number, isStamp := strings.CutPrefix(name, stampPrefix); isStamp {
			stamps++
			last, _ = strconv.ParseUint(number, 10, 64)
		}
	}
	if stamps > 1 || stamps == 1 && labels[stampedLabel] == "" {
		return 0, errors.New("writes are missing from the middle of its store")
	}
	return last, nil
}
