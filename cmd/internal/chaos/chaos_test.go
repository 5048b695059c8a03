//go:build unix

package chaos

import (
	"cmp"
	"context"
	"flag"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/hapax-rpc/hapax/cmd/internal/history"
	"github.com/hapax-rpc/hapax/cmd/internal/load"
	"github.com/hapax-rpc/hapax/internal/testenv"
	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/oncrpc"
)

var (
	length  = flag.Duration("chaos", 0, "go on with faults for so long, after one of each kind")
	seed    = flag.Uint64("chaos-seed", 1, "seed of the faults and the calls")
	keepDir = flag.String("chaos-out", "", "keep history.jsonl in this directory")
	stored  = flag.Bool("chaos-drc-store", false, "give the nodes --drc-store, and add clients of version 1")
)

// A fault begins, and returns what ends it.
type fault struct {
	name  string
	begin func(r *rig, victim *node) (end func())
}

var faults = []fault{
	{"kill", func(r *rig, n *node) func() {
		n.server.Kill()
		return func() { r.start(n) }
	}},
	{"pause", func(r *rig, n *node) func() {
		r.check(n.server.Process.Signal(syscall.SIGSTOP))
		return func() { r.check(n.server.Process.Signal(syscall.SIGCONT)) }
	}},
	{"isolate", func(r *rig, n *node) func() { return partition(n, r.others(n)) }},
	{"cut one link", func(r *rig, n *node) func() { return partition(n, r.others(n)[:1]) }},
	{"lose replies", func(r *rig, n *node) func() {
		for _, other := range r.others(n) {
			other.links[n].Hold(false, true)
		}
		return func() {
			for _, other := range r.others(n) {
				other.links[n].Reset()
			}
		}
	}},
	{"slow link", func(r *rig, n *node) func() {
		limit := func(rate int) {
			for _, other := range r.others(n) {
				n.links[other].Limit(rate)
				other.links[n].Limit(rate)
			}
		}
		limit(20_000_000 / 8)
		stop := r.press(load.Config{Connections: 4, ValueSize: 256 << 10})
		return func() { stop(); limit(0) }
	}},
	{"overload", func(r *rig, _ *node) func() {
		stopLarge := r.press(load.Config{Connections: 96, ValueSize: 1 << 20})
		stopSmall := r.press(load.Config{Connections: 32, Depth: 64, ValueSize: 64})
		return func() { stopLarge(); stopSmall() }
	}},
	{"kill all", func(r *rig, _ *node) func() {
		for _, n := range r.nodes {
			n.server.Kill()
		}
		for _, n := range r.nodes {
			r.start(n)
		}
		return func() {}
	}},
	{"replace", func(r *rig, n *node) func() {
		r.check(r.admin.Remove(r.soon(), n.name))
		n.server.Kill()
		r.check(os.RemoveAll(n.dir))
		return func() {
			r.start(n)
			r.check(r.admin.Add(r.soon(), n.name, r.admin.Addresses[n.name]))
		}
	}},
}

// press writes as fast as it can, to keys that are not in the history.
func (r *rig) press(c load.Config) (stop func()) {
	c.Addresses = addresses(r.nodes)
	c.Prefix = "press"
	c.Keys = 2
	c.Timeout = 2 * time.Second
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { load.Run(ctx, c) })
	return func() { cancel(); running.Wait() }
}

func partition(n *node, from []*node) (heal func()) {
	hold := func(held bool) {
		for _, other := range from {
			n.links[other].Hold(held, held)
			other.links[n].Hold(held, held)
		}
	}
	hold(true)
	return func() { hold(false) }
}

func TestLongChaos(t *testing.T) {
	testenv.Long(t)
	t.Parallel()
	flags := []string{"--election-timeout", "200ms", "--snapshot-after", "64KiB", "--lease", "4s", "--id-batch", "50"}
	if *stored {
		flags = append(flags, "--drc-store", "--drc-entries", "200") // so few that replies are evicted
	}
	r := newRig(t, true, flags...)
	finish := r.recordHistory()
	dice, tally := rand.New(rand.NewPCG(*seed, 0)), map[string]int{}
	for round, began := 0, time.Now(); round < len(faults) || time.Since(began) < *length; round++ {
		f, victim := faults[round%len(faults)], r.leader()
		if round >= len(faults) {
			f = faults[dice.IntN(len(faults))]
			if dice.IntN(3) == 0 {
				victim = r.others(victim)[dice.IntN(2)]
			}
		}
		tally[f.name]++
		end := f.begin(r, victim)
		time.Sleep(time.Duration(400+dice.IntN(800)) * time.Millisecond)
		end()
		r.awaitService(r.nodes...)
		time.Sleep(time.Duration(dice.IntN(300)) * time.Millisecond)
	}
	t.Log("faults:", tally)
	finish()
}

// recordHistory starts clients. finish stops them, and demands that the nodes agree
// and that the history is linearizable.
func (r *rig) recordHistory() (finish func()) {
	file, err := os.Create(filepath.Join(cmp.Or(*keepDir, r.TempDir()), "history.jsonl"))
	r.check(err)
	r.Cleanup(func() { file.Close() })
	recorder := history.NewRecorder(file)
	stopClients := r.startClients(recorder)
	r.Cleanup(stopClients)
	return func() {
		stopClients()
		r.awaitAgreement()
		r.check(recorder.Flush())
		_, err = file.Seek(0, 0)
		r.check(err)
		ops, err := history.Read(file)
		r.check(err)
		r.checkHistory(ops)
	}
}

func (r *rig) checkHistory(ops []history.Op) {
	ids, writes := checkIDs(r, ops), 0
	for _, op := range ops {
		if op.Kind == history.Append && op.Revision != 0 {
			writes++
		}
	}
	if ids == 0 || writes == 0 {
		r.Errorf("the clients got %d ids and made %d appends", ids, writes)
	}
	ctx, cancel := context.WithTimeout(r.Context(), patience+*length)
	defer cancel()
	report := history.Check(ctx, ops)
	r.Logf("%d ids; %s", ids, report.Summary())
	if report.Verdict != history.Linearizable {
		r.Error(report)
	}
}

// startClients has writers that fail over, and at each node a writer and a reader
// that stay with it, whatever it is cut off from. The reader is impatient, so that a
// paused leader wakes to reads which were sent after its successor's writes.
func (r *rig) startClients(recorder *history.Recorder) (stop func()) {
	writing := load.Mix{history.Append: 6, history.Put: 1, history.Delete: 1, history.Create: 1, history.Swap: 1, history.Get: 2, history.ID: 2}
	configs := []load.Config{
		{Addresses: addresses(r.nodes), Mix: writing, Depth: 4, Dialer: kvprog.Dialer{Failover: 100 * time.Millisecond}},
		{Addresses: addresses(r.nodes), Mix: writing, Connections: 3, Network: "udp", Dialer: kvprog.Dialer{Scheme: kvprog.SchemeClerk, Failover: 100 * time.Millisecond}},
	}
	for _, n := range r.nodes {
		configs = append(configs,
			load.Config{Addresses: []string{n.address}, Mix: load.Mix{history.Get: 2, history.ID: 1}, Depth: 2, Timeout: 150 * time.Millisecond},
			load.Config{Addresses: []string{n.address}, Mix: writing, Timeout: 800 * time.Millisecond})
		if slices.Contains(r.flags, "--drc-store") {
			stock := kvprog.Dialer{Scheme: kvprog.SchemeDRC, RPC: oncrpc.Dialer{Retransmit: 20 * time.Millisecond}}
			for _, network := range []string{"udp", "tcp"} {
				configs = append(configs, load.Config{Addresses: []string{n.address}, Mix: writing, Connections: 2, Network: network, Dialer: stock})
			}
		}
	}
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	for i, c := range configs {
		c.History = recorder
		c.Prefix = "k"
		c.Keys = 8
		c.Rate = 60
		c.Seed = *seed
		c.FirstClient = 10 * i
		running.Go(func() {
			// A run fails only if it cannot begin, as when the first fault comes before it.
			for _, err := load.Run(ctx, c); err != nil && ctx.Err() == nil; _, err = load.Run(ctx, c) {
				time.Sleep(10 * time.Millisecond)
			}
		})
	}
	return func() { cancel(); running.Wait() }
}

// checkIDs demands, apart from the checker, that no id comes twice or after a higher one.
func checkIDs(t testing.TB, ops []history.Op) int {
	ids := slices.DeleteFunc(slices.Clone(ops), func(op history.Op) bool { return op.ID == 0 })
	slices.SortFunc(ids, func(a, b history.Op) int { return cmp.Compare(a.ID, b.ID) })
	for i, lastAsked := 1, 0; i < len(ids); i++ {
		if ids[i-1].Call > ids[lastAsked].Call {
			lastAsked = i - 1
		}
		if ids[i].ID == ids[i-1].ID || ids[i].Return < ids[lastAsked].Call {
			t.Errorf("id %d is repeated, or came before id %d was asked for", ids[i].ID, ids[lastAsked].ID)
			break
		}
	}
	return len(ids)
}
