package cluster

import (
	"slices"
	"testing"
	"time"

	"github.com/hapax-rpc/hapax/internal/testenv"
	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/kvprog/internal/machine"
	"github.com/hapax-rpc/hapax/kvprog/internal/store"
)

func (h *host) snapshotFormat() uint32 {
	s := h.raft.Load()
	check(s.Snapshot().Error())
	state := must(s.log.OpenSnapshot())
	defer state.Close()
	var header SnapshotHeader
	check(receive(state, &header))
	return header.Format
}

func TestFormatIsUsedOnceEveryMemberReadsIt(t *testing.T) {
	r := three(t, steady, func(c *Config) {
		c.digestInterval = 10 * time.Millisecond
		if c.Name == "c" {
			c.reportedFormat = 1
		}
	})
	a, c := r.hosts[0], r.hosts[2]
	unchanged := func(when string) {
		a.put("k", "v")
		sleep(r.ctx, 3*upgradingInterval/2)
		if a.Format() != 1 || a.snapshotFormat() != 1 || a.digests.asked.Load() != 0 {
			t.Fatalf("%s, the cluster uses format %d", when, a.Format())
		}
	}
	unchanged("with an old member")
	leader, _, _ := r.roles()
	s := leader.raft.Load()
	before := slices.DeleteFunc(s.members(), c.self.is) // as if c had been added during the survey
	leader.raiseFormat(r.ctx, s, before, surveyOf(r.ctx, before, leader.peers().locate))
	if leader.Format() != 1 {
		t.Fatal("the format was raised without the word of a new member")
	}
	c.stop()
	unchanged("with a silent member")
	c.setup.reportedFormat = 0
	c.start()
	r.await("the new format", func() bool { return a.Format() == machine.NewestFormat && c.Format() == machine.NewestFormat })
	if format := c.snapshotFormat(); format != machine.NewestFormat {
		t.Errorf("the snapshot has format %d", format)
	}
	c.stop()
	c.start()
	if c.Format() != machine.NewestFormat {
		t.Errorf("after a restart the format is %d", c.Format())
	}

	r.admin.Addresses["d"] = testenv.LastingAddress(t)
	d := &host{rig: r, setup: a.setup}
	d.setup.Name = "d"
	d.setup.Dir = t.TempDir()
	d.setup.Addresses = r.admin.Addresses
	d.setup.reportedFormat = 1
	d.start()
	defer d.stop()
	r.fails(d.add(), "start it with a newer hapax")
}

// diverge changes a node's state behind the log's back.
func (h *host) diverge() {
	h.stop()
	disk := must(store.OpenDisk(h.setup.Dir, store.Options{}))
	check(disk.Apply(write(kvprog.KV_OP_PUT, "k", "wrong"), new(machine.Result)))
	check(disk.Flush(true))
	check(disk.Close())
	h.start()
}

func oftenDigested(c *Config) { c.digestInterval = 200 * time.Millisecond }

func TestNodeThatAMajorityContradictsStops(t *testing.T) {
	r := three(t, oftenDigested)
	a, b, c := r.hosts[0], r.hosts[1], r.hosts[2]
	a.put("k", "right")
	c.has("k", "right")
	r.await("the nodes to agree", func() bool { return c.digests.confirmed.Load() > 0 })
	c.diverge()
	a.put("later", "")
	c.stopsWith("differs from that of a majority")
	r.refuses(c.setup, "hapax cluster remove c")
	a.has("k", "right")
	b.has("k", "right")
}

func TestTwoNodesThatDifferBothGoOn(t *testing.T) {
	t.Parallel()
	r := plan(t, "a", "b").start(oftenDigested)
	a, b := r.hosts[0], r.hosts[1]
	b.diverge()
	a.put("later", "")
	r.await("both to notice", func() bool { return a.digests.mismatches.Load() > 0 && b.digests.mismatches.Load() > 0 })
	a.has("k", "")
	b.has("k", "wrong")
}

func TestStatusShowsAFollowerThatIsBehind(t *testing.T) {
	leader, follower, _ := settled(t)
	r := leader.rig
	progressOf := func(h *host) (f Follower) {
		r.await("the leader's report", func() bool {
			all, _ := r.admin.Status(r.ctx)
			for _, s := range all {
				if s.Name == h.self.Name {
					f = s.Progress
				}
			}
			return f.Name != ""
		})
		return f
	}
	leader.links[follower].Hold(true, true)
	leader.put("k", "new")
	if f := progressOf(follower); f.Behind != 1 {
		t.Errorf("got %+v", f)
	}
	leader.followers.update(leader.Term(), follower.self.id(), func(p *progress) { p.took = p.took.Add(-stuckAfter) })
	if f := progressOf(follower); !f.Stuck {
		t.Errorf("got %+v", f)
	}
	leader.links[follower].Hold(false, false)
	r.await("the follower to be current", func() bool { return progressOf(follower) == Follower{Name: follower.self.Name} })
}
