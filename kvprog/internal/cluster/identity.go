package cluster

import (
	"crypto/rand"
	"fmt"
	"slices"
	"strings"

	"github.com/hapax-rpc/hapax/kvprog/internal/machine"
)

// The labels of a node's directory.
const (
	nodeLabel      = "node"
	directoryLabel = "directory"
	clusterLabel   = "cluster" // set last: until then the node has never voted
	addressesLabel = "addresses"
)

func newToken() (t Token) {
	rand.Read(t[:])
	return t
}

// acceptor judges a directory before anything in it is changed.
func (n *Node) acceptor(others survey) func(map[string]string, machine.Marks) error {
	return func(labels map[string]string, marks machine.Marks) error {
		if owner := labels[nodeLabel]; owner != "" && owner != n.config.Name {
			return fmt.Errorf("the data directory %s belongs to node %s, not %s: mend --node or --data", n.config.Dir, owner, n.self.Name)
		}
		n.self.Directory = parseToken(labels[directoryLabel])
		switch cluster := parseToken(labels[clusterLabel]); {
		case !cluster.isNone():
			if err := n.checkList(strings.Fields(labels[addressesLabel]), others.of(cluster)); err != nil {
				return err
			}
			return n.checkCompany(cluster, others)
		case marks != machine.Marks{}:
			return n.checkConversion(others)
		}
		return n.checkNotWiped(others)
	}
}

// checkList refuses a list that has nothing to do with the directory's cluster. If
// a listed node is in that cluster, it is the directory that is out of date.
func (n *Node) checkList(lastAddresses []string, fellows survey) error {
	members, err := n.recordedMembers()
	if err != nil || len(fellows) > 0 {
		return err
	}
	var known []string
	namesOther, hasAddress := false, false
	for _, m := range members {
		known = append(known, string(m.Name)+"="+m.Address)
		lastAddresses = append(lastAddresses, m.Address)
		namesOther = namesOther || m.Name != n.self.Name && n.config.Addresses[string(m.Name)] != ""
	}
	for _, address := range n.config.Addresses {
		hasAddress = hasAddress || slices.Contains(lastAddresses, address)
	}
	if len(members) > 1 && len(n.config.Addresses) > 1 && !(namesOther && hasAddress) {
		return fmt.Errorf("the data directory %s belongs to another cluster, of %s: mend --cluster or --data", n.config.Dir, strings.Join(known, ","))
	}
	return nil
}

// checkCompany refuses a directory if the listed nodes that answer are all of other clusters.
func (n *Node) checkCompany(cluster Token, others survey) error {
	if best := others.best(); best != nil && others.of(cluster).best() == nil {
		return fmt.Errorf("the data directory %s belongs to another cluster than node %s at %s does: mend --cluster or --data",
			n.config.Dir, best.Self.Name, best.address)
	}
	return nil
}

// checkConversion keeps a single server's data from starting a rival to a running cluster.
func (n *Node) checkConversion(others survey) error {
	if best := others.best(); best != nil {
		return fmt.Errorf("the data directory %s holds a single server's data, which can only begin a new cluster, "+
			"and node %s at %s is in one already: to join that, start with an empty directory", n.config.Dir, best.Self.Name, best.address)
	}
	return nil
}

// checkNoRival stops a cluster of one if a listed node, which lists this one too, is in
// another. Nodes that are given the same data may each begin one unseen, and each would
// acknowledge writes. Of two that ask while they listen, at least one sees the other.
func (n *Node) checkNoRival() error {
	s := n.seat.Load()
	if s == nil || len(s.members()) != 1 {
		return nil
	}
	for _, a := range n.surveyListed(n.life) {
		if a.err == nil && !a.Cluster.isNone() && a.Cluster != s.cluster && slices.Contains(a.Listed, n.self.Name) {
			return fmt.Errorf("the data directory %s has begun a cluster of one, and node %s at %s is in another: "+
				"start one node with the data, and the others with empty directories", n.config.Dir, a.Self.Name, a.address)
		}
	}
	return nil
}

// checkNotWiped refuses an empty directory under the name of a member. It has
// forgotten the member's votes and writes, so it may not stand in for it.
func (n *Node) checkNotWiped(others survey) error {
	if best := others.best(); best != nil {
		if m, found := find(best.Members, n.self.isNamesake); found && !m.is(n.self) {
			return fmt.Errorf("node %[1]s is a member of the cluster, but %[2]s is empty, and not the directory that it had: "+
				"mend --data, or if that is lost, run 'hapax cluster remove %[1]s', start this node again, and run 'hapax cluster add %[1]s=%[3]s'",
				n.self.Name, n.config.Dir, n.self.Address)
		}
	}
	return nil
}

// assumeIdentity gives a new directory its token, and seats a node that has a
// cluster or can make one alone.
func (n *Node) assumeIdentity(others survey) error {
	if cluster := parseToken(n.disk.Labels()[clusterLabel]); !cluster.isNone() {
		return n.takeSeat(cluster, nil)
	}
	if n.self.Directory.isNone() {
		n.self.Directory = newToken()
	}
	if used := n.disk.Stats(); used.Marks != (machine.Marks{}) || used.Clerks+used.Sessions > 0 {
		if err := n.checkConversion(others); err != nil {
			return err
		}
		n.config.Logger.Info("this directory's data begins a cluster of one; others join it by 'hapax cluster add'")
		return n.takeSeat(newToken(), n.beginWithSnapshot)
	}
	if len(n.config.Addresses) == 1 {
		return n.found([]Member{n.self})
	}
	return n.saveLabels(Token{})
}

func (n *Node) saveLabels(cluster Token) error {
	var addresses []string
	for _, name := range n.config.names() {
		addresses = append(addresses, n.config.Addresses[name])
	}
	n.disk.SetLabel(nodeLabel, n.config.Name)
	n.disk.SetLabel(directoryLabel, n.self.Directory.String())
	n.disk.SetLabel(addressesLabel, strings.Join(addresses, " "))
	if !cluster.isNone() {
		n.disk.SetLabel(clusterLabel, cluster.String())
	}
	return n.disk.Flush(true)
}
