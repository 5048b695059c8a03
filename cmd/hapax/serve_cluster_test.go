package main

import (
	"crypto/tls"
	"errors"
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

func TestStatusTrustsOnlyTheLatestLeader(t *testing.T) {
	latest := kvserver.Member{Name: "a", Leader: true, Voter: true, Term: 3, NewestFormat: 2}
	deposed := kvserver.Member{Name: "b", Leader: true, Voter: true, Term: 2, NewestFormat: 2}
	var out strings.Builder
	check(t, showMembers(&out, []kvserver.Member{latest, deposed}, true))
	if !strings.Contains(out.String(), `"leader":"a"`) {
		t.Errorf("got %s", &out)
	}
}

func TestStatusDoesNotGuessAtProgress(t *testing.T) {
	for name, members := range map[string][]kvserver.Member{
		"an older leader":       {{Name: "a", Leader: true, Voter: true, Term: 2}, {Name: "b", Voter: true}},
		"a member that is down": {{Name: "a", Leader: true, Voter: true, Term: 2, NewestFormat: 2}, {Name: "b", Err: errors.New("down"), Lag: kvserver.Lag{Stuck: true}}},
	} {
		var out strings.Builder
		if err := showMembers(&out, members, true); err != nil || !strings.Contains(out.String(), `"progress":"unknown"`) {
			t.Errorf("%s: got %v, and %s", name, err, &out)
		}
	}
}
