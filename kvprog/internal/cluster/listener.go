package cluster

import (
	"bytes"
	"context"
	"io"
	"net"
	"time"
)

// raftMark is the first byte of a connection for Raft. As the start of an RPC
// record it would claim more than a gigabyte.
const raftMark = 'R'

// maxConns bounds the connections of each kind: not yet told apart, and RPC.
const maxConns = 512

// listen serves the node's address until its life ends.
func (n *Node) listen(listener net.Listener) {
	n.rpc.Poll = -1
	n.rpc.MaxConns = maxConns
	n.rpc.Logger = n.config.Logger
	n.rpc.TLS = n.serverTLS()
	n.rpc.MaxRecord = maxReceiptBytes // which bounds replies too
	n.rpc.Handle(PEER_PROG, PEER_V1, NewPeerV1Handler(newService(n)))
	rpcConns := newConnQueue(n.life)
	n.workers.Go(func() { n.rpc.Serve(rpcConns) })
	n.workers.Go(func() {
		<-n.life.Done()
		listener.Close()
	})
	n.workers.Go(func() {
		sorting := make(chan struct{}, maxConns)
		for n.life.Err() == nil {
			conn, err := listener.Accept()
			if err != nil {
				sleep(n.life, firstPause) // out of descriptors, or closing
				continue
			}
			sorting <- struct{}{}
			n.workers.Go(func() {
				n.sort(n.own(conn), rpcConns)
				<-sorting
			})
		}
	})
}

// sort hands a connection to Raft or to the RPC server.
func (n *Node) sort(conn net.Conn, rpcConns *connQueue) {
	conn.SetDeadline(time.Now().Add(n.config.callTimeout()))
	first := make([]byte, 1)
	if _, err := io.ReadFull(conn, first); err != nil {
		conn.Close()
		return
	}
	if first[0] != raftMark {
		rpcConns.offer(peekedConn{conn, io.MultiReader(bytes.NewReader(first), conn)})
		return
	}
	greeted, err := n.answerGreeting(conn)
	if err != nil {
		n.config.Logger.Debug("turning away a connection for Raft", "peer", conn.RemoteAddr(), "error", err)
		conn.Close()
		return
	}
	n.raftConns.offer(greeted)
}

type peekedConn struct {
	net.Conn
	whole io.Reader
}

func (c peekedConn) Read(p []byte) (int, error) { return c.whole.Read(p) }

// An ownedConn closes when its node stops. Raft's Shutdown would wait for it to time out.
type ownedConn struct {
	net.Conn
	disown func() bool
}

func (n *Node) own(conn net.Conn) net.Conn {
	return ownedConn{conn, context.AfterFunc(n.life, func() { conn.Close() })}
}

func (c ownedConn) Close() error {
	c.disown()
	return c.Conn.Close()
}

// A connQueue is a listener for connections that were accepted elsewhere.
type connQueue struct {
	conns chan net.Conn
	open  context.Context
	close context.CancelFunc
}

func newConnQueue(life context.Context) *connQueue {
	q := &connQueue{conns: make(chan net.Conn)}
	q.open, q.close = context.WithCancel(life)
	return q
}

func (q *connQueue) offer(conn net.Conn) {
	conn.SetDeadline(time.Time{})
	select {
	case q.conns <- conn:
	case <-q.open.Done():
		conn.Close()
	}
}

func (q *connQueue) Accept() (net.Conn, error) {
	select {
	case conn := <-q.conns:
		return conn, nil
	case <-q.open.Done():
		return nil, net.ErrClosed
	}
}

func (q *connQueue) Close() error {
	q.close()
	return nil
}

func (q *connQueue) Addr() net.Addr { return new(net.TCPAddr) }
