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

	link      uint64 // see flush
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
	f.link, _ = lastLink(labels)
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

// flush writes the store's batch as one more link of a chain: it sets a label of its
// own, and deletes that of the batch before. If Pebble's manifest is cut or one of
// its logs is lost, it drops batches from the middle and keeps the later ones, and
// with them the applied index. The link before that hole then stays.
func (f *fsm) flush(sync bool) error {
	if f.link == 0 {
		f.disk.SetLabel(chainLabel, "begun")
	}
	f.disk.DeleteLabel(linkPrefix + strconv.FormatUint(f.link, 10))
	f.link++
	f.disk.SetLabel(linkPrefix+strconv.FormatUint(f.link, 10), "")
	f.unflushed = false
	return f.disk.Flush(sync)
}

// lastLink returns the number of the store's last batch, and an error if it has a hole.
func lastLink(labels map[string]string) (last uint64, err error) {
	links := 0
	for name := range labels {
		if number, isLink := strings.CutPrefix(name, linkPrefix); isLink {
			links++
			last, _ = strconv.ParseUint(number, 10, 64)
		}
	}
	if links > 1 || links == 1 && labels[chainLabel] == "" {
		return 0, errors.New("writes are missing from the middle of its store")
	}
	return last, nil
}
