//go:build unix

package chaos

import (
	"bytes"
	"context"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hapax-rpc/hapax/cmd/internal/process"
	"github.com/hapax-rpc/hapax/internal/testenv"
	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/kvprog/kvserver"
)

// patience is how long anything that should happen may take on a loaded machine.
const patience = time.Minute

// A rig is three processes.
type rig struct {
	testing.TB
	nodes []*node
	admin kvserver.Cluster
	flags []string
}

type node struct {
	name, dir, address string
	program            string
	links              map[*node]*testenv.Relay // its ways to the others, if they can fail
	server             *process.Server
}

func newRig(tb testing.TB, relayed bool, flags ...string) *rig {
	return newRigOf(tb, testenv.Hapax(tb), relayed, flags...)
}

func newRigOf(tb testing.TB, program string, relayed bool, flags ...string) *rig {
	r := &rig{TB: tb, flags: flags, admin: kvserver.Cluster{Addresses: map[string]string{}}}
	for _, name := range []string{"a", "b", "c"} {
		r.nodes = append(r.nodes, &node{name: name, program: program, dir: filepath.Join(tb.TempDir(), name), address: testenv.LastingAddress(tb), links: map[*node]*testenv.Relay{}})
		r.admin.Addresses[name] = testenv.LastingAddress(tb)
	}
	for _, n := range r.nodes {
		for _, other := range r.others(n) {
			if relayed {
				n.links[other] = testenv.NewRelay(tb, r.admin.Addresses[other.name])
			}
		}
		r.start(n)
		tb.Cleanup(func() {
			n.server.Kill()
			if tb.Failed() {
				tb.Logf("node %s said:\n%s", n.name, n.server.Output())
			}
		})
	}
	r.awaitService(r.nodes...)
	return r
}

func (r *rig) check(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) others(n *node) []*node {
	return slices.DeleteFunc(slices.Clone(r.nodes), func(other *node) bool { return other == n })
}

func (r *rig) start(n *node) {
	r.Helper()
	server, err := r.serve(n)
	r.check(err)
	n.server = server
}

func (r *rig) serve(n *node) (*process.Server, error) {
	return process.Serve(r.soon(), n.program, r.flagsOf(n)...)
}

func (r *rig) flagsOf(n *node) []string {
	var list []string
	for _, other := range r.nodes {
		address := r.admin.Addresses[other.name]
		if link := n.links[other]; link != nil {
			address = link.Address
		}
		list = append(list, other.name+"="+address)
	}
	return append([]string{"--listen", n.address, "--data", n.dir, "--node", n.name, "--cluster", strings.Join(list, ",")}, r.flags...)
}

func (r *rig) soon() context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	r.Cleanup(cancel)
	return ctx
}

func (r *rig) await(what string, done func() bool) {
	r.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.Fatal("gave up waiting for", what)
		}
	}
}

func addresses(nodes []*node) (all []string) {
	for _, n := range nodes {
		all = append(all, n.address)
	}
	return all
}

func (r *rig) client(nodes ...*node) *kvprog.Client {
	client, err := new(kvprog.Dialer).NewClient("tcp", addresses(nodes)...)
	r.check(err)
	return client
}

// awaitService waits until each of the nodes has answered a read.
func (r *rig) awaitService(nodes ...*node) {
	r.Helper()
	for _, n := range nodes {
		client := r.client(n)
		if _, err := client.Get(r.soon(), "absent"); err != kvprog.KV_NOENT {
			r.Fatalf("node %s does not serve: %v", n.name, err)
		}
		client.Close()
	}
}

func (r *rig) leader() (leader *node) {
	r.Helper()
	r.await("a leader", func() bool {
		members, _ := r.admin.Members(r.soon())
		for _, m := range members {
			if m.Leader {
				leader = r.nodes[m.Name[0]-'a']
			}
		}
		return leader != nil
	})
	return leader
}

// awaitAgreement waits until the nodes have the same data, clients and marks, byte for byte.
func (r *rig) awaitAgreement() {
	r.Helper()
	r.await("the nodes to agree", func() bool {
		var copies [3]bytes.Buffer
		for i, n := range r.nodes {
			if _, err := kvserver.Backup(r.soon(), n.dir, &copies[i]); err != nil {
				return false
			}
		}
		return bytes.Equal(copies[0].Bytes(), copies[1].Bytes()) && bytes.Equal(copies[0].Bytes(), copies[2].Bytes())
	})
}
