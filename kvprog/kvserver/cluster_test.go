package kvserver

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/hapax-rpc/hapax/internal/testenv"
	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/kvprog/internal/store"
)

func init() {
	backends["leader"] = func(t *testing.T, c Config) *rig { return startCluster(t, c)[0] }
	backends["follower"] = func(t *testing.T, c Config) *rig { return startCluster(t, c)[1] }
}

// startCluster returns three nodes, the leader first. The timeout is long, so that
// a loaded machine causes no election; the first does not wait for it.
func startCluster(t *testing.T, c Config) (nodes []*rig) {
	c.ElectionTimeout, c.Logger, c.Cluster.Addresses = 5*time.Second, slog.New(slog.DiscardHandler), map[string]string{}
	names := []string{"a", "b", "c"}
	for _, name := range names {
		c.Cluster.Addresses[name] = testenv.LastingAddress(t)
	}
	for _, c.Node = range names {
		c.Dir = t.TempDir()
		check(c.resolve())
		nodes = append(nodes, expose(t, newServer(c, upToDate{must(c.openBackend()), t.Context()})))
	}
	for _, n := range nodes {
		n.is(kvprog.KV_NOENT, "")(n.KVGet(n.ctx, "absent"))
	}
	for i, n := range nodes {
		if n.counter("raft_leader") == 1 {
			nodes[0], nodes[i] = n, nodes[0]
		}
	}
	// Followers go first, or the leader would spend time handing over.
	t.Cleanup(func() { nodes[2].stop(); nodes[1].stop() })
	return nodes
}

// upToDate hides that a follower's counters lag behind the writes that it has forwarded.
type upToDate struct {
	store.Backend
	ctx context.Context
}

func (u upToDate) Stats() store.Stats {
	if view, err := u.Read(u.ctx); err == nil {
		view.Release()
	}
	return u.Backend.Stats()
}

func TestAnyNodeSettlesARetry(t *testing.T) {
	nodes := startCluster(t, Config{})
	session := nodes[1].open(1)
	var lastID uint64
	for i := range 6 {
		n := nodes[i%3]
		n.equal("the clerk's revision", n.is(ok, "")(n.clerk(7, 1, 0, appending("k", "x"))), uint64(1))
		n.equal("the session's revision", n.is(ok, "x")(n.udp.slot(session, 0, 1, appending("k", "y"))), uint64(2))
		n.is(ok, "xy")(n.KVGet(n.ctx, "k"))
		id := must(n.KVNextID(n.ctx)).ID
		if id <= lastID {
			t.Fatalf("id %d came after %d", id, lastID)
		}
		lastID = id
	}
}

func TestEveryNodeForgetsASession(t *testing.T) {
	nodes := startCluster(t, Config{Lease: 80 * time.Millisecond})
	session := nodes[1].open(1)
	for deadline := time.Now().Add(time.Minute); nodes[2].counter("sessions") > 0 && time.Now().Before(deadline); {
		time.Sleep(10 * time.Millisecond)
	}
	for _, n := range nodes {
		n.is(kvprog.KV_BADSESSION, "")(n.slot(session, 0, 1, putting("k", "v")))
		n.equal("expiries", n.counter("expiries"), 1)
	}
}
