package main

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/spf13/pflag"

	"github.com/hapax-rpc/hapax/kvprog/kvserver"
)

func (s *serve) addClusterFlags(flags *pflag.FlagSet) {
	flags.StringVar(&s.store.Node, "node", "", "this server's `NAME` in --cluster")
	flags.StringSliceVar(&s.nodes, "cluster", nil, "be a node of a cluster: each node's `NAME=HOST:PORT` for the others, separated by commas")
	durationVar(flags, &s.store.ElectionTimeout, "election-timeout", kvserver.DefaultElectionTimeout, "how long a cluster's leader may be silent")
	sizeVar(flags, &s.store.SnapshotAfter, "snapshot-after", kvserver.DefaultSnapshotAfter, "cut a cluster's log when it has grown by so much")
}

func (s *serve) configureCluster(flags *pflag.FlagSet) (err error) {
	switch {
	case !flags.Changed("cluster") && !flags.Changed("node"):
		return nil
	case len(s.nodes) == 0:
		return errors.New("a node needs --cluster NAME=HOST:PORT,... with every node's address for the others")
	case s.store.Node == "":
		return errors.New("--cluster needs --node NAME, to say which of its nodes this is")
	case s.store.Dir == "":
		return errors.New("--cluster needs --data DIR: a node must remember its votes and its log")
	}
	s.store.Cluster.TLS = s.rpc.TLS
	if s.store.Cluster.Addresses, err = parseNodes(s.nodes, false); err != nil {
		return err
	}
	if s.store.Cluster.Addresses[s.store.Node] == s.listen {
		return fmt.Errorf("--listen and --cluster both give this node %s: it needs one port for clients, and another for the other nodes", s.listen)
	}
	return nil
}

// parseNodes reads --cluster. Where names are optional, an address names itself.
func parseNodes(entries []string, namesOptional bool) (map[string]string, error) {
	addresses := map[string]string{}
	for _, entry := range entries {
		name, address, named := cutNode(entry)
		switch {
		case !named && name == "":
			continue
		case !named && namesOptional:
			address = name
		case !named:
			return nil, fmt.Errorf("--cluster has %q: want NAME=HOST:PORT", entry)
		}
		if _, twice := addresses[name]; twice {
			return nil, fmt.Errorf("--cluster has %q twice", name)
		}
		addresses[name] = address
	}
	return addresses, nil
}

func cutNode(entry string) (name, address string, named bool) {
	name, address, named = strings.Cut(entry, "=")
	return strings.TrimSpace(name), strings.TrimSpace(address), named
}

// health says why the server cannot answer calls, if it cannot.
func health(store *kvserver.Server) error {
	leaderless := func(c kvserver.Counter) bool { return c.Name == "raft_has_leader" && c.Value == 0 }
	if store.Err() == nil && slices.ContainsFunc(store.Counters(), leaderless) {
		return errors.New("this node can reach no leader")
	}
	return store.Err()
}

func (s *serve) announceCluster() {
	if s.store.Node == "" {
		return
	}
	fmt.Fprintf(s.out, "node %s of a cluster, at %s for the other nodes\n", s.store.Node, s.store.Cluster.Addresses[s.store.Node])
	for _, entry := range s.nodes {
		_, address, named := cutNode(entry)
		host, _, _ := net.SplitHostPort(address)
		if ip, _ := netip.ParseAddr(host); named && s.rpc.TLS == nil && !ip.IsLoopback() && !strings.EqualFold(host, "localhost") {
			s.log.Warn("a cluster address is not loopback, and without TLS anyone who can reach it can change the data and the members; "+
				"give the TLS flags, or keep it to a private network", "address", address)
			return
		}
	}
}

// collectors returns the metrics that have labels.
func (s *serve) collectors(*kvserver.Server) []prometheus.Collector { return nil }
