package cluster

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
)

// redialPause is how soon a leader finds that a follower is back.
const redialPause = 100 * time.Millisecond

var errUnreachable = errors.New("cannot connect")

// A transport is Raft's own, over connections that open with a greeting. It embeds
// the concrete type, because Raft drops pre-votes if the method is missing.
type transport struct {
	*raft.NetworkTransport
	node  *Node
	inbox chan raft.RPC
}

var _ raft.WithPreVote = transport{}

func (n *Node) newTransport(cluster Token, log hclog.Logger) transport {
	t := transport{raft.NewNetworkTransportWithConfig(&raft.NetworkTransportConfig{
		Stream: streams{n.raftConns, n, cluster}, Logger: log, MaxPool: 3, Timeout: n.config.callTimeout(),
		// Raft's pipeline can deadlock after a follower rejects an append, which leaves
		// that follower behind for good. Batches leave one at a time anyway.
		MaxRPCsInFlight: 1,
	}), n, make(chan raft.RPC)}
	n.workers.Go(t.fillInbox)
	return t
}

func (t transport) LocalAddr() raft.ServerAddress { return t.node.self.target() }

// AppendEntries waits for a follower that is down. Told of each failure, Raft would
// back off to ten seconds, and leave the follower behind for that long once it is up.
func (t transport) AppendEntries(id raft.ServerID, target raft.ServerAddress, request *raft.AppendEntriesRequest, response *raft.AppendEntriesResponse) error {
	for n, warned := t.node, false; ; warned = true {
		err := t.NetworkTransport.AppendEntries(id, target, request, response)
		if !errors.Is(err, errUnreachable) || !sleep(n.life, redialPause) || n.Term() != request.Term ||
			!slices.ContainsFunc(n.seat.Load().members(), func(m Member) bool { return m.target() == target }) {
			return err
		}
		if isHeartbeat := request.LeaderCommitIndex == 0; isHeartbeat && !warned {
			n.config.Logger.Warn("a member is out of reach", "node", parseTarget(target).Name, "error", err)
		}
	}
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
		if socket, err = dialer.DialContext(s.node.life, "tcp", address); err != nil {
			continue
		}
		socket = s.node.own(socket)
		socket.SetDeadline(time.Now().Add(timeout))
		if conn, err = s.node.greet(socket, address, Greeting{s.cluster, m.Directory}); err == nil {
			return conn, conn.SetDeadline(time.Time{})
		}
		if socket.Close(); err != errStranger {
			break
		}
	}
	return nil, fmt.Errorf("%w: %w", errUnreachable, err)
}

func (n *Node) greet(conn net.Conn, address string, wanted Greeting) (net.Conn, error) {
	if _, err := conn.Write([]byte{raftMark}); err != nil {
		return nil, err
	}
	if n.config.TLS != nil {
		config := n.config.TLS.Clone()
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
			own.Cluster = n.seat.Load().cluster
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
