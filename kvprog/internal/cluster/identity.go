package cluster

import (
	"crypto/rand"
	"fmt"
	"slices"
	"strings"

	"github.com/hapax-rpc/hapax/kvprog/internal/machine"
	"github.com/hapax-rpc/hapax/kvprog/internal/pebbledb"
	"github.com/hapax-rpc/hapax/kvprog/internal/raftlog"
)

// The labels of a node's directory.
const (
	nodeLabel      = "node"
	directoryLabel = "directory"
	clusterLabel   = "cluster" // set last: until then the node has never voted
	addressesLabel = "addresses"
	formatLabel    = "format" // that the cluster has agreed, if it is not 1
	stampedLabel   = "chain"  // set with the first stamp: see fsm.flush
	stampPrefix    = "link-"
)

func newToken() (t Token) {
	rand.Read(t[:])
	return t
}

// acceptor judges a directory before anything in it is changed. If the node has a
// log, it leaves that open in saved.
func (n *Node) acceptor(others survey, saved *raftlog.Saved) func(map[string]string, machine.Marks) error {
	return func(labels map[string]string, marks machine.Marks) (err error) {
		if owner := labels[nodeLabel]; owner != "" && owner != n.config.Name {
			return fmt.Errorf("the data directory %s belongs to node %s, not %s: mend --node or --data", n.config.Dir, owner, n.self.Name)
		}
		n.self.Directory = parseToken(labels[directoryLabel])
		options := pebbledb.Options{Dir: n.config.Dir, Failure: pebbledb.NewFailure(), Logger: n.config.Logger, Advice: n.replacementAdvice()}
		cluster := parseToken(labels[clusterLabel])
		if cluster.isNone() {
			return n.checkNewcomer(options, marks, others)
		}
		*saved, err = readLog(options, labels, marks)
		if err != nil {
			return err
		}
		members := membersOf((*saved).Configuration())
		if err := n.checkList(members, strings.Fields(labels[addressesLabel]), others.of(cluster)); err != nil {
			return err
		}
		return n.checkCompany(cluster, others)
	}
}

// checkNewcomer judges a directory that names no cluster.
func (n *Node) checkNewcomer(options pebbledb.Options, marks machine.Marks, others survey) error {
	if err := checkNeverJoined(options); err != nil {
		return err
	}
	if marks != (machine.Marks{}) {
		return n.checkConversion(others)
	}
	return n.checkNotWiped(others)
}

// checkList refuses a list that has nothing to do with the directory's cluster. If
// a listed node is in that cluster, it is the directory that is out of date.
func (n *Node) checkList(members []Member, lastAddresses []string, fellows survey) error {
	if len(fellows) > 0 {
		return nil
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
	s := n.raft.Load()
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

// assumeIdentity gives a new directory its token, and starts Raft on a node that has a
// cluster or can make one alone.
func (n *Node) assumeIdentity(saved raftlog.Saved, others survey) error {
	if saved != nil {
		log, err := n.resumeLog(saved)
		if err != nil {
			return err
		}
		return n.startRaft(parseToken(n.disk.Labels()[clusterLabel]), log)
	}
	if n.self.Directory.isNone() {
		n.self.Directory = newToken()
	}
	if used := n.disk.Stats(); used.Marks != (machine.Marks{}) || used.Clerks+used.Sessions > 0 {
		if err := n.checkConversion(others); err != nil {
			return err
		}
		n.config.Logger.Info("this directory's data begins a cluster of one; others join it by 'hapax cluster add'")
		return n.enterCluster(newToken(), n.beginWithSnapshot)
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
	return n.fsm.flush(true)
}
