package cluster

import (
	"crypto/tls"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// Peers says where nodes are, and how to talk to them.
type Peers struct {
	Addresses map[string]string // by name
	TLS       *tls.Config       // nil for clear text
}

// Config describes one node. Only TLS and Version may be zero.
type Config struct {
	Peers
	Name            string
	Dir             string
	ElectionTimeout time.Duration
	SnapshotAfter   int64 // bytes of log
	Logger          *slog.Logger
	Version         string // of the program, for people to read

	// Only tests set these.
	digestInterval time.Duration
	reportedFormat uint32
	fs             vfs.FS
}

// leaderPatience is how long after losing its leader a node holds calls for the
// next one. An election is over by then, unless there is no quorum.
func (c *Config) leaderPatience() time.Duration { return 5 * c.ElectionTimeout }

// callTimeout bounds whatever waits for another node.
func (c *Config) callTimeout() time.Duration { return max(5*time.Second, 2*c.leaderPatience()) }

func (c *Config) check() error {
	if len(c.Addresses) > MAX_MEMBERS {
		return fmt.Errorf("the cluster's list has %d nodes, and the most is %d", len(c.Addresses), MAX_MEMBERS)
	}
	c.Version = fmt.Sprintf("%.64s", c.Version)
	owners := map[string]string{}
	for _, name := range c.names() {
		address := c.Addresses[name]
		if err := checkEntry(name, address); err != nil {
			return err
		}
		if other, taken := owners[address]; taken {
			return fmt.Errorf("nodes %s and %s both have the address %s: give each its own", other, name, address)
		}
		owners[address] = name
	}
	if c.Addresses[c.Name] == "" {
		return fmt.Errorf("node %q is not in the cluster's list (%s): add it to --cluster, or mend --node", c.Name, strings.Join(c.names(), ", "))
	}
	return checkTLS(c.TLS)
}

var namePattern = regexp.MustCompile(fmt.Sprintf(`^[A-Za-z0-9][A-Za-z0-9._-]{0,%d}$`, MAX_NAME-1))

func checkEntry(name, address string) error {
	if !namePattern.MatchString(name) {
		return fmt.Errorf("%q cannot name a node: use up to %d letters, digits, dots, dashes and underscores", name, MAX_NAME)
	}
	host, port, _ := net.SplitHostPort(address)
	if number, err := strconv.ParseUint(port, 10, 16); err != nil || number == 0 || host == "" || len(address) > MAX_ADDRESS {
		return fmt.Errorf("node %s has the address %q: want the HOST:PORT at which the other nodes reach it", name, address)
	}
	return nil
}

func (p Peers) names() []string { return slices.Sorted(maps.Keys(p.Addresses)) }

// routes returns the addresses at which m may be. The list goes first, so a node
// can move; the cluster's record follows, so a list may be out of date.
func (p Peers) routes(m Member) []string {
	if listed := p.Addresses[string(m.Name)]; listed != "" && listed != m.Address {
		return []string{listed, m.Address}
	}
	return []string{m.Address}
}
