//go:build linux && !portable

package oncrpc_test

import (
	"context"
	"fmt"
	"net"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/hapax-rpc/hapax/internal/testenv"
	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/xdr"
)

func TestAWildcardSocketAnswersFromTheAddressThatWasCalled(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	for _, wildcard := range []string{"0.0.0.0:0", "[::]:0"} {
		r := newRig(t, &oncrpc.Server{Quick: true}).listen(wildcard)
		r.open()
		_, port, _ := net.SplitHostPort(r.address["udp"])
		hosts := []string{"127.0.0.7"}
		if wildcard[0] == '[' {
			hosts = append(hosts, "::1")
		}
		for _, host := range hosts {
			r.address["udp"] = net.JoinHostPort(host, port)
			p := r.dial("udp") // connected, so it hears no other address
			p.ping()
			p.send(message(1, procBlock, opaque("")))
			p.expect(1)
		}
	}
}

func TestAReservedPort(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	s := &oncrpc.Server{}
	s.Handle(1, 1, oncrpc.HandlerFunc(func(_ context.Context, call *oncrpc.Call) error {
		if call.Peer.Addr.Port() >= 1024 {
			return oncrpc.ErrAuthTooWeak
		}
		return nil
	}))
	r := start(t, s)
	for _, network := range []string{"udp", "tcp"} {
		for _, reserved := range []bool{true, false} {
			err := r.client(network, oncrpc.Dialer{ReservedPort: reserved}).Call(bounded(t), oncrpc.Proc{Program: 1, Version: 1}, nil, nil)
			if (err == nil) != reserved {
				t.Errorf("%s, reserved=%v: got %v", network, reserved, err)
			}
		}
	}
}

func TestRunningOutOfDescriptorsIsSurvived(t *testing.T) {
	if !testenv.Isolate(t) { // for a process of its own
		return
	}
	r := start(t, &oncrpc.Server{})
	established := r.dial("tcp")
	established.ping()
	must(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 64, Max: 64}))
	var hoard []*os.File
	for f, err := os.Open(os.DevNull); err == nil; f, err = os.Open(os.DevNull) {
		hoard = append(hoard, f)
	}
	hoard[0].Close()
	var waiting *peer
	eventually(t, "the last descriptor is ours", func() bool {
		conn, err := net.Dial("tcp", r.address["tcp"])
		if err == nil {
			waiting = newPeer(t, conn)
		}
		return err == nil
	})
	eventually(t, "accept fails", func() bool { return r.log.count("too many open files") > 0 })
	established.ping()
	for _, f := range hoard {
		f.Close()
	}
	waiting.ping()
}

func TestACallAllocatesNothingAtEitherEnd(t *testing.T) {
	testenv.CountsAllocations(t)
	each(t, networks, func(t *testing.T, network string, s *oncrpc.Server) {
		cred := oncrpc.Cred{Flavor: oncrpc.AuthSys, Machine: "box", GIDs: []uint32{1, 2}}
		c, ctx := start(t, s).client(network, oncrpc.Dialer{Cred: cred, Retransmit: time.Minute}), bounded(t)
		call := func() {
			must(t, c.Call(ctx, proc(procEcho),
				func(e *xdr.Encoder) { e.Opaque(zeros[:100], 100) },
				func(d *xdr.Decoder) { d.Borrow(); d.Opaque(100) }))
		}
		if n := testing.AllocsPerRun(500, call); n > 0 {
			t.Errorf("%v allocations a call", n)
		}
	})
}

func TestALargeEchoAllocatesLittle(t *testing.T) {
	testenv.CountsAllocations(t)
	each(t, []string{"tcp"}, func(t *testing.T, network string, s *oncrpc.Server) {
		defer debug.SetGCPercent(debug.SetGCPercent(-1)) // a collection empties the pools
		c, ctx := start(t, s).client(network, oncrpc.Dialer{}), bounded(t)
		const calls = 200
		var before, after runtime.MemStats
		for i := range 2 * calls {
			if i == calls {
				runtime.ReadMemStats(&before)
			}
			must(t, c.Call(ctx, proc(procEcho),
				func(e *xdr.Encoder) { e.Opaque(zeros[:1<<20], 1<<20) },
				func(d *xdr.Decoder) { d.Borrow(); d.Opaque(1 << 20) }))
		}
		runtime.ReadMemStats(&after)
		n := (after.TotalAlloc - before.TotalAlloc) / calls
		t.Logf("%d bytes a call", n)
		if n >= 64<<10 {
			t.Error("that is too many")
		}
	})
}

func TestLongADeadConnectionIsRedialled(t *testing.T) {
	testenv.Long(t)
	if !testenv.Isolate(t) {
		return
	}
	var runs atomic.Int32
	ports := make(chan uint16, 10)
	c := counting(t, "127.0.0.1:0", &runs, ports).client("tcp", oncrpc.Dialer{DeadAfter: time.Second})
	must(t, c.Call(bounded(t), counted, nil, nil))
	forgotten := <-ports
	command(t, "nft", fmt.Sprintf("add table ip nat; add chain ip nat in { type filter hook input priority 0; }; add rule ip nat in tcp sport %d drop", forgotten))
	must(t, c.Call(bounded(t), counted, nil, nil))
	if port := <-ports; port == forgotten || runs.Load() != 2 || c.Stats().Redials != 1 {
		t.Errorf("%d runs, from port %d and then %d, with %+v", runs.Load(), forgotten, port, c.Stats())
	}
}

func TestAPausedConnectionStillNoticesAHangUp(t *testing.T) {
	r := start(t, &oncrpc.Server{MaxCalls: 4})
	r.Handle(program, 3, oncrpc.HandlerFunc(func(_ context.Context, call *oncrpc.Call) error {
		<-call.Conn().Context().Done()
		return nil
	}))
	p := r.dial("unix")
	p.send(slices.Repeat([][]byte{messageTo(3, 1, 1, zeros[:1000])}, 100)...)
	must(t, p.Conn.(*net.UnixConn).CloseWrite())
	for range 100 {
		p.expect(1)
	}
}

func TestACallIsNotSentIntoAConnectionThatClosedWhileIdle(t *testing.T) {
	c, accept := impostor(t, oncrpc.Dialer{Resend: oncrpc.ResendNever})
	for range 2 {
		done := expectEcho(bounded(t), c, "")
		servers := make(chan *peer, 1)
		go func() { servers <- accept() }()
		select {
		case err := <-done:
			t.Fatalf("the call ended without a new connection: %v", err)
		case server := <-servers:
			server.send(replyTo(server.receive(), ""))
			must(t, <-done)
			server.Close()
		}
		time.Sleep(100 * time.Millisecond) // a link that was read just now is trusted
	}
}

func TestTheKernelDoesNotHideWhatAClientLeavesUnread(t *testing.T) {
	r := start(t, &oncrpc.Server{Quick: true})
	p := r.dial("tcp")
	must(t, p.Conn.(*net.TCPConn).SetReadBuffer(64<<10))
	p.send(message(1, procZeros, word(1<<20)))
	eventually(t, "the reply counts against MaxBuffered", func() bool { return r.Stats().Buffered > 512<<10 })
}
