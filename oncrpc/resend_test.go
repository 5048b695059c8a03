package oncrpc_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hapax-rpc/hapax/internal/wire"
	"github.com/hapax-rpc/hapax/oncrpc"
)

// pipeClient returns a client under synctest's clock, and the server's ends of its connections.
func pipeClient(t *testing.T, d oncrpc.Dialer) (*oncrpc.Client, chan *peer) {
	servers := make(chan *peer, 100)
	d.DialContext = func(context.Context, string, string) (net.Conn, error) {
		client, server := net.Pipe()
		p := newPeer(t, server)
		p.SetDeadline(time.Time{})
		servers <- p
		return client, nil
	}
	c := d.NewClient("tcp", "")
	t.Cleanup(func() { c.Close() })
	return c, servers
}

// arrivals returns when each copy comes, until the connection has been quiet for a minute.
func arrivals(p *peer) (times []time.Duration) {
	for began := time.Now(); len(times) < 6; times = append(times, time.Since(began)) {
		p.SetReadDeadline(time.Now().Add(time.Minute))
		if _, err := p.next(); err != nil {
			break
		}
	}
	return times
}

func TestWhenCopiesAreSent(t *testing.T) {
	const s = time.Second
	for want, d := range map[string]oncrpc.Dialer{
		"[0s]":                     {},
		"[0s 2s 6s 14s 30s 1m2s]":  {Resend: oncrpc.ResendTimer},
		"[0s 1s 3s 7s 15s 31s]":    {Retransmit: s},
		"[0s 1s 2s 3s 4s 5s]":      {Retransmit: s, Backoff: oncrpc.Backoff{Factor: 1}},
		"[0s 1s 4s 9s 14s 19s]":    {Retransmit: s, Backoff: oncrpc.Backoff{Factor: 3, Max: 5 * s}},
		"[0s 1s 3s]":               {Retransmit: s, Backoff: oncrpc.Backoff{Tries: 3}},
		"[0s] whatever Retransmit": {Retransmit: s, Resend: oncrpc.ResendReconnect},
	} {
		synctest.Test(t, func(t *testing.T) {
			c, servers := pipeClient(t, d)
			done := expectEcho(t.Context(), c, "")
			if got := fmt.Sprint(arrivals(<-servers)); !strings.HasPrefix(want, got) {
				t.Errorf("copies came at %s, want %s", got, want)
			}
			if ended := len(done) > 0; ended != (d.Backoff.Tries > 0) || ended && !errors.Is(<-done, oncrpc.ErrUnanswered) {
				t.Errorf("%s: the call ended: %v", want, ended)
			}
		})
	}
}

func TestJitterSpreadsTheWaitsWithinItsShare(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, servers := pipeClient(t, oncrpc.Dialer{Retransmit: time.Second, Backoff: oncrpc.Backoff{Factor: 1, Jitter: 0.25}})
		expectEcho(t.Context(), c, "")
		times, waits := arrivals(<-servers), map[time.Duration]bool{}
		for i := range len(times) - 1 {
			wait := times[i+1] - times[i]
			waits[wait] = (wait - time.Second).Abs() <= time.Second/4
			if !waits[wait] {
				t.Errorf("waited %v", wait)
			}
		}
		if len(waits) < 4 {
			t.Errorf("the waits were %v", waits)
		}
	})
}

func TestAnAdaptiveTimerFollowsTheRoundTrip(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, servers := pipeClient(t, oncrpc.Dialer{Retransmit: 100 * time.Millisecond, Backoff: oncrpc.Backoff{Adaptive: true}})
		var server *peer
		copiesOf := func(trip time.Duration) uint64 {
			before, done := c.Stats().Retransmissions, expectEcho(t.Context(), c, "")
			if server == nil {
				server = <-servers
			}
			call := server.receive()
			server.SetReadDeadline(time.Now().Add(trip))
			for _, err := server.next(); err == nil; _, err = server.next() {
			}
			server.SetReadDeadline(time.Time{})
			server.send(replyTo(call, ""))
			must(t, <-done)
			return c.Stats().Retransmissions - before
		}
		if copiesOf(350*time.Millisecond) != 2 {
			t.Error("the first call did not wait Retransmit")
		}
		for range 30 {
			if copiesOf(350*time.Millisecond) != 0 {
				t.Fatal("the timer was early on a steady path")
			}
		}
		for range 40 {
			copiesOf(20 * time.Millisecond)
		}
		if copiesOf(90*time.Millisecond) == 0 {
			t.Error("the timer did not come down")
		}
	})
}

func TestABrokenConnectionUnderEachPolicy(t *testing.T) {
	for policy, again := range map[oncrpc.Resend]bool{oncrpc.ResendNever: false, oncrpc.ResendReconnect: true, oncrpc.ResendDefault: true} {
		synctest.Test(t, func(t *testing.T) {
			c, servers := pipeClient(t, oncrpc.Dialer{})
			request := oncrpc.Request{Proc: proc(procEcho), Resend: policy}
			done := inBackground(func() error { return c.Do(t.Context(), &request) })
			first := <-servers
			first.receive()
			first.Close()
			if !again {
				if err := <-done; !errors.Is(err, oncrpc.ErrUnanswered) || request.Sends != 1 || len(servers) > 0 {
					t.Errorf("%v: got %v after %d copies", policy, err, request.Sends)
				}
				return
			}
			second := <-servers
			second.send(replyTo(second.receive(), ""))
			if err := <-done; err != nil || request.Sends != 2 {
				t.Errorf("%v: got %v after %d copies", policy, err, request.Sends)
			}
		})
	}
}

// A halfBroken connection fails its writes when told to, while what has arrived can still be read.
type halfBroken struct {
	net.Conn
	broken atomic.Bool
}

func (c *halfBroken) Write(b []byte) (int, error) {
	if c.broken.Load() {
		return 0, io.ErrClosedPipe
	}
	return c.Conn.Write(b)
}

func TestAFailedWriteLosesNoReplyThatHasArrived(t *testing.T) {
	for _, test := range []struct{ serverCloses, callbacks bool }{{true, false}, {false, false}, {true, true}, {false, true}} {
		synctest.Test(t, func(t *testing.T) {
			near, far := net.Pipe()
			conn, server := &halfBroken{Conn: near}, newPeer(t, far)
			d := oncrpc.Dialer{NoRedial: true, DialContext: func(context.Context, string, string) (net.Conn, error) { return conn, nil }}
			if test.callbacks {
				d.Callbacks = newRig(t, &oncrpc.Server{}).Server
				defer d.Callbacks.Close()
			}
			c := d.NewClient("tcp", "")
			defer c.Close()
			first := expectEcho(t.Context(), c, "")
			call := server.receive()

			conn.broken.Store(true)
			second := expectEcho(t.Context(), c, "")
			synctest.Wait()
			third := expectEcho(t.Context(), c, "")
			synctest.Wait()
			server.Write(records(replyTo(call, "")))
			if test.serverCloses {
				server.Close()
			}
			must(t, <-first)
			if err := <-second; !errors.Is(err, oncrpc.ErrUnanswered) {
				t.Errorf("the call whose write failed got %v", err)
			}
			if err := <-third; !errors.Is(err, oncrpc.ErrNotSent) {
				t.Errorf("the call after it got %v", err)
			}
		})
	}
}

func TestNoCopyIsSentIntoALinkThatIsBackedUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, servers := pipeClient(t, oncrpc.Dialer{Retransmit: time.Second})
		done := expectEcho(t.Context(), c, "")
		server := <-servers
		time.Sleep(time.Hour)
		server.send(replyTo(server.receive(), ""))
		if err := <-done; err != nil || c.Stats().Retransmissions > 0 {
			t.Errorf("got %v, %+v", err, c.Stats())
		}
	})
}

func TestAOneWayCallEndsWhenItIsWritten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, servers := pipeClient(t, oncrpc.Dialer{Retransmit: time.Second})
		done := inBackground(func() error { return c.Do(t.Context(), &oncrpc.Request{Proc: proc(procEcho), OneWay: true}) })
		server := <-servers
		synctest.Wait()
		if len(done) > 0 {
			t.Error("it ended before it was written")
		}
		if copies := arrivals(server); len(copies) != 1 {
			t.Errorf("copies came at %v", copies)
		}
		must(t, <-done)
	})
}

func TestACallOverTheServersLimitFails(t *testing.T) {
	for _, network := range streams {
		c := start(t, &oncrpc.Server{MaxRecord: 1000}).client(network, oncrpc.Dialer{})
		if _, err := echo(bounded(t), c, procEcho, strings.Repeat("x", 2000)); !errors.Is(err, oncrpc.ErrTooLarge) {
			t.Errorf("%s: got %v", network, err)
		}
		must(t, <-expectEcho(bounded(t), c, ""))
	}
}

func TestAServerThatClosesOnEveryCallIsNotBlamedOnTheirSize(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, servers := pipeClient(t, oncrpc.Dialer{})
		done := inBackground(func() error { return c.Do(t.Context(), &oncrpc.Request{Proc: proc(procEcho), Args: zeros[:2000]}) })
		for range 30 {
			p := <-servers
			for len(p.receive()) < 2000 { // it ignores pings too
			}
			p.Close()
		}
		p := <-servers
		for len(done) == 0 {
			p.send(replyTo(p.receive(), ""))
			synctest.Wait()
		}
		must(t, <-done)
	})
}

func TestAReplyThatIsTooLargeSendsNoOtherCallAgain(t *testing.T) {
	r := start(t, &oncrpc.Server{})
	c := r.client("tcp", oncrpc.Dialer{MaxRecord: 1000})
	bystander := inBackground(func() error { _, err := echo(bounded(t), c, procBlock, ""); return err })
	<-r.entered
	if err := c.Do(bounded(t), &oncrpc.Request{Proc: proc(procZeros), Args: word(1 << 20)}); !errors.Is(err, oncrpc.ErrTooLarge) {
		t.Errorf("got %v", err)
	}
	r.open()
	if err := <-bystander; err != nil || c.Stats().Retransmissions > 0 {
		t.Errorf("the other call got %v, with %+v", err, c.Stats())
	}
}

func TestInterceptorsSeeEveryCallInOrder(t *testing.T) {
	var order []string
	named := func(name string) oncrpc.Interceptor {
		return func(ctx context.Context, r *oncrpc.Request, next oncrpc.SendFunc) error {
			order = append(order, name)
			return next(ctx, r)
		}
	}
	c := start(t, &oncrpc.Server{}).client("tcp", oncrpc.Dialer{Intercept: named("intercept"), NewAuth: authenticateBy(named("authenticate"))})
	asUser := c.With(named("with")).With(func(ctx context.Context, r *oncrpc.Request, next oncrpc.SendFunc) error {
		r.Cred = &oncrpc.Cred{Flavor: oncrpc.AuthSys, UID: 42}
		return next(ctx, r)
	})
	for want, c := range []*oncrpc.Client{0: c, 42: asUser} {
		request := oncrpc.Request{Proc: proc(procUID)}
		if c != nil && (c.Do(bounded(t), &request) != nil || !slices.Equal(request.Results, word(uint32(want)))) {
			t.Errorf("the server saw user %x, want %d", request.Results, want)
		}
	}
	if want := []string{"intercept", "authenticate", "with", "intercept", "authenticate"}; !slices.Equal(order, want) {
		t.Errorf("got %q", order)
	}
}

func TestARequestPassedOnAgainIsACopyAndOneDoneAgainIsNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, servers := pipeClient(t, oncrpc.Dialer{Intercept: func(ctx context.Context, r *oncrpc.Request, next oncrpc.SendFunc) error {
			return errors.Join(next(ctx, r), next(ctx, r))
		}})
		var request oncrpc.Request
		done := inBackground(func() error { return errors.Join(c.Do(t.Context(), &request), c.Do(t.Context(), &request)) })
		server := <-servers
		var xids []uint32
		for range 4 {
			message := server.receive()
			call, _ := wire.ParseCall(message)
			xids = append(xids, call.XID)
			server.send(replyTo(message, ""))
		}
		if err := <-done; err != nil || xids[0] != xids[1] || xids[1] == xids[2] || request.Sends != 2 {
			t.Errorf("got %v, with XIDs %x and %d sends", err, xids, request.Sends)
		}
	})
}

func TestTwoCallsCannotShareAnXID(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, servers := pipeClient(t, oncrpc.Dialer{Intercept: func(ctx context.Context, r *oncrpc.Request, next oncrpc.SendFunc) error {
			r.XID = 7
			return next(ctx, r)
		}})
		first := expectEcho(bounded(t), c, "first")
		server := <-servers
		call := server.receive()
		if err := <-expectEcho(bounded(t), c, ""); !errors.Is(err, oncrpc.ErrNotSent) {
			t.Fatalf("the second got %v", err)
		}
		server.send(replyTo(call, "first"))
		must(t, <-first)
	})
}

func TestAConnectionThatIsMadeAfterCloseIsClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		d := oncrpc.Dialer{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			<-ctx.Done()
			return near, nil
		}}
		c := d.NewClient("tcp", "")
		done := expectEcho(bounded(t), c, "")
		synctest.Wait()
		c.Close()
		newPeer(t, far).expectClose()
		if err := <-done; !errors.Is(err, oncrpc.ErrNotSent) {
			t.Errorf("got %v", err)
		}
	})
}
