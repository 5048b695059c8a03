package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/hapax-rpc/hapax/kvprog"
)

var names = []string{"a", "b", "c"}

// A machine runs the servers, with their data in dir.
type machine struct {
	dir     string
	servers []*exec.Cmd
}

func (m *machine) start(path string, args ...string) error {
	server := exec.Command(path, args...)
	server.Dir = m.dir
	if err := server.Start(); err != nil {
		return err
	}
	m.servers = append(m.servers, server)
	return nil
}

func (m *machine) stop() {
	for _, server := range m.servers {
		server.Process.Kill()
		server.Wait()
	}
}

// program returns the path that was given, or else builds a tool of the module in dir.
func program(given, dir, tool string) (string, error) {
	if given != "" {
		path, err := exec.LookPath(given)
		if err != nil {
			return "", err
		}
		return filepath.Abs(path)
	}
	build := exec.Command("go", "tool", "-n", tool)
	build.Dir = dir
	build.Stderr = os.Stderr
	path, err := build.Output()
	return strings.TrimSpace(string(path)), err
}

// plan returns free addresses for each node's clients and peers, and the list of the latter.
func plan(scheme string) (clients, peers []string, list string, err error) {
	var addresses, entries []string
	for range 2 * len(names) {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, nil, "", err
		}
		defer listener.Close()
		addresses = append(addresses, scheme+listener.Addr().String())
	}
	clients, peers = addresses[:len(names)], addresses[len(names):]
	for i, name := range names {
		entries = append(entries, name+"="+peers[i])
	}
	return clients, peers, strings.Join(entries, ","), nil
}

// findLeader returns the address of the node that leads, once one does.
func findLeader(ctx context.Context, addresses []string, leads func(context.Context, string) bool) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for ; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
		if i := slices.IndexFunc(addresses, func(address string) bool { return leads(ctx, address) }); i >= 0 {
			return addresses[i], nil
		}
	}
	return "", errors.New("a cluster has elected no leader")
}

type hapax struct{ client *kvprog.Client }

func startHapax(ctx context.Context, m *machine) (hapax, error) {
	path, buildErr := program(*hapaxPath, "../..", "hapax")
	clients, _, list, err := plan("")
	if err := errors.Join(buildErr, err); err != nil {
		return hapax{}, err
	}
	for i, name := range names {
		err := m.start(path, "serve", "--rpcbind", "off", "--listen", clients[i], "--data", "hapax-"+name, "--node", name, "--cluster", list)
		if err != nil {
			return hapax{}, err
		}
	}
	leader, err := findLeader(ctx, clients, func(ctx context.Context, address string) bool {
		client, err := kvprog.NewClient("tcp", address)
		if err != nil {
			return false
		}
		defer client.Close()
		stats, _ := client.ServerStats(ctx)
		return slices.Contains(stats.Counters, kvprog.KVCounter{Name: "raft_leader", Value: 1})
	})
	if err != nil {
		return hapax{}, err
	}
	client, err := kvprog.NewClient("tcp", leader)
	return hapax{client}, err
}

func (h hapax) put(ctx context.Context, key string, value []byte) error {
	_, err := h.client.Put(ctx, key, value)
	return err
}

func (h hapax) get(ctx context.Context, key string) ([]byte, error) {
	entry, err := h.client.Get(ctx, key)
	return entry.Value, err
}

type etcd struct {
	client  *clientv3.Client
	version string
}

func dialEtcd(address string) (*clientv3.Client, error) {
	return clientv3.New(clientv3.Config{Endpoints: []string{address}, Logger: zap.NewNop()})
}

func startEtcd(ctx context.Context, m *machine) (e etcd, err error) {
	path, buildErr := program(*etcdPath, ".", "go.etcd.io/etcd/server/v3")
	clients, peers, list, err := plan("http://")
	if err := errors.Join(buildErr, err); err != nil {
		return e, err
	}
	for i, name := range names {
		err := m.start(path, "--name", name, "--data-dir", "etcd-"+name, "--initial-cluster", list,
			"--listen-client-urls", clients[i], "--advertise-client-urls", clients[i],
			"--listen-peer-urls", peers[i], "--initial-advertise-peer-urls", peers[i])
		if err != nil {
			return e, err
		}
	}
	leader, err := findLeader(ctx, clients, func(ctx context.Context, address string) bool {
		client, err := dialEtcd(address)
		if err != nil {
			return false
		}
		defer client.Close()
		status, err := client.Status(ctx, address)
		if err != nil {
			return false
		}
		e.version = status.Version
		return status.Leader == status.Header.MemberId
	})
	if err != nil {
		return e, err
	}
	e.client, err = dialEtcd(leader)
	return e, err
}

func (e etcd) put(ctx context.Context, key string, value []byte) error {
	_, err := e.client.Put(ctx, key, string(value))
	return err
}

// get is linearizable, which is the default of etcd's client.
func (e etcd) get(ctx context.Context, key string) ([]byte, error) {
	response, err := e.client.Get(ctx, key)
	if err != nil {
		return nil, err
	}
	if len(response.Kvs) == 0 {
		return nil, fmt.Errorf("etcd has lost %s", key)
	}
	return response.Kvs[0].Value, nil
}
