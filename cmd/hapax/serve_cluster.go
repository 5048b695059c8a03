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
	s.peerTLS.addPeerFlags(flags)
}

func (s *serve) configureCluster(flags *pflag.FlagSet) (err error) {
	switch {
	case !flags.Changed("cluster") && !flags.Changed("node") && !s.peerTLS.isSet():
		return nil
	case len(s.nodes) == 0:
		return errors.New("a node needs --cluster NAME=HOST:PORT,... with every node's address for the others")
	case s.store.Node == "":
		return errors.New("--cluster needs --node NAME, to say which of its nodes this is")
	case s.store.Dir == "":
		return errors.New("--cluster needs --data DIR: a node must remember its votes and its log")
	case s.peerTLS.isSet() && (s.peerTLS.cert == "" || s.peerTLS.key == "" || s.peerTLS.ca == ""):
		return errors.New("--cluster-tls-cert, --cluster-tls-key and --cluster-tls-ca go together: give all three")
	}
	// The clients' files have been read already, and a pipe can be read only once.
	if s.peerTLS.isSet() {
		if err := s.peerTLS.load(); err != nil {
			return err
		}
	}
	if f := s.clusterTLS(); f != nil {
		s.store.Cluster.TLS = f.inUse.Load()
	}
	s.store.Cluster.Version = buildVersion()
	s.store.Cluster.Addresses, err = parseNodes(s.nodes, false)
	if err != nil {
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
		if ip, _ := netip.ParseAddr(host); named && s.store.Cluster.TLS == nil && !ip.IsLoopback() && !strings.EqualFold(host, "localhost") {
			s.log.Warn("a cluster address is not loopback, and without TLS anyone who can reach it can change the data and the members; "+
				"give the --cluster-tls flags, or keep it to a private network", "address", address)
			return
		}
	}
}

// collectors returns the metrics of certificates and of a cluster that KV_STATS does not give.
func (s *serve) collectors(store *kvserver.Server) (all []prometheus.Collector) {
	for use, f := range map[string]*tlsFlags{"clients": &s.tls, "cluster": s.clusterTLS()} {
		if f != nil && f.isSet() {
			all = append(all, prometheus.NewGaugeFunc(prometheus.GaugeOpts{
				Name:        "hapax_tls_certificate_expiry_timestamp_seconds",
				Help:        "When the certificate in use runs out, in Unix time.",
				ConstLabels: prometheus.Labels{"use": use},
			}, func() float64 { return float64(f.expiry().Unix()) }))
		}
	}
	if s.store.Node != "" {
		all = append(all, prometheus.CollectorFunc(func(out chan<- prometheus.Metric) { s.collectNode(store.NodeStats(), out) }))
	}
	return all
}

func (s *serve) collectNode(stats kvserver.NodeStats, out chan<- prometheus.Metric) {
	emit := func(kind prometheus.ValueType, name string, labels prometheus.Labels, value float64, help string) {
		out <- prometheus.MustNewConstMetric(prometheus.NewDesc("hapax_raft_"+name, help, nil, labels), kind, value)
	}
	const gauge, counter = prometheus.GaugeValue, prometheus.CounterValue
	emit(gauge, "node_info", prometheus.Labels{"node": s.store.Node, "version": s.store.Cluster.Version}, 1, "This node's name and version.")
	emit(gauge, "agreed_format", nil, float64(stats.AgreedFormat), "The format that the cluster uses.")
	emit(gauge, "digest_index", nil, float64(stats.DigestIndex), "The latest entry after which a majority had this node's state.")
	emit(counter, "digest_mismatches_total", nil, float64(stats.DigestMismatches), "Digests of other nodes that differed from this node's.")
	for name, lag := range stats.Followers {
		peer := prometheus.Labels{"peer": name}
		emit(gauge, "peer_lag_entries", peer, float64(lag.Entries), "On the leader: the committed entries that a follower lacks.")
		emit(gauge, "peer_lag_seconds", peer, lag.Time.Seconds(), "On the leader: for how long a follower has lacked committed entries.")
	}
}
