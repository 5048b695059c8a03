package kvprog

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/hapax-rpc/hapax/oncrpc"
)

// A route is the way to a server, or to the nodes of a cluster.
type route struct {
	nodes    []node
	failover time.Duration
	life     context.Context
	end      context.CancelFunc

	current   atomic.Int32 // the node that gave the last reply
	reached   atomic.Bool  // whether any node has ever answered
	slowest   atomic.Pointer[slowCall]
	retries   atomic.Uint64
	failovers atomic.Uint64
}

type node struct {
	address string
	usual   *oncrpc.Client
	stream  *oncrpc.Client // nil unless usual is on UDP
}

func (n node) client(large bool) *oncrpc.Client {
	if large && n.stream != nil {
		return n.stream
	}
	return n.usual
}

// A slowCall is one that a node served, but took over a third of the failover time for.
type slowCall struct {
	took  time.Duration
	ended time.Time
}

// latency is what the call took, halved for every five seconds since. It is 0 for nil.
func (c *slowCall) latency() time.Duration {
	if c == nil {
		return 0
	}
	return c.took >> (time.Since(c.ended) / (5 * time.Second))
}

func (r *route) noteLatency(took time.Duration) {
	if took > r.failover/3 && took > r.slowest.Load().latency() {
		r.slowest.Store(&slowCall{took, time.Now()})
	}
}

// patience is how long a node may be silent before the next is tried as well. It
// grows while the cluster is slow, when copies would only make it slower.
func (r *route) patience() time.Duration {
	return min(max(r.failover, 3*r.slowest.Load().latency()), 8*r.failover)
}

func (r *route) prefer(node int) {
	if int(r.current.Load()) != node && int(r.current.Swap(int32(node))) != node {
		r.failovers.Add(1)
	}
}

func (r *route) clients(yield func(*oncrpc.Client) bool) {
	for _, n := range r.nodes {
		if !yield(n.usual) || n.stream != nil && !yield(n.stream) {
			return
		}
	}
}

func (r *route) stats() ClientStats {
	total := ClientStats{Retries: r.retries.Load(), Failovers: r.failovers.Load()}
	for client := range r.clients {
		stats := client.Stats()
		total.Calls += stats.Calls
		total.Retransmissions += stats.Retransmissions
		total.Redials += stats.Redials
	}
	return total
}

func (r *route) close() {
	r.end()
	for client := range r.clients {
		client.Close()
	}
}
