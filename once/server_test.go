package once_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"testing"
	"time"

	"github.com/hapax-rpc/hapax/internal/envelope"
	"github.com/hapax-rpc/hapax/once"
	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/oncrpc/fault"
	"github.com/hapax-rpc/hapax/xdr"
)

func listen(t *testing.T, server *oncrpc.Server) string {
	tcp, udp, err := oncrpc.Listen("127.0.0.1:0")
	check(t, err)
	go server.Serve(tcp)
	go server.ServePacket(udp)
	t.Cleanup(func() { server.Close() })
	return tcp.Addr().String()
}

func addThrough(t *testing.T, dialer oncrpc.Dialer, network, address string) (uint32, error) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	rpc := dialer.NewClient(network, address)
	defer rpc.Close()
	r := oncrpc.Request{Proc: add, Args: word(1)}
	err := rpc.Do(ctx, &r)
	return firstWord(r.Results), err
}

func TestOverSockets(t *testing.T) {
	for name, test := range map[string]struct {
		session bool
		network string
		rules   []string
	}{
		"stock on UDP":   {false, "udp", []string{"drop reply first=2", "duplicate call"}},
		"stock on TCP":   {false, "tcp", []string{"drop reply first=2", "duplicate call"}},
		"session on UDP": {true, "udp", []string{"drop reply proc=4 first=2", "new-port call", "new-xid call"}},
		"session on TCP": {true, "tcp", []string{"reset reply proc=4 first=2", "new-xid call"}},
	} {
		t.Run(name, func(t *testing.T) {
			for _, quick := range []bool{false, true} {
				r := &rig{t: t}
				s := r.newServer(once.Config{})
				s.Quick = quick
				proxy, err := fault.Listen("127.0.0.1:0", listen(t, s.Server), fault.Config{Rules: fault.MustParseRules(test.rules...)})
				check(t, err)
				defer proxy.Close()
				dialer := oncrpc.Dialer{Retransmit: 5 * time.Millisecond}
				if test.session {
					dialer.Intercept = new(once.Sessions).Intercept
				}
				wantTotal(t, 1)(addThrough(t, dialer, test.network, proxy.Addr().String()))
				r.want(1, 1)
			}
		})
	}
}

func TestServerWithoutAGuardRunsNothing(t *testing.T) {
	r := &rig{t: t}
	server := &oncrpc.Server{Logger: slog.New(slog.DiscardHandler)}
	server.Handle(add.Program, add.Version, r)
	_, err := addThrough(t, oncrpc.Dialer{Intercept: new(once.Sessions).Intercept}, "tcp", listen(t, server))
	wantError(t, err, once.ErrUnsupported)
	wantNotSent(t, err)
	r.want(0, 0)
}

func TestCallStopsWaitingWhenItsClientIsGone(t *testing.T) {
	r := &rig{t: t}
	r.down.Store(true)
	s := r.newServer(once.Config{})
	rpc := new(oncrpc.Dialer).NewClient("tcp", listen(t, s.Server))
	go rpc.Do(t.Context(), &oncrpc.Request{Proc: add, Args: word(1)})
	awaitCalls := func(n int) {
		for deadline := time.Now().Add(time.Minute); s.Stats().Calls != n; time.Sleep(time.Millisecond) {
			if time.Now().After(deadline) {
				t.Fatalf("the server never has %d calls", n)
			}
		}
	}
	awaitCalls(1)
	rpc.Close()
	awaitCalls(0)
}

func TestStockClientIsToldWhenItsCallIsGivenUp(t *testing.T) {
	r := &rig{t: t}
	s := r.newServer(once.Config{TTL: time.Nanosecond})
	r.lostCommits.Store(1) // so that the call pauses, however coarse the clock
	_, err := addThrough(t, oncrpc.Dialer{NoRedial: true}, "tcp", listen(t, s.Server))
	if !errors.Is(err, oncrpc.ErrUnanswered) || errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v, want a connection that closes", err)
	}
}

// A blocker is a store and a handler, both of which wait until it is released.
type blocker struct {
	once.MemoryStore
	entered, release chan struct{}
}

func (b *blocker) wait() error {
	select {
	case b.entered <- struct{}{}:
	default:
	}
	<-b.release
	return oncrpc.ErrDrop
}

func (b *blocker) ServeRPC(_ context.Context, call *oncrpc.Call) error {
	if call.Proc.Procedure == 0 {
		return nil
	}
	return b.wait()
}

func (b *blocker) Update(context.Context, once.ID, func(context.Context, *once.Record) (once.Change, error)) error {
	return b.wait()
}

func TestWaitingCallDoesNotHoldUpAQuickServer(t *testing.T) {
	unguarded, err := xdr.Append(nil, &envelope.OnceCallArgs{Prog: read.Program, Vers: read.Version, Proc: read.Procedure})
	check(t, err)
	envelope.Seal(unguarded)
	for _, request := range []oncrpc.Request{{Proc: add}, {Proc: envelope.Proc(envelope.ONCE_CALL), Args: unguarded}} {
		b := &blocker{entered: make(chan struct{}, 1), release: make(chan struct{})}
		defer close(b.release)
		server := &oncrpc.Server{Quick: true}
		guard := once.NewGuard(server, b, once.Config{})
		defer guard.Close()
		guard.Handle(add.Program, add.Version, b, add.Procedure)
		rpc := new(oncrpc.Dialer).NewClient("tcp", listen(t, server))
		defer rpc.Close()

		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
		defer cancel()
		request.OneWay = true
		check(t, rpc.Do(ctx, &request))
		<-b.entered
		check(t, rpc.Call(ctx, oncrpc.Proc{Program: add.Program, Version: add.Version}, nil, nil))
	}
}

func TestLentResultsAreStored(t *testing.T) {
	lent := make([]byte, 64<<10)
	for i := range lent {
		lent[i] = byte(i)
	}
	want := append(append(word(1), word(uint32(len(lent)))...), lent...)
	for _, intercept := range []oncrpc.Interceptor{nil, new(once.Sessions).Intercept} {
		r := &rig{t: t, during: func(call *oncrpc.Call) error {
			call.Lend(lent, func() {})
			call.Reply.Opaque(lent, xdr.Unbounded)
			return nil
		}}
		rpc := (&oncrpc.Dialer{Intercept: intercept}).NewClient("tcp", listen(t, r.newServer(once.Config{}).Server))
		defer rpc.Close()
		request := oncrpc.Request{Proc: add, Args: word(1)}
		check(t, rpc.Do(t.Context(), &request))
		if !bytes.Equal(request.Results, want) {
			t.Errorf("the results have %d bytes, and are not those that were lent", len(request.Results))
		}
	}
}
