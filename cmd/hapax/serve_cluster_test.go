package main

import (
	"crypto/tls"
	"io"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/hapax-rpc/hapax/internal/testenv"
	"github.com/hapax-rpc/hapax/kvprog/kvserver"
)

func TestExposedClusterGetsAWarning(t *testing.T) {
	for _, c := range []struct {
		other  string
		tls    *tls.Config
		warned bool
	}{
		{"b=127.0.0.2:7511", nil, false},
		{"b=[::1]:7511", nil, false},
		{"b=localhost:7512", nil, false},
		{"b=192.0.2.2:7511", nil, true},
		{"b=b.example:7511", nil, true},
		{"b=192.0.2.2:7511", new(tls.Config), false},
	} {
		var log strings.Builder
		s := &serve{nodes: []string{"a=127.0.0.1:7511", c.other}, out: io.Discard, log: slog.New(slog.NewTextHandler(&log, nil))}
		s.store.Node = "a"
		s.store.Cluster.TLS = c.tls
		s.announceCluster()
		if strings.Contains(log.String(), "not loopback") != c.warned {
			t.Errorf("%+v: the log has %q", c, log.String())
		}
	}
}

func TestNodeWithoutALeaderIsUnhealthy(t *testing.T) {
	addresses := map[string]string{"a": testenv.LastingAddress(t), "b": testenv.LastingAddress(t)}
	node, err := kvserver.Open(kvserver.Config{Dir: t.TempDir(), Node: "a", Cluster: kvserver.Cluster{Addresses: addresses}})
	if err != nil {
		t.Fatal(err)
	}
	defer node.Close()
	if health(node) == nil {
		t.Error("it is healthy")
	}
}

func TestStatusTellsOfAMemberThatIsBehind(t *testing.T) {
	leader := kvserver.Member{Name: "a", Leader: true, Voter: true, Term: 2, NewestFormat: 2}
	for _, c := range []struct {
		lag     kvserver.Lag
		want    string
		trouble bool
	}{
		{kvserver.Lag{Entries: 3, Time: time.Second}, "current", false},
		{kvserver.Lag{Entries: 3, Time: 5 * time.Second}, "lagging, 3 behind for 5s", false},
		{kvserver.Lag{Entries: 3, Time: 12 * time.Second, Stuck: true}, "stuck, 3 behind for 12s", true},
	} {
		var out strings.Builder
		err := showMembers(&out, []kvserver.Member{leader, {Name: "b", Voter: true, Term: 2, Lag: c.lag}}, false)
		if !strings.HasSuffix(out.String(), c.want+"\n") || (err != nil) != c.trouble {
			t.Errorf("%+v: got %v, and\n%s", c.lag, err, &out)
		}
	}
}
