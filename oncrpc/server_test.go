package oncrpc_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hapax-rpc/hapax/internal/testenv"
	"github.com/hapax-rpc/hapax/internal/wire"
	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/xdr"
)

func TestConcurrentCallsGetTheirOwnReplies(t *testing.T) {
	each(t, networks, func(t *testing.T, network string, s *oncrpc.Server) {
		r := start(t, s)
		r.open()
		var callers sync.WaitGroup
		for i := range 4 {
			c := r.client(network, oncrpc.Dialer{})
			for j := range 16 {
				callers.Go(func() {
					for k := range 30 {
						text := fmt.Sprint(i, j, k, strings.Repeat(".", k%3*3000))
						if got, err := echo(bounded(t), c, []uint32{procEcho, procBlock}[k%2], text); got != text {
							t.Errorf("got %.20q, %v; want %.20q", got, err, text)
						}
					}
				})
			}
		}
		callers.Wait()
	})
}

func TestIPv6(t *testing.T) {
	l, err := net.Listen("tcp", "[::1]:0")
	if err != nil {
		testenv.Missing(t, "no IPv6: %v", err)
	}
	l.Close()
	r := newRig(t, &oncrpc.Server{Allow: []netip.Prefix{netip.MustParsePrefix("::1/128")}}).listen("[::1]:0")
	r.dial("udp").ping()
	r.dial("tcp").ping()
}

func TestADetachedCallHoldsNobodyUpAndKeepsItsArguments(t *testing.T) {
	each(t, networks, func(t *testing.T, network string, s *oncrpc.Server) {
		r := start(t, s)
		p := r.dial(network)
		p.send(message(1, procBlock, opaque("slow")), message(2, procEcho, opaque("fast")))
		p.expect(2)
		p.send(message(3, procEcho, opaque("over the same buffer")))
		p.expect(3)
		r.open()
		if got := p.expect(1); !bytes.Equal(got, opaque("slow")) {
			t.Errorf("got %q", got)
		}
	})
}

func TestAPanicIsSystemErrAndALogLine(t *testing.T) {
	each(t, networks, func(t *testing.T, network string, s *oncrpc.Server) {
		r := start(t, s)
		c := r.client(network, oncrpc.Dialer{Retransmit: patience})
		for range 20 {
			if err := c.Call(bounded(t), proc(procPanic), nil, nil); !errors.Is(err, oncrpc.ErrSystem) {
				t.Fatalf("got %v", err)
			}
		}
		if n := r.log.count("on purpose"); n != 5 {
			t.Errorf("20 panics gave %d log lines", n)
		}
	})
}

func TestTheBoundOnUDPReplies(t *testing.T) {
	c := start(t, &oncrpc.Server{}).client("udp", oncrpc.Dialer{})
	for size, want := range map[uint32]error{8800 - 24: nil, 8800 - 20: oncrpc.ErrSystem} {
		if err := c.Call(bounded(t), proc(procZeros), func(e *xdr.Encoder) { e.Uint32(size) }, nil); !errors.Is(err, want) {
			t.Errorf("%d bytes of results: got %v, want %v", size, err, want)
		}
	}
}

func TestACallMayFillADatagram(t *testing.T) {
	c := start(t, &oncrpc.Server{}).client("udp", oncrpc.Dialer{})
	for size, want := range map[int]error{65464: nil, 65468: oncrpc.ErrTooLarge} {
		if err := c.Call(bounded(t), proc(procNull), func(e *xdr.Encoder) { e.FixedOpaque(zeros[:size]) }, nil); !errors.Is(err, want) {
			t.Errorf("%d bytes of arguments: got %v, want %v", size, err, want)
		}
	}
}

func TestARecordMayComeInAnyPieces(t *testing.T) {
	each(t, streams, func(t *testing.T, network string, s *oncrpc.Server) {
		p := start(t, s).dial(network)
		var stream []byte
		for piece := range slices.Chunk(message(5, procEcho, opaque("in pieces")), 7) {
			stream = slices.Concat(stream, word(0), word(uint32(len(piece))), piece)
		}
		for _, b := range wire.AppendRecord(stream, nil) {
			p.write([]byte{b})
		}
		if got := p.expect(5); !bytes.Equal(got, opaque("in pieces")) {
			t.Errorf("got %q", got)
		}
	})
}

func TestRepliesFollowAHalfClose(t *testing.T) {
	each(t, streams, func(t *testing.T, network string, s *oncrpc.Server) {
		r := start(t, s)
		p := r.dial(network)
		p.send(message(1, procBlock, opaque("")), message(2, procNull, nil))
		must(t, p.Conn.(interface{ CloseWrite() error }).CloseWrite())
		p.expect(2)
		r.dial(network).ping() // time for the server to see the end of the input
		r.open()
		p.expect(1)
		p.expectClose()
	})
}

type countingListener struct {
	net.Listener
	writes atomic.Int32
}

type countingConn struct {
	net.Conn
	writes *atomic.Int32
}

func (l *countingListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return countingConn{conn, &l.writes}, err
}

func (c countingConn) Write(b []byte) (int, error) {
	c.writes.Add(1)
	return c.Conn.Write(b)
}

func TestTheRepliesToOneReadLeaveInOneWrite(t *testing.T) {
	inner, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	r, l := newRig(t, &oncrpc.Server{Quick: true}), &countingListener{Listener: inner}
	r.address["tcp"] = l.Addr().String()
	go r.Serve(l)
	defer r.Close()

	p := r.dial("tcp")
	p.send(slices.Repeat([][]byte{message(1, procNull, nil)}, 20)...)
	for range 20 {
		p.expect(1)
	}
	if n := l.writes.Load(); n != 1 {
		t.Errorf("20 replies took %d writes", n)
	}
}

func TestShutdownFinishesTheCallsInHand(t *testing.T) {
	each(t, networks, func(t *testing.T, network string, s *oncrpc.Server) {
		r := start(t, s)
		idle, p := r.dial("tcp"), r.dial(network)
		idle.ping()
		p.send(message(1, procBlock, opaque("")))
		<-r.entered
		done := inBackground(func() error { return r.Shutdown(bounded(t)) })
		idle.expectClose()
		idle.Close()
		if len(done) > 0 {
			t.Error("Shutdown did not wait")
		}
		r.open()
		p.expect(1)
		p.Close()
		must(t, <-done)
	})
}

func TestShutdownEndsHandlersWhenItsTimeIsUp(t *testing.T) {
	r := start(t, &oncrpc.Server{})
	r.dial("tcp").send(message(1, procBlock, opaque("")))
	<-r.entered
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	if err := r.Shutdown(ctx); err != context.Canceled {
		t.Errorf("got %v", err)
	}
	eventually(t, "the handler returns", func() bool { return r.Stats() == oncrpc.ServerStats{} })
	if err := r.ListenAndServe("127.0.0.1:0"); err != oncrpc.ErrServerClosed {
		t.Errorf("serving again gave %v", err)
	}
}

func TestOnlyAllowedClientsAreHeard(t *testing.T) {
	r := start(t, &oncrpc.Server{Allow: []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24")}})
	datagrams := r.dial("udp")
	datagrams.send(message(1, procBlock, opaque("")))
	r.dial("tcp").expectClose()
	r.dial("unix").ping()
	datagrams.SetReadDeadline(time.Now().Add(50 * time.Millisecond))
	if m, err := datagrams.next(); err == nil || len(r.entered) > 0 {
		t.Errorf("a stranger's call ran, and got %x", m)
	}
}

type recorder chan string

func (r recorder) Closed(p oncrpc.Peer) { r <- "closed " + p.Transport.String() }

func (r recorder) Observe(x *oncrpc.Exchange) {
	r <- fmt.Sprintf("%d %d %s: %d %d %d", x.XID, x.Proc.Procedure, x.Outcome, len(x.Call), len(x.Reply), len(x.Results))
}

func TestAnObserverSeesEachExchange(t *testing.T) {
	seen := make(recorder, 10)
	p := start(t, &oncrpc.Server{Quick: true, Observer: seen}).dial("tcp")
	p.send(message(1, procEcho, opaque("abc")), message(2, 99, nil), message(3, procRefuse, word(5)))
	must(t, p.Conn.(*net.TCPConn).CloseWrite())
	for _, want := range []string{"1 1 executed: 48 32 8", "2 99 refused PROC_UNAVAIL: 40 24 0", "3 4 refused AUTH_TOOWEAK: 44 20 0", "closed tcp"} {
		if got := <-seen; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
