package cluster

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/hapax-rpc/hapax/kvprog/internal/raftlog"
)

var errUnreachable = errors.New("cannot connect")

// A transport is Raft's own, over connections that open with a greeting, and with
// the repairs of repairs.go. It embeds the concrete type, because Raft drops
// pre-votes if the method is missing.
type transport struct {
	*raft.NetworkTransport
	node  *Node
	log   *raftlog.Log
	inbox chan raft.RPC // of Raft's main loop
}

var _ raft.WithPreVote = transport{}

func (n *Node) newTransport(s *raftServer, logger hclog.Logger) transport {
	t := transport{node: n, log: s.log, inbox: make(chan raft.RPC)}
	t.NetworkTransport = raft.NewNetworkTransportWithConfig(&raft.NetworkTransportConfig{
		Stream: streams{n.raftConns, n, s.cluster}, Logger: logger, Timeout: n.config.callTimeout(),
		MaxPool: 3, // for appends, Raft's heartbeats and those of reads
	})
	t.NetworkTransport.SetHeartbeatHandler(t.takeHeartbeat)
	n.workers.Go(func() {
		for {
			select {
			case rpc := <-t.NetworkTransport.Consumer():
				t.receive(rpc)
			case <-n.life.Done():
				return
			}
		}
	})
	return t
}

// LocalAddr implements [raft.Transport].
func (t transport) LocalAddr() raft.ServerAddress { return t.node.self.target() }

// Consumer implements [raft.Transport].
func (t transport) Consumer() <-chan raft.RPC { return t.inbox }

func (t transport) deliver(ctx context.Context, rpc raft.RPC) {
	select {
	case t.inbox <- rpc:
	case <-ctx.Done():
	}
}

// InstallSnapshot implements [raft.Transport].
func (t transport) InstallSnapshot(id raft.ServerID, target raft.ServerAddress, request *raft.InstallSnapshotRequest, response *raft.InstallSnapshotResponse, state io.Reader) error {
	followers := &t.node.followers
	followers.update(request.Term, id, func(p *progress) { p.installing = request.LastLogIndex })
	err := t.NetworkTransport.InstallSnapshot(id, target, request, response, state)
	followers.update(request.Term, id, func(p *progress) { p.noteSnapshot(err == nil && response.Success) })
	return err
}

// streams implements [raft.StreamLayer].
type streams struct {
	*connQueue
	node    *Node
	cluster Token
}

// Dial connects to one directory of one cluster. Raft itself would take votes and
// acknowledgements from whatever answers at the address.
func (s streams) Dial(target raft.ServerAddress, timeout time.Duration) (conn net.Conn, err error) {
	m := parseTarget(target)
	dialer := net.Dialer{Timeout: max(reportTimeout, s.node.config.ElectionTimeout)}
	for _, address := range s.node.config.routes(m) {
		var socket net.Conn
		socket, err = dialer.DialContext(s.node.life, "tcp", address)
		if err != nil {
			continue
		}
		socket = s.node.own(socket)
		socket.SetDeadline(time.Now().Add(timeout))
		conn, err = s.node.peers().greet(socket, address, Greeting{s.cluster, m.Directory})
		if err == nil {
			return conn, conn.SetDeadline(time.Time{})
		}
		socket.Close()
		if err != errStranger {
			break
		}
	}
	return nil, fmt.Errorf("%w: %w", errUnreachable, err)
}

func (p Peers) greet(conn net.Conn, address string, wanted Greeting) (net.Conn, error) {
	if _, err := conn.Write([]byte{raftMark}); err != nil {
		return nil, err
	}
	if p.TLS != nil {
		config := p.TLS.Clone()
		config.ServerName = hostOf(address)
		conn = tls.Client(conn, config)
	}
	var got Greeting
	if err := send(conn, &wanted); err != nil {
		return nil, err
	}
	if err := receive(conn, &got); err != nil {
		return nil, err
	}
	if got != wanted {
		return nil, errStranger
	}
	return conn, nil
}

func (n *Node) answerGreeting(conn net.Conn) (net.Conn, error) {
	if n.rpc.TLS != nil {
		secure := tls.Server(conn, n.rpc.TLS)
		if err := secure.Handshake(); err != nil {
			return nil, err
		}
		if !n.isNode(new(secure.ConnectionState())) {
			return nil, errors.New("its certificate is not a node's")
		}
		conn = secure
	}
	var wanted Greeting
	if err := receive(conn, &wanted); err != nil {
		return nil, err
	}
	own := Greeting{Directory: n.self.Directory}
	if wanted.Directory == own.Directory {
		select { // a node that is wanted by name is about to find that it is a member
		case <-n.joined:
			own.Cluster = n.raft.Load().cluster
		case <-time.After(2 * reportTimeout):
		case <-n.life.Done():
		}
	}
	if err := send(conn, &own); err != nil {
		return nil, err
	}
	if own != wanted || own.Cluster.isNone() {
		return nil, errors.New("it is meant for another node")
	}
	return conn, nil
}
