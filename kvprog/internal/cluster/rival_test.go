package cluster

import (
	"net"
	"testing"

	"github.com/hapax-rpc/hapax/kvprog"
)

// twins are two nodes that hold the same data, and cannot reach each other. Only b runs.
func twins(t *testing.T) (a, b *host) {
	t.Parallel()
	r := plan(t, "a", "b")
	for _, h := range r.hosts {
		single(h.setup.Dir, write(kvprog.KV_OP_PUT, "k", "v"))
	}
	a, b = r.hosts[0], r.hosts[1]
	a.isolate(true)
	b.start()
	return a, b
}

func TestRivalThatWasMissedAtFirstIsRefused(t *testing.T) {
	a, b := twins(t)
	go func() { // a listens only after its first survey
		for sleep(a.rig.ctx, firstPause) {
			if conn, err := net.Dial("tcp", a.setup.Addresses["a"]); err == nil {
				conn.Close()
				a.links[b].Hold(false, false)
				return
			}
		}
	}()
	var err error
	a.Node, err = Open(a.setup)
	a.rig.fails(err, "has begun a cluster of one")
	b.has("k", "v")
}

func TestRivalStopsAfterAPartition(t *testing.T) {
	a, b := twins(t)
	a.start()
	a.has("k", "v")
	a.links[b].Hold(false, false)
	a.stopsWith("has begun a cluster of one")
	b.has("k", "v")
}
