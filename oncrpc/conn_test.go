package oncrpc_test

import (
	"context"
	"errors"
	"io"
	"net"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hapax-rpc/hapax/internal/wire"
	"github.com/hapax-rpc/hapax/oncrpc"
)

type stateKey struct{}

func TestStateOnAConnectionOutlivesItsLastHandler(t *testing.T) {
	each(t, streams, func(t *testing.T, network string, s *oncrpc.Server) {
		events := make(chan string, 10)
		s.ConnContext = func(ctx context.Context, _ *oncrpc.Conn) (context.Context, error) {
			return context.WithValue(ctx, stateKey{}, "mine"), nil
		}
		s.ConnDone = func(c *oncrpc.Conn) { events <- "done " + c.Context().Value(stateKey{}).(string) }
		r := newRig(t, s)
		r.Handle(program, 3, oncrpc.HandlerFunc(func(ctx context.Context, call *oncrpc.Call) error {
			call.Detach()
			call.Conn().Close()
			events <- "closed " + ctx.Value(stateKey{}).(string)
			<-r.gate
			events <- "returning"
			return ctx.Err()
		}))
		p := r.listen("127.0.0.1:0").dial(network)
		p.send(messageTo(3, 1, 1, nil))
		p.expectClose()
		got := []string{<-events}
		r.open()
		got = append(got, <-events, <-events)
		if want := []string{"closed mine", "returning", "done mine"}; !slices.Equal(got, want) || r.log.count("failed") > 0 {
			t.Errorf("got %q, want %q and a handler that was not cancelled", got, want)
		}
	})
}

func TestConnContextMayRefuse(t *testing.T) {
	r := start(t, &oncrpc.Server{
		ConnContext: func(context.Context, *oncrpc.Conn) (context.Context, error) { return nil, errors.New("no") },
		ConnDone:    func(*oncrpc.Conn) { t.Error("a refused connection was reported") },
	})
	r.dial("tcp").expectClose()
	must(t, r.Shutdown(bounded(t)))
}

func TestABlockedHandlerLearnsThatItsPeerIsGone(t *testing.T) {
	for _, behind := range []int{0, 10} { // calls that must be held, and hide the end of the input
		each(t, streams, func(t *testing.T, network string, s *oncrpc.Server) {
			s.MaxCalls = 4
			r := newRig(t, s)
			r.Handle(program, 3, oncrpc.HandlerFunc(func(ctx context.Context, call *oncrpc.Call) error {
				call.Detach()
				<-call.Conn().Context().Done()
				call.Reply.Bool(ctx.Err() == nil && context.Cause(call.Conn().Context()) == io.EOF)
				return nil
			}))
			p := r.listen("127.0.0.1:0").dial(network)
			p.send(slices.Repeat([][]byte{messageTo(3, 1, 1, nil)}, 1+behind)...)
			must(t, p.Conn.(interface{ CloseWrite() error }).CloseWrite())
			for range 1 + behind {
				if got := p.expect(1); !slices.Equal(got, word(1)) {
					t.Fatal("the handler was cancelled, or the cause is not EOF")
				}
			}
			p.expectClose()
		})
	}
}

// callsBack has version 3 call the client's procEcho, and return what it says.
func callsBack(r *rig, failures chan<- error) {
	r.Handle(program, 3, oncrpc.HandlerFunc(func(ctx context.Context, call *oncrpc.Call) error {
		if !call.Detach() {
			return oncrpc.ErrDrop
		}
		back := call.Conn().Client(nil)
		defer back.Close()
		text, err := echo(ctx, back, procEcho, "from the server")
		if err != nil {
			failures <- err
		}
		call.Reply.String(text, 99)
		return nil
	}))
}

func TestCallsInBothDirections(t *testing.T) {
	each(t, streams, func(t *testing.T, network string, s *oncrpc.Server) {
		s.MaxCalls = 4 // so that one call runs, and the rest stand before its callback's reply
		r, callbacks := start(t, s), newRig(t, &oncrpc.Server{})
		defer callbacks.Close()
		callsBack(r, make(chan error, 100))
		c := r.client(network, oncrpc.Dialer{Callbacks: callbacks.Server})
		var calls []chan error
		for range 50 {
			calls = append(calls, inBackground(func() error {
				request := oncrpc.Request{Proc: oncrpc.Proc{Program: program, Version: 3}, Args: zeros[:20<<10]}
				if err := c.Do(bounded(t), &request); err != nil || slices.Equal(request.Results, opaque("from the server")) {
					return err
				}
				return errors.New("the callback failed")
			}))
		}
		for _, done := range calls {
			must(t, <-done)
		}
		c.Close()
		eventually(t, "both ends have closed", func() bool { return r.Stats().Conns+callbacks.Stats().Conns == 0 })
	})
}

func TestACallbackFailsPastTheReadAheadBound(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, failures := newRig(t, &oncrpc.Server{MaxCalls: 4}), make(chan error, 1)
		callsBack(r, failures)
		p := r.listenOnPipes()()
		p.send(messageTo(3, 1, 1, nil))
		p.receive() // the callback, which is never answered
		ahead := records(message(2, procNull, zeros[:1<<20-40]))
		for range 4 { // one waits in Detach, and three are held
			p.write(ahead)
		}
		synctest.Wait()
		if len(failures) > 0 {
			t.Fatalf("below the bound: %v", <-failures)
		}
		p.write(ahead)
		if err := <-failures; !errors.Is(err, oncrpc.ErrUnanswered) {
			t.Errorf("got %v", err)
		}
		for range 6 {
			p.receive()
		}
	})
}

func TestACallbackEndsWithItsConnection(t *testing.T) {
	r, failures := start(t, &oncrpc.Server{}), make(chan error, 1)
	callsBack(r, failures)
	p := r.dial("tcp")
	p.send(messageTo(3, 1, 1, nil))
	p.receive()
	p.Close()
	if err := <-failures; !errors.Is(err, oncrpc.ErrUnanswered) {
		t.Errorf("got %v", err)
	}
}

func TestAHandlerThatExitsItsGoroutineHarmsNobody(t *testing.T) {
	each(t, networks, func(t *testing.T, network string, s *oncrpc.Server) {
		s.MaxCalls = 4
		r := start(t, s)
		r.Handle(program, 3, oncrpc.HandlerFunc(func(context.Context, *oncrpc.Call) error {
			runtime.Goexit()
			return nil
		}))
		p, bystander := r.dial(network), r.dial(network)
		for range 20 {
			p.send(messageTo(3, 1, 1, nil))
			if reply, _ := wire.ParseReply(p.receive()); reply.Status != wire.SystemErr {
				t.Fatalf("got %+v", reply)
			}
			bystander.ping()
		}
		p.Close()
		bystander.Close()
		must(t, r.Shutdown(bounded(t)))
	})
}

func TestLentResultsAreSentInPlaceAndThenFreed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, buffer := newRig(t, &oncrpc.Server{Quick: true}), make([]byte, 1<<20)
		var freed atomic.Int32
		r.Handle(program, 3, oncrpc.HandlerFunc(func(_ context.Context, call *oncrpc.Call) error {
			call.Lend(buffer, func() { freed.Add(1) })
			call.Reply.Opaque(buffer[1:call.Args.Uint32()], 1<<20)
			call.Reply.Uint32(7)
			if call.Proc.Procedure == procFail {
				return oncrpc.ErrSystem
			}
			return nil
		}))
		p := r.listenOnPipes()()
		expectFreed := func(want int32) {
			t.Helper()
			synctest.Wait()
			if freed.Load() != want {
				t.Fatalf("freed %d times, want %d", freed.Load(), want)
			}
		}
		p.send(messageTo(3, 1, 1, word(1<<20)))
		expectFreed(0)
		buffer[1<<20-1] = 'x' // against the rules, to show that no copy was made
		if got := p.expect(1); !slices.Equal(got, slices.Concat(opaque(string(buffer[1:])), word(7))) {
			t.Error("the results are wrong, or were copied")
		}
		expectFreed(1)

		p.send(messageTo(3, 1, 1, word(10)), messageTo(3, 2, procFail, word(1<<20)))
		expectFreed(3)
		p.send(messageTo(3, 3, 1, word(1<<20)))
		expectFreed(3)
		p.Close()
		expectFreed(4)
	})
}

func TestAShutdownLingersForAClientThatIsStillSending(t *testing.T) {
	r := start(t, &oncrpc.Server{})
	p := r.dial("tcp")
	p.send(message(1, procBlock, opaque("")))
	<-r.entered
	idle := r.dial("tcp")
	idle.ping()
	done := inBackground(func() error { return r.Shutdown(bounded(t)) })
	idle.expectClose()
	eventually(t, "both are unread", func() bool { return r.Stats().Conns == 1 })
	p.send(message(2, procNull, nil)) // a close with this unread would be a reset
	r.open()
	must(t, <-done)
	p.expect(1)
	if _, err := p.next(); err != io.EOF {
		t.Errorf("the connection ended with %v", err)
	}
}

func TestAClientOverAPipe(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dial := newRig(t, &oncrpc.Server{IdleTimeout: time.Minute}).listenOnPipes()
		causes := make(chan error, 10)
		d := oncrpc.Dialer{
			DialContext: func(context.Context, string, string) (net.Conn, error) { return dial().Conn, nil },
			OnRedial:    func(cause error) { causes <- cause },
		}
		redials := d.NewClient("pipe", "")
		d.NoRedial = true
		stays := d.NewClient("pipe", "")
		defer redials.Close()
		defer stays.Close()
		must(t, <-expectEcho(t.Context(), redials, ""))
		must(t, <-expectEcho(t.Context(), stays, ""))

		time.Sleep(2 * time.Minute)
		must(t, <-expectEcho(t.Context(), redials, ""))
		if err := <-expectEcho(t.Context(), stays, ""); !errors.Is(err, oncrpc.ErrNotSent) || !errors.Is(err, io.EOF) {
			t.Errorf("without redials got %v", err)
		}
		synctest.Wait()
		if len(causes) != 1 || !errors.Is(<-causes, io.EOF) {
			t.Error("the one redial was not reported with its cause")
		}
	})
}

func TestLendingTheCallsOwnArgumentsIsSafe(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, &oncrpc.Server{Quick: true})
		r.Handle(program, 3, oncrpc.HandlerFunc(func(_ context.Context, call *oncrpc.Call) error {
			call.Args.Borrow()
			borrowed := call.Args.Opaque(1 << 20)
			call.Lend(borrowed, nil)
			call.Reply.Opaque(borrowed, 1<<20)
			return nil
		}))
		dial := r.listenOnPipes()
		argsOf := func(i int) []byte { return opaque(strings.Repeat(string(rune('a'+i)), 100<<10)) }
		var peers []*peer
		for i := range 20 {
			peers = append(peers, dial())
			peers[i].send(messageTo(3, 1, 1, argsOf(i)))
			synctest.Wait()
		}
		for i, p := range peers {
			if !slices.Equal(p.expect(1), argsOf(i)) {
				t.Fatalf("client %d got another client's bytes", i)
			}
		}
	})
}

func TestAConnectionThatOwesAReplyToACallbackIsNotIdle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conns := make(chan *oncrpc.Conn, 1)
		r := newRig(t, &oncrpc.Server{ConnContext: func(ctx context.Context, c *oncrpc.Conn) (context.Context, error) {
			conns <- c
			return ctx, nil
		}})
		p := r.listenOnPipes()()
		done := expectEcho(t.Context(), (<-conns).Client(nil), "late")
		callback := p.receive()
		time.Sleep(3 * oncrpc.DefaultIdleTimeout)
		p.send(replyTo(callback, "late"))
		must(t, <-done)
	})
}
