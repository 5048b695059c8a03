package kvserver

import (
	"context"
	"crypto/tls"
	"errors"
	"maps"
	"time"

	"github.com/hapax-rpc/hapax/kvprog/internal/cluster"
	"github.com/hapax-rpc/hapax/kvprog/internal/store"
)

// A Cluster says where the nodes of a cluster are. In a [Config] it makes the server one
// of them. Its methods call the nodes over the network. They need no server in this
// process, and work while some nodes are down.
type Cluster struct {
	// Addresses has, by name, the HOST:PORT at which each node listens for the
	// others. It is not the address for clients.
	Addresses map[string]string

	// TLS has the certificate to present in Certificates, and the cluster's authority in
	// RootCAs. A certificate counts as a node's if it is a valid server certificate for
	// some node's host. Only the holder of such a certificate may replicate or change the
	// members. Without TLS, anyone who can reach the addresses may.
	TLS *tls.Config

	// Version is the program's version, which this node reports to the others.
	Version string
}

func (c Cluster) peers() cluster.Peers {
	return cluster.Peers{Addresses: maps.Clone(c.Addresses), TLS: c.TLS}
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
	Version      string // "unknown" for a node that reads only format 1
	NewestFormat int    // that it reads
	AgreedFormat int    // that it knows the cluster to use

	Lag Lag // as the leader sees it, even if the member did not answer
}

// A Lag is how far a follower is behind its leader. It is zero if the follower has
// every committed entry.
type Lag struct {
	Entries uint64        // committed, and not known to be in the follower's log
	Time    time.Duration // since it last had all of them
	Stuck   bool          // it has taken nothing for ten seconds
}

func lagOf(f cluster.Follower) Lag {
	return Lag{Entries: f.Behind, Time: time.Duration(f.LagMs) * time.Millisecond, Stuck: f.Stuck}
}

// Members lists the cluster's nodes by name. It needs no quorum.
func (c Cluster) Members(ctx context.Context) ([]Member, error) {
	all, err := c.peers().Status(ctx)
	var members []Member
	for _, s := range all {
		members = append(members, Member{
			Name: string(s.Name), Address: s.Address, Voter: s.Voter, Err: s.Err,
			Leader: s.Report.Leads, Term: s.Report.Term, LastIndex: s.Report.LastIndex, AppliedIndex: s.Report.AppliedIndex,
			Version: s.Details.Version, NewestFormat: int(s.Details.NewestFormat), AgreedFormat: int(s.Details.AgreedFormat),
			Lag: lagOf(s.Progress),
		})
	}
	return members, err
}

// Add makes a member of a node that has been started with an empty directory, and
// returns once it has caught up and has a vote. If ctx ends while the change is
// under way, the error wraps [kvprog.ErrUnknownOutcome]: call Add again.
func (c Cluster) Add(ctx context.Context, name, address string) error {
	return c.peers().Add(ctx, name, address)
}

// Remove takes a member out for good, whether it is up or not. It refuses if the
// rest would have no quorum. Its errors are as for [Cluster.Add].
func (c Cluster) Remove(ctx context.Context, name string) error {
	return c.peers().Remove(ctx, name)
}

// openNode starts the back end of a server that is in a cluster.
func (c *Config) openNode() (store.Backend, error) {
	return cluster.Open(cluster.Config{
		Peers: c.Cluster.peers(), Version: c.Cluster.Version,
		Name: c.Node, Dir: c.Dir, ElectionTimeout: c.ElectionTimeout, SnapshotAfter: c.SnapshotAfter, Logger: c.Logger,
	})
}

// NodeStats are what a cluster's node knows beyond its [Server.Counters].
type NodeStats struct {
	AgreedFormat int            // that the cluster uses
	Followers    map[string]Lag // by name; empty unless this node leads

	// Nodes compare a digest of their state now and then.
	DigestIndex      uint64 // the latest entry after which a majority had this node's state
	DigestMismatches uint64 // how often another node's state has differed
}

// NodeStats is zero for a server that is in no cluster.
func (s *Server) NodeStats() NodeStats {
	node, isNode := s.backend.(*cluster.Node)
	if !isNode {
		return NodeStats{}
	}
	stats := NodeStats{AgreedFormat: int(node.Format()), Followers: map[string]Lag{}}
	stats.DigestIndex, stats.DigestMismatches = node.DigestStats()
	for _, f := range node.Details().Followers {
		stats.Followers[string(f.Name)] = lagOf(f)
	}
	return stats
}

// SetClusterTLS replaces [Cluster.TLS] for a node's new connections, as when its
// certificate has been renewed. It cannot turn TLS on or off.
func (s *Server) SetClusterTLS(config *tls.Config) error {
	node, isNode := s.backend.(*cluster.Node)
	if !isNode {
		return errors.New("the server is in no cluster")
	}
	return node.SetTLS(config)
}
