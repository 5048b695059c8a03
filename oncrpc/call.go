package oncrpc

import (
	"context"
	"crypto/tls"
	"fmt"
	"net/netip"
	"time"
	"unsafe"

	"github.com/hapax-rpc/hapax/xdr"
)

// A Proc names a remote procedure.
type Proc struct {
	Program, Version, Procedure uint32
}

// String returns the three numbers, as in "100003/3/1".
func (p Proc) String() string { return fmt.Sprintf("%d/%d/%d", p.Program, p.Version, p.Procedure) }

// A Handler answers the calls to one version of a program.
//
// ServeRPC decodes call.Args and encodes its results to call.Reply. Returning nil
// sends them. Returning an [*Error] sends that instead, and [ErrDrop] sends nothing.
// Any other error, or a panic, is logged and sent as [ErrSystem].
//
// The context ends when the server is closed. It does not end when the client goes away,
// because the client may come back and ask for the reply again. To learn that the client
// has gone, use [Conn.Context].
type Handler interface {
	ServeRPC(ctx context.Context, call *Call) error
}

// HandlerFunc makes a function a [Handler].
type HandlerFunc func(ctx context.Context, call *Call) error

// ServeRPC returns f(ctx, call).
func (f HandlerFunc) ServeRPC(ctx context.Context, call *Call) error { return f(ctx, call) }

// A Call is one call as a server received it. It is reused when the handler
// returns, as are Cred.GIDs, the memory of Reply and anything borrowed from Args.
//
// Tests may fill in a Call of their own and pass it to a handler.
type Call struct {
	XID  uint32 // the same in every copy of the call
	Proc Proc
	Cred Cred
	Peer Peer

	// Principal is who an [Authenticator] has proved the caller to be. Otherwise it is empty.
	Principal string

	// MaxReply is the most bytes of results that the transport will carry. For longer
	// results the server sends ErrSystem, so check the size before doing what cannot be
	// undone.
	MaxReply int

	Args  xdr.Decoder
	Reply xdr.Encoder

	// Outcome is for the server's Observer. A handler sets it if the call did not
	// simply run.
	Outcome Outcome

	job   *job       // nil in a Call that no server made
	inner *innerCall // see ObserveAs
}

// Detach tells the server that the handler is about to block, so that another
// goroutine takes over the reading. Handlers of a [Server] that is not Quick are
// already detached, and detaching again does nothing.
//
// If the server has no room for another detached call, Detach on a stream waits for room,
// and reports false only if the connection closes first. On UDP it reports false at once.
// The handler should then return [ErrDrop], with nothing done. The client sends the call
// again, and a reply cache keeps no trace of it. Any other error would be the call's
// reply, and a cache gives it to every later copy too.
func (c *Call) Detach() bool { return c.job == nil || c.job.detach() }

// Reserve waits until the client has read enough of its earlier replies, and the server
// has room for n bytes of results. A detached handler should call it before it fetches
// results of more than 16 KiB. A client that asks for much and reads slowly then cannot
// fill the server's memory. Hold no lock across Reserve.
//
// It reports false if the connection has closed. A handler that has done nothing should
// then return [ErrDrop], as after [Call.Detach]. The reservation lasts until the handler
// returns or reserves again. On UDP, and before Detach, Reserve does not wait.
func (c *Call) Reserve(n int) bool {
	j := c.job
	return j == nil || j.conn == nil || !j.detached() || j.reserve(max(n, 1))
}

// Lend lets the server send large results from the handler's own buffer. If an opaque or a
// string in the results lies within b, it is not copied. The server calls free, unless it
// is nil, when it has finished with b, whether or not a reply was sent. Until then b must
// not change. free may run on any goroutine, and must not block.
//
// Only the latest Lend of a call saves a copy. What is borrowed from Args is always
// copied, since the server reuses it. A Call that a test has filled in never calls free.
func (c *Call) Lend(b []byte, free func()) {
	j := c.job
	if j == nil {
		return
	}
	if free != nil {
		j.loans = append(j.loans, free)
	}
	if j.conn != nil && !beginsIn(b, j.message) {
		c.Reply.SetAside(b, j.allocate)
	}
}

func beginsIn(part, whole []byte) bool {
	offset := uintptr(unsafe.Pointer(unsafe.SliceData(part))) - uintptr(unsafe.Pointer(unsafe.SliceData(whole)))
	return offset < uintptr(len(whole))
}

// Conn returns the connection that the call came on, or nil on UDP.
func (c *Call) Conn() *Conn {
	if c.job == nil {
		return nil
	}
	return c.job.conn
}

// Now is a cheap time.Now for quick handlers. Until the call detaches, it returns the time
// at which the call's batch was read. After that it returns the current time.
func (c *Call) Now() time.Time {
	if c.job == nil || c.job.detached() {
		return time.Now()
	}
	return c.job.readAt
}

// A Transport is a kind of socket.
type Transport uint8

// The transports.
const (
	UDP Transport = iota + 1
	TCP
	Unix
)

// String returns "udp", "tcp" or "unix".
func (t Transport) String() string {
	if t < UDP || t > Unix {
		return fmt.Sprintf("Transport(%d)", uint8(t))
	}
	return [...]string{UDP: "udp", TCP: "tcp", Unix: "unix"}[t]
}

// A Peer is where a call came from.
type Peer struct {
	Transport Transport

	// Addr is the client's address, and Local the one that it called. IPv4 is never
	// mapped into IPv6. Both are zero on a unix socket.
	Addr, Local netip.AddrPort

	// Conn differs for every connection in this process. It is 0 on UDP.
	Conn uint64

	// TLS is nil if the call came in clear text.
	TLS *tls.ConnectionState
}

// String returns the transport and the client's address, as in "udp 127.0.0.1:700".
func (p Peer) String() string {
	if !p.Addr.IsValid() {
		return fmt.Sprintf("%v #%d", p.Transport, p.Conn)
	}
	return fmt.Sprintf("%v %v", p.Transport, p.Addr)
}
