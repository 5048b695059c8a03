package kvserver

import (
	"context"
	"crypto/tls"
	"maps"

	"github.com/hapax-rpc/hapax/kvprog/internal/cluster"
	"github.com/hapax-rpc/hapax/kvprog/internal/store"
)

// A Cluster says where the nodes of a cluster are. In a [Config] it makes the
// server one of them. Its methods need only some of the nodes, and no server in
// this process.
type Cluster struct {
	// Addresses has, by name, the HOST:PORT at which each node listens for the
	// others. It is not the address for clients.
	Addresses map[string]string

	// TLS has the certificate to present in Certificates, and the cluster's
	// authority in RootCAs. A certificate counts as a node's if it is valid for a
	// server on some node's host; no other may replicate or change the members.
	// Without TLS, anyone who can reach the addresses may.
	TLS *tls.Config
}

// A Member is a node of a cluster, and what it says of itself.
type Member struct {
	Name, Address string
	Voter         bool // false while it is being added

	Err          error // why it did not answer; the fields below are then zero
	Leader       bool
	Term         uint64
	LastIndex    uint64 // of its log
	AppliedIndex uint64 // of the last entry with commands that it has run
}

// Members lists the cluster's nodes by name. It needs no quorum.
func (c Cluster) Members(ctx context.Context) ([]Member, error) {
	all, err := cluster.Peers(c).Status(ctx)
	var members []Member
	for _, s := range all {
		members = append(members, Member{
			Name: string(s.Name), Address: s.Address, Voter: s.Voter, Err: s.Err,
			Leader: s.Report.Leads, Term: s.Report.Term, LastIndex: s.Report.LastIndex, AppliedIndex: s.Report.AppliedIndex,
		})
	}
	return members, err
}

// Add makes a member of a node that has been started with an empty directory, and
// returns once it has caught up and has a vote. If ctx ends while the change is
// under way, the error wraps [kvprog.ErrUnknownOutcome]: call Add again.
func (c Cluster) Add(ctx context.Context, name, address string) error {
	return cluster.Peers(c).Add(ctx, name, address)
}

// Remove takes a member out for good, whether it is up or not. It refuses if the
// rest would have no quorum. Its errors are as for [Cluster.Add].
func (c Cluster) Remove(ctx context.Context, name string) error {
	return cluster.Peers(c).Remove(ctx, name)
}

// openNode starts the back end of a server that is in a cluster.
func (c *Config) openNode() (store.Backend, error) {
	return cluster.Open(cluster.Config{
		Peers: cluster.Peers{Addresses: maps.Clone(c.Cluster.Addresses), TLS: c.Cluster.TLS},
		Name:  c.Node, Dir: c.Dir, ElectionTimeout: c.ElectionTimeout, SnapshotAfter: c.SnapshotAfter, Logger: c.Logger,
	})
}
