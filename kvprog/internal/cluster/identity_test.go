package cluster

import (
	"bytes"
	"errors"
	"maps"
	"testing"

	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/kvprog/internal/machine"
	"github.com/hapax-rpc/hapax/kvprog/internal/store"
)

func TestRefusals(t *testing.T) {
	r, foreign := three(t), plan(t, "a", "b", "c").start()
	a, b := r.hosts[0], r.hosts[1]
	a.put("k", "v")
	foreign.hosts[0].stop()
	a.stop()
	with := func(change func(*Config)) Config {
		c := a.setup
		c.Addresses = maps.Clone(c.Addresses)
		change(&c)
		return c
	}
	r.refuses(with(func(c *Config) { c.Name = "z" }), `node "z" is not in the cluster's list`)
	r.refuses(with(func(c *Config) { c.Addresses["c"] = c.Addresses["b"] }), "both have the address")
	r.refuses(with(func(c *Config) { c.Dir = foreign.hosts[0].setup.Dir }), "belongs to another cluster")
	r.refuses(with(func(c *Config) {
		c.Addresses["b"], c.Addresses["c"] = foreign.admin.Addresses["b"], foreign.admin.Addresses["c"]
	}), "belongs to another cluster than node")
	r.refuses(with(func(c *Config) {
		c.Addresses = map[string]string{"a": c.Addresses["a"], "x": plan(t, "x").admin.Addresses["x"]}
	}), "belongs to another cluster, of a=")
	r.refuses(with(func(c *Config) { c.Dir += "-missing" }), "hapax cluster remove a")
	r.refuses(with(func(c *Config) { c.Dir = t.TempDir() }), "hapax cluster remove a")
	r.refuses(with(func(c *Config) {
		c.Dir = t.TempDir()
		single(c.Dir, write(kvprog.KV_OP_PUT, "k", "other"))
	}), "a single server's data")
	b.stop()
	r.refuses(with(func(c *Config) { c.Dir = b.setup.Dir }), "belongs to node b, not a")
	_, err := store.OpenDurable(a.setup.Dir, store.Options{})
	r.fails(err, "belongs to a cluster")

	a.start()
	a.has("k", "v")
}

// Only a and b have the write. If b were to vote with an empty directory, c would
// be elected without it.
func TestWipedMemberNeverVotes(t *testing.T) {
	r := three(t)
	a, b, c := r.hosts[0], r.hosts[1], r.hosts[2]
	c.stop()
	a.put("k", "acknowledged")
	a.stop()
	b.wipe()
	b.start() // nobody is there to tell it
	b.links[c].Hold(true, true)
	c.start()
	for range 2 {
		if value, err := c.tryGet("k"); !errors.Is(err, store.ErrUnavailable) {
			t.Fatalf("got %q, %v", value, err)
		}
		sleep(r.ctx, c.config.leaderPatience())
	}
	b.links[c].Hold(false, false)
	b.stopsWith("hapax cluster remove b")
	a.start()
	c.has("k", "acknowledged")
}

func TestTwoEmptyNodesWaitForTheThird(t *testing.T) {
	t.Parallel()
	r := plan(t, "a", "b", "c")
	r.hosts[0].start()
	r.hosts[1].start()
	if _, err := r.hosts[0].tryGet("k"); !errors.Is(err, store.ErrUnavailable) || r.hosts[0].raft.Load() != nil {
		t.Fatalf("got %v", err)
	}
	r.hosts[0].stop()
	r.hosts[0].start()
	r.hosts[2].start()
	r.hosts[0].put("k", "v")
}

func TestSingleServerBecomesTheFirstNode(t *testing.T) {
	session := machine.SessionID([16]byte{1})
	open := &machine.Command{Kind: machine.OPEN, Client: session, Count: 1, Limits: machine.Limits{Sessions: 1}}
	numbered := write(kvprog.KV_OP_APPEND, "k", "x")
	numbered.Kind = machine.NUMBERED_WRITE
	numbered.Client = session
	numbered.Seq = 1
	reserve := &machine.Command{Kind: machine.RESERVE_IDS, Count: 10}
	for name, restored := range map[string]bool{"converted": false, "restored": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := plan(t, "a", "b")
			a, b := r.hosts[0], r.hosts[1]
			single(a.setup.Dir, open, numbered, reserve)
			retryGets := kvprog.KV_OK
			if restored {
				var backup bytes.Buffer
				a.start()
				a.has("k", "x")
				must(store.Backup(r.ctx, a.setup.Dir, store.Options{}, &backup))
				a.wipe()
				must(store.Restore(r.ctx, a.setup.Dir, store.Options{}, &backup))
				retryGets = kvprog.KV_BADSESSION
			}
			a.start()
			b.start()
			check(b.add())
			check(r.admin.Remove(r.ctx, "a"))
			a.stopsWith("has been removed")
			if retry, ids := b.commit(numbered), b.commit(reserve); kvprog.KVStatus(retry.Status) != retryGets || ids.Number < 20 {
				t.Errorf("the retry got %+v, and the ids end at %d", retry, ids.Number)
			}
			b.has("k", "x")
		})
	}
}
