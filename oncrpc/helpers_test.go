package oncrpc_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/hapax-rpc/hapax/internal/wire"
	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/xdr"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const program, version = 0x20000099, 2

const (
	procNull   = iota
	procEcho   // returns its opaque argument
	procUID    // returns the caller's uid
	procFail   // returns an error
	procRefuse // refuses the caller with the auth_stat in its argument
	procPanic
	procBlock     // detaches, waits for the gate, and echoes
	procZeros     // returns as many zeros as its argument says
	procLateZeros // the same, after the gate
	procReserve   // the same, once it has reserved the room and entered
)

// patience bounds a wait that ends much sooner unless the test is failing.
const patience = 30 * time.Second

var (
	networks = []string{"udp", "tcp", "unix"}
	streams  = networks[1:]
)

// A rig is a server of the test program on real sockets.
type rig struct {
	*oncrpc.Server
	t       testing.TB
	address map[string]string
	entered chan struct{} // procBlock or procReserve has begun
	gate    chan struct{}
	open    func() // lets procBlock finish
	log     logBuffer
}

func newRig(t testing.TB, s *oncrpc.Server) *rig {
	r := &rig{Server: s, t: t, address: map[string]string{}, entered: make(chan struct{}, 10000), gate: make(chan struct{})}
	r.open = sync.OnceFunc(func() { close(r.gate) })
	s.Logger = slog.New(slog.NewTextHandler(&r.log, nil))
	s.Handle(program, version, r)
	s.Handle(program, 4, r)
	return r
}

func start(t testing.TB, s *oncrpc.Server) *rig { return newRig(t, s).listen("127.0.0.1:0") }

func (r *rig) listen(address string) *rig {
	stream, packets, err := oncrpc.Listen(address)
	must(r.t, err)
	dir, err := os.MkdirTemp("", "rpc") // t.TempDir can be too long for a socket
	must(r.t, err)
	local, err := net.Listen("unix", filepath.Join(dir, "s"))
	must(r.t, err)
	r.address["udp"], r.address["tcp"], r.address["unix"] = packets.LocalAddr().String(), stream.Addr().String(), local.Addr().String()

	ended := make(chan error, 3)
	go func() { ended <- r.Serve(stream) }()
	go func() { ended <- r.Serve(local) }()
	go func() { ended <- r.ServePacket(packets) }()
	r.t.Cleanup(func() {
		r.Close()
		for range 3 {
			if err := <-ended; err != oncrpc.ErrServerClosed {
				r.t.Errorf("serving ended with %v", err)
			}
		}
		os.RemoveAll(dir)
	})
	return r
}

func (r *rig) ServeRPC(ctx context.Context, call *oncrpc.Call) error {
	call.Args.Borrow()
	switch call.Proc.Procedure {
	case procNull:
	case procEcho:
		call.Reply.Opaque(call.Args.Opaque(xdr.Unbounded), xdr.Unbounded)
	case procUID:
		call.Reply.Uint32(call.Cred.UID)
	case procFail:
		return errors.New("out of luck")
	case procRefuse:
		return &oncrpc.Error{Status: oncrpc.AuthError, Auth: oncrpc.AuthStatus(call.Args.Uint32())}
	case procPanic:
		call.Reply.Uint32(1)
		panic("on purpose")
	case procBlock:
		borrowed := call.Args.Opaque(xdr.Unbounded)
		if !call.Detach() {
			return oncrpc.ErrDrop
		}
		r.entered <- struct{}{}
		select {
		case <-r.gate:
		case <-ctx.Done():
		}
		call.Reply.Opaque(borrowed, xdr.Unbounded)
	case procReserve:
		n := call.Args.Uint32()
		if !call.Detach() || !call.Reserve(int(n)) {
			return oncrpc.ErrDrop
		}
		r.entered <- struct{}{}
		<-r.gate
		call.Reply.FixedOpaque(zeros[:n])
	case procLateZeros:
		<-r.gate
		fallthrough
	case procZeros:
		call.Reply.FixedOpaque(zeros[:call.Args.Uint32()])
	default:
		return oncrpc.ErrProcUnavail
	}
	if call.Args.Err() != nil {
		return oncrpc.ErrGarbageArgs
	}
	return nil
}

var zeros [4 << 20]byte

func (r *rig) client(network string, d oncrpc.Dialer) *oncrpc.Client {
	c := d.NewClient(network, r.address[network])
	r.t.Cleanup(func() { c.Close() })
	return c
}

// A peer speaks to a server, or for one, in raw messages.
type peer struct {
	net.Conn
	t       testing.TB
	records wire.Splitter
	buf     []byte
	unread  []byte
}

func newPeer(t testing.TB, conn net.Conn) *peer {
	t.Cleanup(func() { conn.Close() })
	conn.SetDeadline(time.Now().Add(patience))
	return &peer{Conn: conn, t: t, records: wire.Splitter{Max: 8 << 20}}
}

func (r *rig) dial(network string) *peer {
	conn, err := net.Dial(network, r.address[network])
	must(r.t, err)
	return newPeer(r.t, conn)
}

func (p *peer) isDatagram() bool { return p.LocalAddr().Network() == "udp" }

func (p *peer) write(b []byte) {
	p.t.Helper()
	_, err := p.Write(b)
	must(p.t, err)
}

// send sends messages; on a stream, in one write.
func (p *peer) send(messages ...[]byte) {
	p.t.Helper()
	if !p.isDatagram() {
		messages = [][]byte{records(messages...)}
	}
	for _, m := range messages {
		p.write(m)
	}
}

func (p *peer) next() ([]byte, error) {
	if p.buf == nil {
		p.buf = make([]byte, 1<<16)
	}
	for {
		record, rest, err := p.records.Next(p.unread)
		p.unread = rest
		if record != nil || err != nil {
			return bytes.Clone(record), err
		}
		n, err := p.Read(p.buf)
		if err != nil || p.isDatagram() {
			return bytes.Clone(p.buf[:n]), err
		}
		p.unread = p.buf[:n]
	}
}

func (p *peer) receive() []byte {
	p.t.Helper()
	message, err := p.next()
	must(p.t, err)
	return message
}

// expect checks that the next message is a success with this XID, and returns its results.
func (p *peer) expect(xid uint32) []byte {
	p.t.Helper()
	reply, err := wire.ParseReply(p.receive())
	if err != nil || !reply.OK() || reply.XID != xid {
		p.t.Fatalf("got %+v, %v; want a success with XID %d", reply, err, xid)
	}
	return reply.Results
}

func (p *peer) ping() {
	p.t.Helper()
	p.send(message(777, procNull, nil))
	p.expect(777)
}

func (p *peer) expectClose() {
	p.t.Helper()
	if m, err := p.next(); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		p.t.Fatalf("got %x, %v; want the connection closed", m, err)
	}
}

func message(xid, procedure uint32, args []byte) []byte {
	return messageTo(version, xid, procedure, args)
}

func messageTo(version, xid, procedure uint32, args []byte) []byte {
	b, _ := xdr.Append(nil, &wire.Call{XID: xid, Program: program, Version: version, Procedure: procedure, Args: args})
	return b
}

func records(messages ...[]byte) (stream []byte) {
	for _, m := range messages {
		stream = wire.AppendRecord(stream, m)
	}
	return stream
}

func opaque(s string) []byte {
	var e xdr.Encoder
	e.String(s, xdr.Unbounded)
	return e.Bytes()
}

func word(n uint32) []byte { return []byte{byte(n >> 24), byte(n >> 16), byte(n >> 8), byte(n)} }

func proc(n uint32) oncrpc.Proc { return oncrpc.Proc{Program: program, Version: version, Procedure: n} }

// echo makes a call whose argument and result are strings.
func echo(ctx context.Context, c *oncrpc.Client, procedure uint32, text string) (result string, err error) {
	err = c.Call(ctx, proc(procedure),
		func(e *xdr.Encoder) { e.String(text, xdr.Unbounded) },
		func(d *xdr.Decoder) { result = d.String(xdr.Unbounded) })
	return result, err
}

func bounded(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	t.Cleanup(cancel)
	return ctx
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// eventually waits for something that the other end of a real socket will bring about.
func eventually(t testing.TB, what string, happened func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !happened(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("still waiting until %s", what)
		}
	}
}

// each runs a test on each of the networks, with quick handlers and with ordinary ones.
func each(t *testing.T, networks []string, test func(t *testing.T, network string, s *oncrpc.Server)) {
	for _, network := range networks {
		t.Run(network, func(t *testing.T) { test(t, network, &oncrpc.Server{}) })
		t.Run(network+"-quick", func(t *testing.T) { test(t, network, &oncrpc.Server{Quick: true}) })
	}
}

type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *logBuffer) Write(b []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(b)
}

func (l *logBuffer) count(text string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Count(l.text.String(), text)
}

// pipes is a listener without sockets, for tests under synctest's clock.
type pipes struct {
	conns chan net.Conn
	close func()
}

func (r *rig) listenOnPipes() (dial func() *peer) {
	p := &pipes{conns: make(chan net.Conn)}
	p.close = sync.OnceFunc(func() { close(p.conns) })
	go r.Serve(p)
	r.t.Cleanup(func() { r.Close() })
	return func() *peer {
		client, server := net.Pipe()
		p.conns <- server
		c := newPeer(r.t, client)
		c.SetDeadline(time.Time{})
		return c
	}
}

func (p *pipes) Accept() (net.Conn, error) {
	if c, ok := <-p.conns; ok {
		return c, nil
	}
	return nil, io.ErrClosedPipe
}

func (p *pipes) Close() error   { p.close(); return nil }
func (p *pipes) Addr() net.Addr { return &net.TCPAddr{} }
