package cluster

import (
	"context"
	"flag"
	"io"
	"io/fs"
	"log/slog"
	"maps"
	"math"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/raft"

	"github.com/hapax-rpc/hapax/internal/testenv"
	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/kvprog/internal/machine"
	"github.com/hapax-rpc/hapax/kvprog/internal/store"
	"github.com/hapax-rpc/hapax/oncrpc"
)

// These tests mostly wait for time-outs, so more may run at once than there are cores.
func TestMain(m *testing.M) {
	check(flag.Set("test.parallel", "6"))
	m.Run()
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

// A rig is nodes in this process, with a relay on the way from each to each other.
type rig struct {
	*testing.T
	ctx   context.Context
	admin Peers
	hosts []*host
}

// A host is where a node runs.
type host struct {
	*Node // nil while it is down
	rig   *rig
	setup Config
	links map[*host]*testenv.Relay
}

// plan starts no node.
func plan(t *testing.T, names ...string) *rig {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	t.Cleanup(cancel)
	r := &rig{T: t, ctx: ctx, admin: Peers{Addresses: map[string]string{}}}
	for _, name := range names {
		r.admin.Addresses[name] = testenv.LastingAddress(t)
		r.hosts = append(r.hosts, &host{rig: r, links: map[*host]*testenv.Relay{}, setup: Config{
			Name: name, Dir: filepath.Join(t.TempDir(), name), ElectionTimeout: 150 * time.Millisecond, SnapshotAfter: 1 << 30,
			Logger: slog.New(slog.NewTextHandler(t.Output(), nil)).With("on", name),
		}})
	}
	for _, h := range r.hosts {
		h.setup.Addresses = maps.Clone(r.admin.Addresses)
		for _, other := range r.others(h) {
			h.links[other] = testenv.NewRelay(t, r.admin.Addresses[other.setup.Name])
			h.setup.Addresses[other.setup.Name] = h.links[other].Address
		}
		t.Cleanup(func() {
			if h.Node != nil {
				h.end() // or a leader would spend time handing over
			}
			h.stop()
		})
	}
	return r
}

func three(t *testing.T, adjust ...func(*Config)) *rig {
	t.Parallel()
	return plan(t, "a", "b", "c").start(adjust...)
}

// steady keeps a loaded machine from causing an election.
func steady(c *Config) { c.ElectionTimeout = 5 * time.Second }

func (r *rig) start(adjust ...func(*Config)) *rig {
	// A starting node asks the others. Behind a relay, one that is down takes a second
	// to be found so. A server with no programs refuses at once.
	standIns := make([]oncrpc.Server, len(r.hosts))
	listeners := make([]net.Listener, len(r.hosts))
	for i, h := range r.hosts {
		listeners[i] = must(net.Listen("tcp", r.admin.Addresses[h.setup.Name]))
		go standIns[i].Serve(listeners[i])
	}
	for i, h := range r.hosts {
		for _, change := range adjust {
			change(&h.setup)
		}
		listeners[i].Close()
		standIns[i].Close()
		h.start()
	}
	for _, h := range r.hosts {
		h.get("absent")
	}
	return r
}

func (h *host) start() { h.Node = must(Open(h.setup)) }

func (h *host) stop() {
	if h.Node != nil {
		h.Close()
		h.Node = nil
	}
}

func (h *host) wipe() {
	h.stop()
	check(os.RemoveAll(h.setup.Dir))
}

func (h *host) add() error {
	return h.rig.admin.Add(h.rig.ctx, h.setup.Name, h.rig.admin.Addresses[h.setup.Name])
}

func (h *host) isolate(cut bool) {
	for other, link := range h.links {
		link.Hold(cut, cut)
		other.links[h].Hold(cut, cut)
	}
}

func (r *rig) others(h *host) []*host {
	return slices.DeleteFunc(slices.Clone(r.hosts), func(other *host) bool { return other == h })
}

func (r *rig) await(what string, done func() bool) {
	r.Helper()
	for !done() {
		if !sleep(r.ctx, 5*time.Millisecond) {
			r.Fatal("gave up waiting for", what)
		}
	}
}

// roles waits for a leader.
func (r *rig) roles() (leader, follower, other *host) {
	r.await("a leader", func() bool {
		i := slices.IndexFunc(r.hosts, func(h *host) bool { return h.Node != nil && h.Term() != 0 })
		leader = r.hosts[max(i, 0)]
		return i >= 0
	})
	return leader, r.others(leader)[0], r.others(leader)[1]
}

func write(op kvprog.KVOp, key, value string) *machine.Command {
	return &machine.Command{
		Kind: machine.WRITE, Room: 2 << 20, Limits: machine.Limits{Bytes: math.MaxUint64},
		Write: machine.Write{Op: int32(op), Key: key, Value: []byte(value)},
	}
}

func (h *host) commit(c *machine.Command) (r machine.Result) {
	h.rig.Helper()
	h.rig.await("a commit", func() bool { return h.Commit(h.rig.ctx, c, &r) == nil })
	return r
}

func (h *host) put(key, value string) { h.commit(write(kvprog.KV_OP_PUT, key, value)) }

func (h *host) tryGet(key string) (string, error) {
	view, err := h.Read(h.rig.ctx)
	if err != nil {
		return "", err
	}
	defer view.Release()
	value, _, err := view.Get(nil, key, kvprog.KV_MAX_VALUE)
	return string(value), err
}

func (h *host) get(key string) (value string) {
	h.rig.Helper()
	h.rig.await("a read", func() bool {
		var err error
		value, err = h.tryGet(key)
		check(h.Failure().Err())
		return err == nil
	})
	return value
}

func (h *host) has(key, want string) {
	h.rig.Helper()
	if got := h.get(key); got != want {
		h.rig.Fatalf("node %s has %.40q under %s, want %.40q", h.setup.Name, got, key, want)
	}
}

func (r *rig) fails(err error, want string) {
	r.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		r.Fatalf("got the error %v, want one with %q", err, want)
	}
}

// stopsWith waits for the node to fail.
func (h *host) stopsWith(want string) {
	h.rig.Helper()
	h.rig.await("the node to stop", func() bool { return h.Failure().Err() != nil })
	h.rig.fails(h.Failure().Err(), want)
	h.stop()
}

// refuses demands that a node does not start, and leaves its directory alone.
func (r *rig) refuses(c Config, want string) {
	r.Helper()
	before := files(c.Dir)
	n, err := Open(c)
	if err == nil {
		n.Close()
	}
	r.fails(err, want)
	if !maps.Equal(files(c.Dir), before) {
		r.Fatalf("the refusal %q changed the directory", want)
	}
}

func files(dir string) map[string]string {
	all := map[string]string{}
	filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		if content, _ := os.ReadFile(path); err == nil {
			all[path] = string(content)
		}
		return nil
	})
	return all
}

// single makes the directory of a server that is in no cluster.
func single(dir string, commands ...*machine.Command) {
	d := must(store.OpenDurable(dir, store.Options{}))
	for _, c := range commands {
		check(d.Commit(context.Background(), c, new(machine.Result)))
	}
	check(d.Close())
}

// image copies a directory as kill -9 would leave it, once its node is quiet.
func (r *rig) image(dir string) string {
	var content map[string]string
	r.await("a quiet directory", func() bool {
		content = files(dir)
		return maps.Equal(content, files(dir))
	})
	to := r.TempDir()
	for path, data := range content {
		name := filepath.Join(to, must(filepath.Rel(dir, path)))
		switch info, err := os.Stat(path); {
		case err == nil && info.IsDir():
			check(os.MkdirAll(name, 0o700))
		case err != nil || info.Mode().IsRegular():
			check(os.MkdirAll(filepath.Dir(name), 0o700))
			check(os.WriteFile(name, []byte(data), 0o600))
		}
	}
	return to
}

// ask hands a message to the node's transport, and returns Raft's answer.
func (h *host) ask(request any, state io.Reader) raft.RPCResponse {
	answer := make(chan raft.RPCResponse, 1)
	h.raft.Load().transport.receive(raft.RPC{Command: request, Reader: state, RespChan: answer})
	return <-answer
}

// takeOver has the node stand for election at once, whoever leads.
func (h *host) takeOver() {
	h.rig.await("the node to lead", func() bool {
		if s := h.raft.Load(); s.State() == raft.Follower {
			h.ask(&raft.TimeoutNowRequest{RPCHeader: appendRequest(h.self, 0).RPCHeader}, nil)
		}
		return h.Term() != 0
	})
}
