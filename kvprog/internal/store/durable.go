package store

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"sync"

	"github.com/hapax-rpc/hapax/kvprog/internal/machine"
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
	waiting *group
	closed  bool
}

// A group is commands that become final together.
type group struct {
	members []member
	done    chan struct{}
	err     error
}

type member struct {
	command *machine.Command
	result  *machine.Result
}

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

// Commit implements [Backend]. A sync cannot be called off, so it ignores ctx.
func (d *Durable) Commit(_ context.Context, c *machine.Command, r *machine.Result) error {
	final := d.disk.finalRevision.Load()
	g, err := d.join(member{c, r})
	if err != nil {
		return fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	<-g.done
	if g.err == nil && r.Origin == machine.REPLAYED && r.Number > final {
		r.Origin = machine.WAITED
	}
	return g.err
}

func (d *Durable) join(m member) (*group, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := d.Failure().Err(); err != nil || d.closed {
		return nil, cmp.Or(err, errClosed)
	}
	if d.waiting == nil {
		d.waiting = &group{members: make([]member, 0, 64), done: make(chan struct{})}
		d.wake <- struct{}{} // never blocks: the last group's token went before that group did
	}
	d.waiting.members = append(d.waiting.members, m)
	return d.waiting, nil
}

func (d *Durable) commitGroups() {
	defer close(d.stopped)
	for range d.wake {
		g := d.gather()
		g.err = d.commit(g.members)
		close(g.done)
	}
}

// gather closes the waiting group once it has stopped growing. A sync costs as
// much as a dozen calls, so calls that can run now get the chance to join; but
// it never sleeps for more.
func (d *Durable) gather() *group {
	for yields, size := 1, 0; ; yields++ {
		runtime.Gosched()
		d.mu.Lock()
		g := d.waiting
		if len(g.members) == size || yields == maxYields {
			d.waiting = nil
			d.mu.Unlock()
			return g
		}
		size = len(g.members)
		d.mu.Unlock()
	}
}

// commit holds back every result until the sync, those of commands that changed
// nothing too: a replay or a verdict may rest on an earlier member's write.
func (d *Durable) commit(members []member) error {
	for _, m := range members {
		err := d.disk.Apply(m.command, m.result)
		if err == nil && d.disk.Full() {
			err = d.disk.Flush(true)
		}
		if err != nil {
			return err
		}
	}
	return d.disk.Flush(true)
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

// Stats implements [Backend].
func (d *Durable) Stats() Stats { return d.disk.Stats() }

// Failure implements [Backend].
func (d *Durable) Failure() *Failure { return d.disk.Failure() }

// Close finishes the commands in hand and closes the directory.
func (d *Durable) Close() error {
	d.mu.Lock()
	d.closed = true
	close(d.wake)
	d.mu.Unlock()
	<-d.stopped
	return d.disk.Close()
}
