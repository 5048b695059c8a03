package fault

import (
	"context"
	"io"
	"net"
	"net/netip"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/hapax-rpc/hapax/internal/wire"
	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/xdr"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const patience = time.Minute

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

type arrival struct {
	from      netip.AddrPort
	xid, proc uint32
}

// A rig is a proxy before a server that echoes its arguments.
type rig struct {
	*Proxy
	t        *testing.T
	server   *oncrpc.Server
	arrivals chan arrival
}

func newRig(t *testing.T, config Config, rules ...string) *rig {
	r := &rig{t: t, server: &oncrpc.Server{Quick: true}, arrivals: make(chan arrival, 1000)}
	r.server.Handle(7, 1, oncrpc.HandlerFunc(func(_ context.Context, c *oncrpc.Call) error {
		r.arrivals <- arrival{c.Peer.Addr, c.XID, c.Proc.Procedure}
		c.Reply.FixedOpaque(c.Args.Rest())
		return nil
	}))
	listener, socket, err := oncrpc.Listen("127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	go r.server.Serve(listener)
	go r.echoInOrder(socket)
	config.Rules = MustParseRules(rules...)
	r.Proxy = must(Listen("127.0.0.1:0", listener.Addr().String(), config))
	t.Cleanup(func() { r.Close(); r.server.Close(); socket.Close() })
	return r
}

// echoInOrder stands in for ServePacket, whose several readers may reorder calls.
func (r *rig) echoInOrder(socket net.PacketConn) {
	msg := make([]byte, 64<<10)
	for {
		n, from, err := socket.ReadFrom(msg)
		if err != nil {
			return
		}
		call := must(wire.ParseCall(msg[:n]))
		r.arrivals <- arrival{from.(*net.UDPAddr).AddrPort(), call.XID, call.Procedure}
		socket.WriteTo(must(xdr.Append(nil, &wire.Reply{XID: call.XID, Results: call.Args})), from)
	}
}

func (r *rig) arrival() arrival {
	r.t.Helper()
	select {
	case a := <-r.arrivals:
		return a
	case <-time.After(patience):
		r.t.Fatal("no call reached the server")
		panic("unreachable")
	}
}

// A client sends only what it is told to, and never again.
type client struct {
	net.Conn
	t      *testing.T
	stream bool
}

func (r *rig) dial(network string) *client {
	conn := must(net.Dial(network, r.Addr().String()))
	conn.SetDeadline(time.Now().Add(patience))
	r.t.Cleanup(func() { conn.Close() })
	return &client{conn, r.t, network == "tcp"}
}

func message(xid, proc uint32, args []byte) []byte {
	return must(xdr.Append(nil, &wire.Call{XID: xid, Program: 7, Version: 1, Procedure: proc, Args: args}))
}

func (c *client) send(xid, proc uint32) { c.sendMessage(message(xid, proc, nil)) }

func (c *client) sendMessage(msg []byte) {
	if c.stream {
		msg = wire.AppendRecord(nil, msg)
	}
	must(c.Write(msg))
}

func (c *client) receive() (wire.Reply, error) {
	msg := make([]byte, 1<<20)
	if !c.stream {
		n, err := c.Read(msg)
		if err != nil {
			return wire.Reply{}, err
		}
		return wire.ParseReply(msg[:n])
	}
	if _, err := io.ReadFull(c, msg[:wire.MarkSize]); err != nil {
		return wire.Reply{}, err
	}
	n, _ := wire.ParseMark(msg)
	must(io.ReadFull(c, msg[:n]))
	return wire.ParseReply(msg[:n])
}

func (c *client) expect(xids ...uint32) {
	c.t.Helper()
	for _, xid := range xids {
		if reply, err := c.receive(); err != nil || reply.XID != xid {
			c.t.Fatalf("got the reply to %d (%v), want that to %d", reply.XID, err, xid)
		}
	}
}

func onBoth(t *testing.T, test func(t *testing.T, network string)) {
	for _, network := range []string{"udp", "tcp"} {
		t.Run(network, func(t *testing.T) { test(t, network) })
	}
}
