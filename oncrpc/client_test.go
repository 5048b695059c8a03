package oncrpc_test

import (
	"bytes"
	"context"
	"errors"
	"net"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hapax-rpc/hapax/internal/testenv"
	"github.com/hapax-rpc/hapax/internal/wire"
	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/xdr"
)

// impostor returns a TCP client, and the means to play its server.
func impostor(t *testing.T, d oncrpc.Dialer) (c *oncrpc.Client, accept func() *peer) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	c = d.NewClient("tcp", l.Addr().String())
	t.Cleanup(func() { c.Close(); l.Close() })
	return c, func() *peer {
		conn, err := l.Accept()
		must(t, err)
		return newPeer(t, conn)
	}
}

func inBackground(f func() error) chan error {
	done := make(chan error, 1)
	go func() { done <- f() }()
	return done
}

// replyTo makes a successful reply to a call.
func replyTo(call []byte, text string) []byte {
	return slices.Concat(call[:4], wire.AppendSuccess(nil, 0)[4:], opaque(text))
}

// expectEcho starts a call whose result must be want.
func expectEcho(ctx context.Context, c *oncrpc.Client, want string) chan error {
	return inBackground(func() error {
		got, err := echo(ctx, c, procEcho, "")
		if err == nil && got != want {
			err = errors.New("got the reply " + got)
		}
		return err
	})
}

func TestTheSameBytesAreResentWithBackoff(t *testing.T) {
	server, err := net.ListenPacket("udp", "127.0.0.1:0")
	must(t, err)
	defer server.Close()
	const first = 4 * time.Millisecond
	c := (&oncrpc.Dialer{Retransmit: first}).NewClient("udp", server.LocalAddr().String())
	defer c.Close()
	sends, began := 0, time.Now()
	done := expectEcho(oncrpc.CountSends(bounded(t), &sends), c, "at last")

	var original []byte
	var client net.Addr
	for i := range 5 {
		buf := make([]byte, 100)
		n, from, err := server.ReadFrom(buf)
		must(t, err)
		if i == 0 {
			original, client = buf[:n], from
		} else if !bytes.Equal(buf[:n], original) || from.String() != client.String() {
			t.Fatalf("copy %d is %x from %v", i, buf[:n], from)
		}
	}
	if took := time.Since(began); took < (1+2+4+8)*first {
		t.Errorf("five copies came in %v", took)
	}
	server.WriteTo(replyTo(original, "at last"), client)
	must(t, <-done)
	if stats := c.Stats(); sends < 5 || stats.Retransmissions != uint64(sends-1) || stats.Calls != 1 {
		t.Errorf("counted %d sends, and %+v", sends, stats)
	}
}

func TestLateAndStrayRepliesAreIgnored(t *testing.T) {
	c, accept := impostor(t, oncrpc.Dialer{Retransmit: patience})
	ctx, giveUp := context.WithCancel(bounded(t))
	abandoned := expectEcho(ctx, c, "")
	server := accept()
	old := server.receive()
	giveUp()
	if err := <-abandoned; !errors.Is(err, oncrpc.ErrUnanswered) || !errors.Is(err, context.Canceled) {
		t.Errorf("giving up gave %v", err)
	}

	done := expectEcho(bounded(t), c, "right")
	call := server.receive()
	server.send(replyTo(old, "late"), nil, []byte("noise"), call, call[:4], replyTo(call, "right"), replyTo(call, "second"))
	must(t, <-done)
}

func TestARedialResendsFromTheSamePort(t *testing.T) {
	c, accept := impostor(t, oncrpc.Dialer{Retransmit: patience})
	done := expectEcho(bounded(t), c, "again")
	first := accept()
	call := first.receive()
	first.Close()
	second := accept()
	if got := second.receive(); !bytes.Equal(got, call) {
		t.Errorf("the call came back as %x", got)
	}
	if runtime.GOOS == "linux" && first.RemoteAddr().String() != second.RemoteAddr().String() {
		t.Errorf("it came from %v and then %v", first.RemoteAddr(), second.RemoteAddr())
	}
	second.send(replyTo(call, "again"))
	must(t, <-done)
	if n := c.Stats().Redials; n != 1 {
		t.Errorf("counted %d redials", n)
	}
}

func TestACallOutlastsARestartOfItsServer(t *testing.T) {
	for _, network := range []string{"udp", "tcp"} {
		r := newRig(t, &oncrpc.Server{}).listen(testenv.LastingAddress(t))
		c := r.client(network, oncrpc.Dialer{Retransmit: time.Millisecond})
		must(t, <-expectEcho(bounded(t), c, ""))
		must(t, r.Shutdown(bounded(t)))

		brief, cancel := context.WithTimeout(context.Background(), 50*time.Millisecond)
		if err := <-expectEcho(brief, c, ""); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("%s: something other than the deadline ended the call: %v", network, err)
		}
		cancel()
		done := expectEcho(bounded(t), c, "")
		newRig(t, &oncrpc.Server{}).listen(r.address[network])
		must(t, <-done)
	}
}

func TestCloseFreesThePortAtOnce(t *testing.T) {
	address := testenv.LastingAddress(t)
	for range 20 {
		r := newRig(t, &oncrpc.Server{}).listen(address)
		r.dial("udp").ping()
		r.dial("tcp").ping()
		r.Close()
	}
}

func TestAServerThatWasNeverThereIsReportedAtOnce(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Go has Windows hide a refused datagram")
	}
	r := start(t, &oncrpc.Server{})
	eventually(t, "it serves", func() bool { return <-expectEcho(bounded(t), r.client("udp", oncrpc.Dialer{}), "") == nil })
	r.dial("tcp").ping()
	r.dial("unix").ping()
	must(t, r.Shutdown(bounded(t)))
	for _, network := range networks {
		c := r.client(network, oncrpc.Dialer{Retransmit: patience})
		for range 2 {
			if err := <-expectEcho(bounded(t), c, ""); !errors.Is(err, oncrpc.ErrNotSent) || errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("%s: got %v", network, err)
			}
		}
	}
	if _, err := oncrpc.Dial(bounded(t), "tcp", r.address["tcp"]); err == nil {
		t.Error("Dial succeeded")
	}
}

func TestCallsThatCannotBeSent(t *testing.T) {
	r := start(t, &oncrpc.Server{})
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	closed := r.client("tcp", oncrpc.Dialer{})
	closed.Close()
	for cause, err := range map[error]error{
		context.Canceled: r.client("tcp", oncrpc.Dialer{}).Call(ended, proc(procBlock), nil, nil),
		net.ErrClosed:    closed.Call(bounded(t), proc(procBlock), nil, nil),
		xdr.ErrBound: r.client("tcp", oncrpc.Dialer{Cred: oncrpc.Cred{Flavor: oncrpc.AuthSys, GIDs: make([]uint32, 17)}}).
			Call(bounded(t), proc(procBlock), nil, nil),
		xdr.ErrValue: r.client("tcp", oncrpc.Dialer{}).Call(bounded(t), proc(procBlock), func(e *xdr.Encoder) { e.Fail(xdr.ErrValue) }, nil),
	} {
		if !errors.Is(err, oncrpc.ErrNotSent) || !errors.Is(err, cause) {
			t.Errorf("got %v, want it not sent because of %v", err, cause)
		}
	}
}

func TestCloseEndsTheCallsInFlight(t *testing.T) {
	for _, network := range networks {
		r := start(t, &oncrpc.Server{})
		c := r.client(network, oncrpc.Dialer{})
		done := inBackground(func() error { _, err := echo(bounded(t), c, procBlock, ""); return err })
		<-r.entered
		c.Close()
		if err := <-done; !errors.Is(err, oncrpc.ErrUnanswered) || !errors.Is(err, net.ErrClosed) {
			t.Errorf("%s: got %v", network, err)
		}
	}
}

func TestAServerThatDoesNotReadCannotHoldACaller(t *testing.T) {
	c, _ := impostor(t, oncrpc.Dialer{})
	large := strings.Repeat("x", 1<<20)
	for range 100 {
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Millisecond)
		_, err := echo(ctx, c, procEcho, large)
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("got %v", err)
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), 50*time.Millisecond)
	defer cancel()
	if _, err := echo(ctx, c, procEcho, large); !errors.Is(err, oncrpc.ErrNotSent) {
		t.Errorf("calls still queue after 100 MiB: %v", err)
	}
}

func TestBadReplies(t *testing.T) {
	r := start(t, &oncrpc.Server{})
	c := r.client("tcp", oncrpc.Dialer{MaxRecord: 1000})
	bystander := inBackground(func() error { _, err := echo(bounded(t), c, procBlock, ""); return err })
	<-r.entered
	err := c.Call(bounded(t), proc(procZeros), func(e *xdr.Encoder) { e.Uint32(1000) }, nil)
	if !errors.Is(err, oncrpc.ErrTooLarge) || !errors.Is(err, oncrpc.ErrUnanswered) {
		t.Errorf("a reply over the limit gave %v", err)
	}
	r.open()
	must(t, <-bystander)
	if err := c.Call(bounded(t), proc(procNull), nil, func(d *xdr.Decoder) { d.Uint32() }); !errors.Is(err, xdr.ErrShort) {
		t.Errorf("missing results gave %v", err)
	}
}

func TestXIDsStartAtRandom(t *testing.T) {
	seen := map[string]bool{}
	for range 3 {
		c, accept := impostor(t, oncrpc.Dialer{})
		done := expectEcho(bounded(t), c, "")
		seen[string(accept().receive()[:4])] = true
		c.Close()
		<-done
	}
	if len(seen) == 1 {
		t.Error("three clients began with the same XID")
	}
}

func TestACallerThatWaitsToSendKeepsReading(t *testing.T) {
	c, accept := impostor(t, oncrpc.Dialer{Retransmit: patience})
	large := strings.Repeat("x", 1<<20)
	for full := 0; full < 5; {
		ctx, cancel := context.WithTimeout(context.Background(), 10*time.Millisecond)
		if _, err := echo(ctx, c, procEcho, large); errors.Is(err, oncrpc.ErrNotSent) {
			full++
		}
		cancel()
	}
	server := accept()
	server.send(replyTo(zeros[:4], "late")) // after which nobody has reason to read
	time.Sleep(20 * time.Millisecond)

	done := expectEcho(bounded(t), c, "at last")
	for range 32 { // like any server, it reads no more until its replies are taken
		server.send(replyTo(zeros[:4], large))
	}
	call := server.receive()
	for len(call) > len(large) {
		call = server.receive()
	}
	server.send(replyTo(call, "at last"))
	must(t, <-done)
}
