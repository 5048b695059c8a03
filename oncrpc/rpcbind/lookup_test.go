package rpcbind

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/netip"
	"sync"
	"testing"
	"time"

	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/oncrpc/rpcbind/internal/prot"
)

func failing(err error) oncrpc.HandlerFunc {
	return func(context.Context, *oncrpc.Call) error { return err }
}

func saying(address string) oncrpc.HandlerFunc {
	return func(_ context.Context, call *oncrpc.Call) error {
		call.Reply.String(address, 100)
		return nil
	}
}

// mockPortmapper serves versions 3 and 4 with newer. A nil older is a good version 2, with program at port 1025.
func mockPortmapper(t *testing.T, newer, older oncrpc.Handler) string {
	if older == nil {
		p := new(portmapper)
		for _, e := range entriesAt(program, 1, netip.MustParseAddrPort("0.0.0.0:1025")) {
			p.table.set(e)
		}
		older = prot.NewV2Handler(p)
	}
	server := new(oncrpc.Server)
	server.Handle(prot.PROGRAM, prot.V2, older)
	server.Handle(prot.PROGRAM, prot.V3, newer)
	server.Handle(prot.PROGRAM, prot.V4, newer)
	return serve(t, server).String()
}

func expectLookup(t *testing.T, network, host, want string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	if addr, err := Lookup(ctx, network, host, program, 1); err != nil || addr.String() != want {
		t.Errorf("%s: got %v, %v; want %s", network, addr, err, want)
	}
}

// together returns a t.Run for cases that only wait, and so need not take turns as
// parallel ones do. The test must defer wait.
func together(t *testing.T) (run func(string, func(*testing.T)), wait func()) {
	var all sync.WaitGroup
	return func(name string, test func(*testing.T)) { all.Go(func() { t.Run(name, test) }) }, all.Wait
}

func TestVersion2FollowsEveryFailure(t *testing.T) {
	t.Parallel()
	run, wait := together(t)
	defer wait()
	for name, newer := range map[string]oncrpc.HandlerFunc{
		"silence":           failing(oncrpc.ErrDrop),
		"no such procedure": failing(oncrpc.ErrProcUnavail),
		"garbage arguments": failing(oncrpc.ErrGarbageArgs),
		"system error":      failing(oncrpc.ErrSystem),
		"denial":            failing(oncrpc.ErrAuthTooWeak),
		"no results":        failing(nil),
		"an empty table":    saying(""),
		"port 0":            saying("127.0.0.1.0.0"),
		"no address":        saying("instrument"),
	} {
		for _, network := range []string{"tcp", "udp"} {
			run(name, func(t *testing.T) { expectLookup(t, network, mockPortmapper(t, newer, nil), "127.0.0.1:1025") })
		}
	}
}

// A small device serves one connection at a time, and a call that it does not know may spoil that one.
func TestVersion2GetsAFreshConnection(t *testing.T) {
	t.Parallel()
	run, wait := together(t)
	defer wait()
	for name, spoil := range map[string]func(net.Conn){
		"it hangs up":   func(net.Conn) {},
		"it goes deaf":  func(conn net.Conn) { io.Copy(io.Discard, conn) },
		"it sends junk": func(conn net.Conn) { conn.Write([]byte("\x00\x00\x10\x00?")); io.Copy(io.Discard, conn) },
	} {
		run(name, func(t *testing.T) {
			listener, err := net.Listen("tcp", "127.0.0.1:0")
			if err != nil {
				t.Fatal(err)
			}
			defer listener.Close()
			go func() {
				for {
					conn, err := listener.Accept()
					if err != nil {
						return
					}
					var call [15]uint32 // the record mark, the header and a mapping
					if binary.Read(conn, binary.BigEndian, &call) == nil && call[5] == 2 {
						binary.Write(conn, binary.BigEndian, []uint32{1<<31 | 28, call[1], 1, 0, 0, 0, 0, 1025})
					} else {
						spoil(conn)
					}
					conn.Close()
				}
			}()
			expectLookup(t, "tcp", listener.Addr().String(), "127.0.0.1:1025")
		})
	}
}

func TestNewerVersionsLeaveMostOfTheDeadline(t *testing.T) {
	deadline := time.Now().Add(3 * time.Second)
	ctx, cancel := context.WithDeadline(t.Context(), deadline)
	defer cancel()
	began := time.Now()
	step, cancel := impatient(ctx)
	defer cancel()
	if end, _ := step.Deadline(); end.After(time.Now().Add(deadline.Sub(began) / 6)) {
		t.Errorf("a step may take until %v before the deadline", deadline.Sub(end))
	}
}

func TestASlowVersion4IsAskedAgain(t *testing.T) {
	t.Parallel()
	askedOlder := make(chan struct{})
	older := oncrpc.HandlerFunc(func(context.Context, *oncrpc.Call) error {
		close(askedOlder)
		return oncrpc.ErrProgUnavail
	})
	slow := oncrpc.HandlerFunc(func(ctx context.Context, call *oncrpc.Call) error {
		select {
		case <-askedOlder:
		case <-ctx.Done():
		}
		return saying("127.0.0.1.4.2")(ctx, call)
	})
	expectLookup(t, "tcp", mockPortmapper(t, slow, older), "127.0.0.1:1026")
}

func TestNotRegisteredOutlastsOtherFailures(t *testing.T) {
	t.Parallel()
	host := mockPortmapper(t, saying(""), failing(oncrpc.ErrDrop))
	if _, err := Lookup(t.Context(), "udp", host, program, 1); !errors.Is(err, ErrNotRegistered) {
		t.Error(err)
	}
}

// answerFromElsewhere answers each call with results, from another socket than was called.
func answerFromElsewhere(t *testing.T, results ...uint32) string {
	var sockets [2]net.PacketConn
	for i := range sockets {
		socket, err := net.ListenPacket("udp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { socket.Close() })
		sockets[i] = socket
	}
	go func() {
		for call := make([]byte, 100); ; {
			_, from, err := sockets[0].ReadFrom(call)
			if err != nil {
				return
			}
			reply, _ := binary.Append(call[:4:4], binary.BigEndian, append([]uint32{1, 0, 0, 0, 0}, results...))
			sockets[1].WriteTo(reply, from)
		}
	}()
	return sockets[0].LocalAddr().String()
}

func TestAnySource(t *testing.T) {
	t.Parallel()
	host := answerFromElsewhere(t, 1025)
	d := Dialer{RPC: oncrpc.Dialer{AnySource: true}}
	if addr, err := d.Lookup(t.Context(), "udp", host, program, 1); err != nil || addr.Port() != 1025 {
		t.Errorf("asked for: %v, %v", addr, err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer cancel()
	if addr, err := Lookup(ctx, "udp", host, program, 1); err == nil {
		t.Errorf("not asked for: %v", addr)
	}
}

func TestDumpFallsBackToo(t *testing.T) {
	entries, err := dial(t, "tcp", mockPortmapper(t, failing(oncrpc.ErrProcUnavail), nil)).Dump(t.Context())
	if len(entries) != 2 || err != nil {
		t.Errorf("got %v, %v", entries, err)
	}
}

func TestRepliesThatLeadNowhereAreErrors(t *testing.T) {
	port65537 := oncrpc.HandlerFunc(func(_ context.Context, call *oncrpc.Call) error {
		call.Reply.Uint32(1<<16 + 1)
		return nil
	})
	c := dial(t, "tcp", mockPortmapper(t, failing(oncrpc.ErrProgUnavail), port65537))
	if addr, err := c.Lookup(t.Context(), program, 1); err == nil {
		t.Errorf("port 65537 gave %v", addr)
	}
	if err := c.Ping(t.Context(), Entry{NetID: "ticots", Address: t.TempDir()}); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("a ping on an unknown transport: %v", err)
	}
	remote := Client{host: netip.MustParseAddr("192.0.2.1")}
	if addr, err := remote.parseAnswer(program, "::.4.1"); err == nil {
		t.Errorf("a wildcard of the other family gave %v", addr)
	}
}

func TestVersion2IsNotAskedForAPortOfIPv6(t *testing.T) {
	c := dial(t, "tcp", mockPortmapper(t, saying(""), nil))
	c.host = netip.IPv6Loopback()
	if addr, err := c.Lookup(t.Context(), program, 1); !errors.Is(err, ErrNotRegistered) {
		t.Errorf("got %v, %v", addr, err)
	}
}

func TestARefusalShowsThatAnAddressCanBeReached(t *testing.T) {
	addr := serve(t, new(oncrpc.Server))
	c := dial(t, "udp", addr.String())
	err := oncrpc.ErrUnanswered
	for try := 0; try < 30 && errors.Is(err, oncrpc.ErrUnanswered); try++ { // a probe is impatient
		err = c.probe(t.Context(), addr, oncrpc.Proc{Program: program})
	}
	if err != nil {
		t.Error(err)
	}
}
