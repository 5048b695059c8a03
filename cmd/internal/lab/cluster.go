package lab

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/hapax-rpc/hapax/kvprog"
)

var failover = experiment{name: "failover", title: "the leader is killed between its commit and its reply", inTable: true, onlyByName: true, trials: perScheme(
	retryAfterFailover,
	forgetful,
	twice("The write was in the log, but its reply was only in the dead leader's cache."),
	once("The clerk's number and reply are part of the replicated state, so the new leader has them."),
	once("The slot's number and reply are part of the replicated state, so the new leader has them."),
	once("The write and its reply were one entry of the log. The service's address moves, so the survivor sees the same client and XID."),
)}

var clusterChaos = experiment{name: "cluster-chaos", title: "many clients meet random faults while nodes are killed", onlyByName: true, trials: chaosTrials(killUnderLoad)}

// A node is a member of a cluster.
type node struct {
	*mortal
	name   string
	proxy  string
	direct *kvprog.Client // past the network
}

// cluster starts three nodes, each behind a proxy.
func (r *run) cluster(rules ...string) []*node {
	names := []string{"a", "b", "c"}
	var members []string
	for _, name := range names {
		members = append(members, name+"="+r.lastingAddress())
	}
	r.net.locked(func() { r.net.replicated = true })
	var nodes []*node
	for _, name := range names {
		n := &node{mortal: r.mortal("--node", name, "--cluster", strings.Join(members, ",")), name: "node " + name}
		n.proxy = r.proxy(n.name, n.address, rules...)
		n.direct = r.client("lab", n.address).kv
		nodes = append(nodes, n)
	}
	return nodes
}

// leader waits until a node leads, and every node that is up serves reads.
func (r *run) leader(nodes []*node) (leader *node) {
	r.await("a leader", func() bool {
		leader = nil
		for _, n := range nodes {
			if n.server == nil {
				continue
			}
			if _, err := n.direct.Get(r.ctx, "absent"); err != kvprog.KV_NOENT {
				return false
			}
			if stats, _ := n.direct.ServerStats(r.ctx); slices.Contains(stats.Counters, kvprog.KVCounter{Name: "raft_leader", Value: 1}) {
				leader = n
			}
		}
		return leader != nil
	})
	return leader
}

func retryAfterFailover(r *run) {
	nodes := r.cluster()
	leader := r.leader(nodes)
	if r.scheme == Stored {
		retryAtMovedAddress(r, nodes, leader)
		return
	}
	survivor := nodes[(slices.Index(nodes, leader)+1)%len(nodes)]
	c := r.client(clientLane, leader.proxy, survivor.proxy)
	held, release := r.net.hold(survivor.name)
	r.net.study(appendX.Value, turn{reply: drop, server: leader.name}, turn{call: held, afterReply: true, server: survivor.name})
	finish := c.begin(r.ctx, appendX)
	r.await("the retry", r.net.hasCopies(2))
	leader.kill()
	r.net.banner("kill -9 of the leader, %s; %s is elected", leader.name, r.leader(nodes).name)
	release()
	write := finish()
	r.readBack(r.client(clientLane, survivor.proxy), write)
}

func killUnderLoad(r *run) {
	const kills, callsBetween = 4, 100
	nodes := r.cluster(chaosRules...)
	r.leader(nodes)
	var addresses, killed []string
	for _, n := range nodes {
		addresses = append(addresses, n.proxy)
	}
	dice := rand.New(rand.NewPCG(r.config.Seed, 0))
	r.crowd(addresses, 0, func(done *atomic.Int64) {
		progress := func() {
			goal := done.Load() + callsBetween
			r.await("the clients to get on", func() bool { return done.Load() >= goal })
		}
		for round := range kills {
			progress()
			leader := r.leader(nodes)
			victim, role := leader, " (the leader)"
			if round%2 == 1 {
				victim = nodes[dice.IntN(len(nodes))]
				if victim != leader {
					role = ""
				}
			}
			victim.kill()
			killed = append(killed, fmt.Sprint(victim.name, role))
			progress()
			victim.start()
		}
	})
	r.observe("Killed and restarted: %s.", strings.Join(killed, ", "))
}
