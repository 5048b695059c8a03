package cluster

import (
	"crypto/tls"
	"crypto/x509"
	"maps"
	"net"
	"strings"
	"testing"

	"github.com/hapax-rpc/hapax/internal/testenv"
)

// grow starts and adds a node that is in no other's list.
func (r *rig) grow(name, address string, tls *tls.Config) *host {
	r.admin.Addresses[name] = address
	h := &host{rig: r, setup: r.hosts[0].setup}
	h.setup.Name = name
	h.setup.Dir = r.TempDir()
	h.setup.Peers = Peers{maps.Clone(r.admin.Addresses), tls}
	r.Cleanup(h.stop)
	h.start()
	r.await("the node to be added", func() bool { return h.add() == nil }) // a report may be late on a busy machine
	return h
}

func TestNodeReturnsWithAListOfNewcomers(t *testing.T) {
	r := three(t, steady)
	c := r.hosts[2]
	c.stop()
	d := r.grow("d", testenv.LastingAddress(t), nil)
	d.put("k", "v")
	c.setup.Addresses = map[string]string{"c": r.admin.Addresses["c"], "d": d.self.Address}
	c.start()
	c.has("k", "v")
}

func TestNodeReturnsToALeaderOnANewHostUnderTLS(t *testing.T) {
	address := strings.Replace(testenv.LastingAddress(t), "127.0.0.1", "127.0.0.2", 1)
	listener, err := net.Listen("tcp", address)
	if err != nil {
		t.Skip("no second loopback address:", err)
	}
	listener.Close()
	authority := testenv.NewAuthority(t)
	on := func(host string) *tls.Config {
		id := authority.IssueFor(t, x509.ExtKeyUsageServerAuth, host)
		return &tls.Config{RootCAs: authority.Pool, Certificates: []tls.Certificate{id.Certificate}}
	}
	r := three(t, steady, func(c *Config) { c.TLS = on("127.0.0.1") })
	r.admin.TLS = on("127.0.0.1")
	c := r.hosts[2]
	c.stop()
	d := r.grow("d", address, on("127.0.0.2"))
	r.await("d to lead", func() bool {
		for _, h := range r.others(c) {
			if h.Term() != 0 {
				handOver(r.ctx, h.raft.Load(), survey{{Report: Report{Self: d.self, Cluster: h.raft.Load().cluster}}})
			}
		}
		return d.Term() != 0
	})
	d.put("k", "v")
	for _, h := range r.others(c) { // or the last leader's last append might tell c of d
		h.links[c].Hold(true, true)
	}
	c.setup.ElectionTimeout /= 20 // so that it asks around sooner
	c.start()
	c.has("k", "v")
}
