package cluster

import (
	"crypto/tls"
	"crypto/x509"
	"net"
	"sync"
	"testing"

	"github.com/hapax-rpc/hapax/internal/testenv"
	"github.com/hapax-rpc/hapax/kvprog"
)

func TestChangesOfMembers(t *testing.T) {
	r := three(t)
	a, b, c := r.hosts[0], r.hosts[1], r.hosts[2]
	a.put("k", "v")
	check(c.add()) // again
	r.fails(r.admin.Remove(r.ctx, "z"), `no node "z"`)
	r.fails(r.admin.Add(r.ctx, "z", testenv.LastingAddress(t)), "start it first")
	r.fails(r.admin.Add(r.ctx, "z", c.self.Address), "is c, not z")
	r.fails(r.admin.Add(r.ctx, "b", c.self.Address), "remove it first")
	alone := plan(t, "z").start()
	r.fails(r.admin.Add(r.ctx, "z", alone.admin.Addresses["z"]), "start it with an empty one")
	r.fails(alone.admin.Remove(r.ctx, "z"), "last voter")

	c.stop()
	r.fails(r.admin.Remove(r.ctx, "b"), "no quorum")
	if status := must(r.admin.Status(r.ctx)); len(status) != 3 || status[1].Err != nil || status[2].Err == nil {
		t.Errorf("got %+v", status)
	}
	check(r.admin.Remove(r.ctx, "c"))
	c.start()
	c.stopsWith("has been removed")

	c.wipe()
	c.start()
	check(c.add())
	a.stop()
	c.put("k", "w")
	b.has("k", "w")
}

func TestNodeGetsItsVoteOnlyOnceItHasCaughtUp(t *testing.T) {
	t.Parallel()
	r := plan(t, "a", "b")
	a, b := r.hosts[0], r.hosts[1]
	single(a.setup.Dir, write(kvprog.KV_OP_PUT, "k", "v"))
	var disk faultyDisk
	b.setup.fs = disk.under("store-new") // where a snapshot is installed
	a.setup.Addresses = r.admin.Addresses
	b.setup.Addresses = r.admin.Addresses
	a.start()
	b.start()
	a.has("k", "v")
	disk.stall.Lock()
	resume := sync.OnceFunc(disk.stall.Unlock)
	defer resume()
	s := a.raft.Load()
	for range 3 {
		newService(a.Node).add(r.ctx, s, b.self)
	}
	if len(s.members()) != 2 || len(s.voters()) != 1 {
		t.Fatalf("the members are %v", s.members())
	}
	resume()
	check(b.add())
	if len(s.voters()) != 2 {
		t.Errorf("the members are %v", s.members())
	}
}

func TestNodeMoves(t *testing.T) {
	r := three(t)
	a, b, c := r.hosts[0], r.hosts[1], r.hosts[2]
	for _, h := range []*host{a, b} { // past the relay, which would answer at the old address
		h.stop()
		h.setup.Addresses["c"] = r.admin.Addresses["c"]
		h.start()
	}
	c.stop()
	r.admin.Addresses["c"] = testenv.LastingAddress(t)
	c.setup.Addresses["c"] = r.admin.Addresses["c"]
	c.start()
	check(c.add())
	a.stop()
	c.put("k", "v")
	b.has("k", "v")
}

func TestTLS(t *testing.T) {
	authority := testenv.NewAuthority(t)
	trusting := func(id testenv.Identity) *tls.Config {
		return &tls.Config{RootCAs: authority.Pool, Certificates: []tls.Certificate{id.Certificate}}
	}
	r := three(t, steady, func(c *Config) { c.TLS = trusting(authority.IssueFor(t, x509.ExtKeyUsageServerAuth, "127.0.0.1")) })
	leader, follower, other := r.roles()
	follower.put("k", "v")
	other.has("k", "v")
	name := other.setup.Name

	r.fails(r.admin.Remove(r.ctx, name), "demands TLS")
	for what, c := range map[string]struct {
		tls  *tls.Config
		want string
	}{
		"no certificate":    {&tls.Config{RootCAs: authority.Pool}, "certificate"},
		"another authority": {trusting(testenv.NewAuthority(t).Issue(t, "a")), "certificate"},
		"a client's":        {trusting(authority.IssueFor(t, x509.ExtKeyUsageClientAuth, "127.0.0.1")), "only a node's certificate"},
		"another host's":    {trusting(authority.IssueFor(t, x509.ExtKeyUsageServerAuth, "127.0.0.9")), "only a node's certificate"},
	} {
		r.admin.TLS = c.tls
		r.fails(r.admin.Remove(r.ctx, name), c.want)
		client := r.admin.dial(leader.self.Address)
		if _, err := NewPeerV1Client(client).PeerPropose(r.ctx, Proposal{}); err == nil {
			t.Errorf("%s may propose", what)
		}
		client.Close()
		conn := must(net.Dial("tcp", leader.self.Address))
		if _, err := r.admin.greet(conn, leader.self.Address, Greeting{leader.raft.Load().cluster, leader.self.Directory}); err == nil {
			t.Errorf("%s may speak Raft", what)
		}
		conn.Close()
	}
	r.admin.TLS = leader.setup.TLS
	check(r.admin.Remove(r.ctx, name))
}

func TestReplacedCertificatesAreUsed(t *testing.T) {
	of := func(authority *testenv.Authority) *tls.Config {
		return &tls.Config{RootCAs: authority.Pool, Certificates: []tls.Certificate{authority.Issue(t, "node").Certificate}}
	}
	old, renewed := of(testenv.NewAuthority(t)), of(testenv.NewAuthority(t))
	r := three(t, func(c *Config) { c.TLS = old })
	for _, h := range r.hosts {
		check(h.SetTLS(renewed))
	}
	r.fails(r.hosts[0].SetTLS(nil), "cannot turn TLS on or off")
	c := r.hosts[2]
	c.stop()
	c.setup.TLS = renewed
	c.start()
	c.put("k", "v")
	c.has("k", "v")
	r.admin.TLS = old
	_, err := r.admin.Status(r.ctx)
	r.fails(err, "certificate")
}
