package store

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"sync"

	"github.com/hapax-rpc/hapax/kvprog/internal/machine"
	"github.com/hapax-rpc/hapax/kvprog/internal/pebbledb"
)

// maxYields bounds how long a group that keeps growing stays open.
const maxYields = 8

// Durable is the back end in which a command is final once it is synced to this
// server's disk. The commands that come during one sync share the next.
type Durable struct {
	disk    *Disk
	wake    chan struct{} // a token for the committer: a group has begun
	stopped chan struct{}

	mu      sync.Mutex
	waiting []*request // the next group
	closed  bool
}

type request struct {
	command *machine.Command
	result  *machine.Result
	done    chan error
}

var requests = sync.Pool{New: func() any { return &request{done: make(chan error, 1)} }}

// OpenDurable opens the data directory of a server that is in no cluster.
func OpenDurable(path string, o Options) (*Durable, error) {
	o.Accept = func(labels map[string]string, _ machine.Marks) error {
		if len(labels) > 0 {
			return fmt.Errorf("the data directory %s belongs to a cluster: start it with its --node and --cluster, "+
				"or back it up and restore that to have it stand alone", path)
		}
		return nil
	}
	disk, err := OpenDisk(path, o)
	if err != nil {
		return nil, err
	}
	disk.ServeBackups(func(context.Context) error { return nil })
	d := &Durable{disk: disk, wake: make(chan struct{}, 1), stopped: make(chan struct{})}
	go d.commitGroups()
	return d, nil
}

// Commit implements [Backend]. This is where a command changes goroutine: the caller
// sleeps while commitGroups runs it. A sync cannot be called off, so it ignores ctx.
func (d *Durable) Commit(_ context.Context, c *machine.Command, r *machine.Result) error {
	final := d.disk.finalRevision.Load()
	req := requests.Get().(*request)
	defer requests.Put(req)
	req.command = c
	req.result = r
	if err := d.join(req); err != nil {
		return fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	err := <-req.done
	if err == nil && r.Origin == machine.REPLAYED && r.Number > final {
		r.Origin = machine.WAITED
	}
	return err
}

func (d *Durable) join(r *request) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := d.Failure().Err(); err != nil || d.closed {
		return cmp.Or(err, errClosed)
	}
	d.waiting = append(d.waiting, r)
	if len(d.waiting) == 1 {
		d.wake <- struct{}{} // never blocks: the last group's token went before that group did
	}
	return nil
}

// commitGroups is the committer, the one goroutine that changes the disk.
func (d *Durable) commitGroups() {
	defer close(d.stopped)
	var group []*request
	for range d.wake {
		group = d.gather(group[:0])
		for rest := group; len(rest) > 0; {
			n, err := d.commit(rest)
			for _, r := range rest[:n] {
				r.done <- err
			}
			rest = rest[n:]
			if len(rest) > 0 {
				runtime.Gosched() // so that those large results are sent before more are made
			}
		}
	}
}

// gather takes the waiting group once it has stopped growing, and leaves spare in
// its place. A sync costs as much as a dozen calls, so calls that can run now get
// the chance to join; but it never sleeps for more.
func (d *Durable) gather(spare []*request) []*request {
	for yields, size := 1, 0; ; yields++ {
		runtime.Gosched()
		d.mu.Lock()
		group := d.waiting
		if len(group) == size || yields == maxYields {
			d.waiting = spare
			d.mu.Unlock()
			return group
		}
		size = len(group)
		d.mu.Unlock()
	}
}

// commit makes the first n of a group final: all, unless their batch or their
// results grow large. Those that changed nothing wait for the sync too, since a
// replay or a verdict may rest on an earlier one's write.
func (d *Durable) commit(group []*request) (n int, err error) {
	for resultBytes := 0; n < len(group) && resultBytes < maxBatchBytes && !d.disk.Full(); n++ {
		if err := d.disk.Apply(group[n].command, group[n].result); err != nil {
			return len(group), err
		}
		resultBytes += len(group[n].result.Value)
	}
	return n, d.disk.Flush(true)
}

// Read implements [Backend].
func (d *Durable) Read(context.Context) (View, error) {
	s, err := d.disk.Snapshot()
	if err != nil {
		return nil, err
	}
	return s, nil
}

// Term implements [Backend].
func (d *Durable) Term() uint64 { return 1 }

// Format implements [Backend].
func (d *Durable) Format() uint32 { return machine.NewestFormat }

// Stats implements [Backend].
func (d *Durable) Stats() Stats { return d.disk.Stats() }

// Failure implements [Backend].
func (d *Durable) Failure() *pebbledb.Failure { return d.disk.Failure() }

// Close finishes the commands in hand and closes the directory.
func (d *Durable) Close() error {
	d.mu.Lock()
	d.closed = true
	close(d.wake)
	d.mu.Unlock()
	<-d.stopped
	return d.disk.Close()
}
