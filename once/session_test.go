package once_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/hapax-rpc/hapax/internal/envelope"
	"github.com/hapax-rpc/hapax/once"
	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/xdr"
)

func wantStatus(t *testing.T, outcome envelope.OnceOutcome, want envelope.OnceStatus) {
	t.Helper()
	if outcome.Status != want {
		t.Errorf("the outcome is %v, want %v", outcome.Status, want)
	}
}

func wantUnknown(t *testing.T, err error) {
	t.Helper()
	_, refused := errors.AsType[*oncrpc.Error](err)
	if !errors.Is(err, once.ErrUnknownOutcome) || !errors.Is(err, oncrpc.ErrUnanswered) || errors.Is(err, oncrpc.ErrNotSent) || refused {
		t.Errorf("got the error %v, want an unknown outcome and nothing else", err)
	}
}

func wantNotSent(t *testing.T, err error) {
	t.Helper()
	if !errors.Is(err, oncrpc.ErrNotSent) || errors.Is(err, oncrpc.ErrUnanswered) || errors.Is(err, once.ErrUnknownOutcome) {
		t.Errorf("got the error %v, want a call that was not sent", err)
	}
}

// altered returns an envelope with other contents, and the right check.
func altered(t *testing.T, r oncrpc.Request, alter func(*envelope.OnceCallArgs)) oncrpc.Request {
	args, err := envelope.DecodeCall(r.Args)
	check(t, err)
	alter(&args)
	r.Args, err = xdr.Append(nil, &args)
	check(t, err)
	envelope.Seal(r.Args)
	return r
}

func TestSessionJudgesCopies(t *testing.T) {
	r := &rig{t: t}
	s, other := r.newServer(once.Config{}), r.newServer(once.Config{})
	var sessions once.Sessions
	var first, second oncrpc.Request
	wantTotal(t, 1)(addOne(t.Context(), &sessions, s.tap(&first)))
	wantTotal(t, 2)(addOne(t.Context(), &sessions, s.tap(&second)))

	wantTotal(t, 2)(firstWord(other.deliver(second).Results), nil)
	wantStatus(t, other.deliver(first), envelope.ONCE_STALE)
	for want, alter := range map[envelope.OnceStatus]func(*envelope.OnceCallArgs){
		envelope.ONCE_FALSE_RETRY: func(a *envelope.OnceCallArgs) { a.Args = word(2) },
		envelope.ONCE_MISORDERED:  func(a *envelope.OnceCallArgs) { a.Seq = 0 },
		envelope.ONCE_BADSESSION:  func(a *envelope.OnceCallArgs) { a.Session[0]++ },
	} {
		wantStatus(t, other.deliver(altered(t, second, alter)), want)
	}
	check(t, sessions.Close(t.Context()))
	wantStatus(t, other.deliver(first), envelope.ONCE_BADSESSION)
	r.want(2, 2)
}

func TestSessionBelongsToItsUser(t *testing.T) {
	r := &rig{t: t}
	s := r.newServer(once.Config{})
	var sessions once.Sessions
	var kept oncrpc.Request
	wantTotal(t, 1)(addOne(t.Context(), &sessions, s.tap(&kept)))

	stranger := &oncrpc.Cred{Flavor: oncrpc.AuthSys, UID: 7}
	kept.Cred = stranger
	wantStatus(t, s.deliver(kept), envelope.ONCE_BADSESSION)
	wantStatus(t, s.deliver(altered(t, kept, func(a *envelope.OnceCallArgs) { a.Seq++ })), envelope.ONCE_BADSESSION)
	check(t, sessions.Close(t.Context())) // its own
	wantTotal(t, 2)(addOne(t.Context(), &sessions, func(ctx context.Context, request *oncrpc.Request) error {
		if request.Proc.Procedure == envelope.ONCE_CLOSE {
			request.Cred = stranger
		}
		return s.send(ctx, request)
	}))
	check(t, sessions.Close(t.Context()))
	if n := r.records(once.KindSession); n != 1 {
		t.Errorf("%d sessions are left, want the one that a stranger tried to close", n)
	}
}

func TestEachCredentialHasItsOwnSessions(t *testing.T) {
	r := &rig{t: t}
	s := r.newServer(once.Config{})
	sessions := once.Sessions{MaxCalls: 3}
	for i, uid := range []uint32{1, 2, 1, 2, 3, 4, 5} {
		request := oncrpc.Request{Proc: add, Args: word(1), Cred: &oncrpc.Cred{Flavor: oncrpc.AuthSys, UID: uid}}
		check(t, sessions.Intercept(t.Context(), &request, s.send))
		if got, want := r.records(once.KindSession), []int64{1, 2, 2, 2, 3, 3, 3}[i]; got != want {
			t.Errorf("after call %d there are %d sessions, want %d", i, got, want)
		}
	}
}

func TestSessionFailureIsUndoneAndStored(t *testing.T) {
	for name, failure := range failures {
		t.Run(name, func(t *testing.T) {
			r := &rig{t: t, during: failure.fail}
			s := r.newServer(once.Config{})
			var kept oncrpc.Request
			wantError(t, errorOf(addOne(t.Context(), new(once.Sessions), s.tap(&kept))), failure.want)
			r.during = nil
			wantError(t, s.deliver(kept).Failure.Err(), failure.want)
			r.want(0, 1)
		})
	}
}

func TestUnguardedAndUnknownProcedures(t *testing.T) {
	r := &rig{t: t}
	s := r.newServer(once.Config{})
	var sessions once.Sessions
	var kept oncrpc.Request
	check(t, sessions.Intercept(t.Context(), &oncrpc.Request{Proc: read}, s.tap(&kept)))
	wantTotal(t, 1)(addOne(t.Context(), &sessions, s.send))
	wantTotal(t, 1)(firstWord(s.deliver(kept).Results), nil) // a read runs for every copy

	err := sessions.Intercept(t.Context(), &oncrpc.Request{Proc: oncrpc.Proc{Program: 9, Version: 1, Procedure: 1}}, s.tap(&kept))
	wantError(t, err, oncrpc.ErrProgUnavail)
	s.guard.Handle(9, 1, r)
	wantError(t, s.deliver(kept).Failure.Err(), oncrpc.ErrProgUnavail)

	err = sessions.Intercept(t.Context(), &oncrpc.Request{Proc: oncrpc.Proc{Program: 9, Version: 2, Procedure: 1}}, s.send)
	if refusal, _ := errors.AsType[*oncrpc.Error](err); refusal == nil || *refusal != (oncrpc.Error{Status: oncrpc.ProgMismatch, Low: 1, High: 1}) {
		t.Errorf("another version gets %v", err)
	}
}

func TestSessionCallOutwaitsTheStore(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		s := r.newServer(once.Config{})
		var sessions once.Sessions
		wantTotal(t, 1)(addOne(t.Context(), &sessions, s.send))

		r.during = func(*oncrpc.Call) error {
			r.lostAcks.Store(1)
			r.down.Store(true)
			time.AfterFunc(time.Minute, func() { r.down.Store(false) })
			return nil
		}
		wantTotal(t, 2)(addOne(t.Context(), &sessions, s.send))

		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		_, err := addOne(ctx, &sessions, s.send)
		wantUnknown(t, err)
		wantError(t, err, context.DeadlineExceeded)
		r.want(3, 3)
	})
}

// lose returns a sender that keeps a request in place of delivering it.
func lose(kept *oncrpc.Request) oncrpc.SendFunc {
	return func(_ context.Context, r *oncrpc.Request) error {
		r.Sends = 1
		*kept = *r
		return fmt.Errorf("%w: %w", oncrpc.ErrUnanswered, context.DeadlineExceeded)
	}
}

func TestAbandonedCallsAreShutOutAndLeakNoSessions(t *testing.T) {
	r := &rig{t: t}
	s := r.newServer(once.Config{})
	var sessions once.Sessions
	var kept oncrpc.Request
	for range 10 {
		wantUnknown(t, errorOf(addOne(t.Context(), &sessions, s.onCall(lose(&kept)))))
	}
	wantTotal(t, 1)(addOne(t.Context(), &sessions, s.send))
	wantStatus(t, s.deliver(kept), envelope.ONCE_STALE)
	if n := r.records(once.KindSession); n != 1 {
		t.Errorf("there are %d sessions", n)
	}
	r.want(1, 1)
}

func TestSessionThatExpiresUnderACall(t *testing.T) {
	// Either the client sent the second copy, or the network made it.
	for _, sends := range []int{1, 2} {
		inBubble(t, func(t *testing.T, r *rig) {
			s := r.newServer(once.Config{})
			var sessions once.Sessions
			_, err := addOne(t.Context(), &sessions, s.onCall(func(ctx context.Context, request *oncrpc.Request) error {
				s.deliver(*request)
				time.Sleep(2 * once.DefaultLease)
				defer func() { request.Sends = sends }()
				return s.send(ctx, request)
			}))
			wantUnknown(t, err)
			r.want(1, 1)
			wantTotal(t, 2)(addOne(t.Context(), &sessions, s.send))
		})
	}
}

func TestServerThatHasLostTheSession(t *testing.T) {
	r := &rig{t: t}
	s := r.newServer(once.Config{})
	forget := func() { r.memory.Sweep(t.Context(), once.KindSession, time.Now().Add(time.Hour)) }
	var sessions once.Sessions
	wantTotal(t, 1)(addOne(t.Context(), &sessions, s.send))

	forget() // before a lone copy, which surely did not run
	wantTotal(t, 2)(addOne(t.Context(), &sessions, s.send))

	_, err := addOne(t.Context(), &sessions, s.onCall(func(ctx context.Context, request *oncrpc.Request) error {
		s.deliver(*request)
		forget() // between two copies
		defer func() { request.Sends = 2 }()
		return s.send(ctx, request)
	}))
	wantUnknown(t, err)

	_, err = addOne(t.Context(), &sessions, s.onCall(func(ctx context.Context, request *oncrpc.Request) error {
		forget() // always
		return s.send(ctx, request)
	}))
	wantNotSent(t, err)
	r.want(3, 3)
}

// The ONCE_CLOSE of a Close that failed arrives between a call and the network's twin of it.
func TestLateCloseMakesNoCallRunTwice(t *testing.T) {
	r := &rig{t: t}
	s := r.newServer(once.Config{})
	var sessions once.Sessions
	var late oncrpc.Request
	wantTotal(t, 1)(addOne(t.Context(), &sessions, func(ctx context.Context, request *oncrpc.Request) error {
		if request.Proc.Procedure == envelope.ONCE_CLOSE {
			return lose(&late)(ctx, request)
		}
		return s.send(ctx, request)
	}))
	if sessions.Close(t.Context()) == nil {
		t.Error("Close reports success")
	}
	wantTotal(t, 2)(addOne(t.Context(), &sessions, s.onCall(func(ctx context.Context, request *oncrpc.Request) error {
		s.deliver(*request)
		check(t, s.send(ctx, &late))
		return s.send(ctx, request)
	})))
	r.want(2, 2)
}

func TestIdleClientNeverMeetsItsExpiry(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		s := r.newServer(once.Config{})
		twice := s.onCall(func(ctx context.Context, request *oncrpc.Request) error {
			defer func() { request.Sends = 2 }()
			return s.send(ctx, request)
		})
		var sessions once.Sessions
		for i := range uint32(8) {
			time.Sleep(time.Duration(i) * once.DefaultLease / 4)
			wantTotal(t, i+1)(addOne(t.Context(), &sessions, twice))
		}
		time.Sleep(2 * once.DefaultLease)
		if n := r.records(once.KindSession); n != 0 {
			t.Errorf("%d sessions are left", n)
		}
	})
}

func TestRefusalOfTheEnvelopeSettlesNothing(t *testing.T) {
	s := (&rig{t: t}).newServer(once.Config{})
	for _, refusal := range []error{oncrpc.ErrSystem, oncrpc.ErrProgUnavail, oncrpc.ErrAuthTooWeak} {
		_, err := addOne(t.Context(), new(once.Sessions), s.onCall(func(_ context.Context, r *oncrpc.Request) error {
			r.Sends = 1
			return refusal
		}))
		wantUnknown(t, err)
	}
}

func TestCallsThatAreNeverSent(t *testing.T) {
	r := &rig{t: t}
	s := r.newServer(once.Config{})
	var sessions once.Sessions
	wantNotSent(t, errorOf(addOne(t.Context(), &sessions, lose(new(oncrpc.Request)))))
	wantNotSent(t, sessions.Intercept(t.Context(), &oncrpc.Request{Proc: add, OneWay: true}, s.send))
	wantNotSent(t, sessions.Intercept(t.Context(), &oncrpc.Request{Proc: add, Signer: struct{ oncrpc.Signer }{}}, s.send))

	request := oncrpc.Request{Proc: add, Args: word(1)}
	check(t, sessions.Intercept(t.Context(), &request, s.send))
	wantUnknown(t, sessions.Intercept(t.Context(), &request, s.send)) // as an outer interceptor might
	r.want(1, 1)
}

func TestSessionLimits(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		s := r.newServer(once.Config{MaxSessions: 1})
		var first, second once.Sessions
		wantTotal(t, 1)(addOne(t.Context(), &first, s.send))
		_, err := addOne(t.Context(), &second, s.send)
		wantError(t, err, once.ErrFull)
		wantNotSent(t, err)
		check(t, first.Close(t.Context()))
		wantTotal(t, 2)(addOne(t.Context(), &second, s.send))
	})
	inBubble(t, func(t *testing.T, r *rig) {
		s := r.newServer(once.Config{MaxBytes: 500})
		var modest, greedy once.Sessions
		wantTotal(t, 1)(addOne(t.Context(), &modest, s.send))
		r.during = func(c *oncrpc.Call) error { c.Reply.FixedOpaque(make([]byte, 600)); return nil }
		wantTotal(t, 2)(addOne(t.Context(), &greedy, s.send))
		r.during = nil

		var refused oncrpc.Request
		wantError(t, errorOf(addOne(t.Context(), &modest, s.tap(&refused))), once.ErrFull)
		wantTotal(t, 3)(addOne(t.Context(), &greedy, s.send)) // which frees its large reply
		wantStatus(t, s.deliver(refused), envelope.ONCE_FULL)
		wantTotal(t, 4)(addOne(t.Context(), &modest, s.send))
	})
}

func TestMaxCallsBoundsTheSessions(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.during = func(*oncrpc.Call) error { time.Sleep(time.Second); return nil }
		s := r.newServer(once.Config{})
		sessions := once.Sessions{MaxCalls: 4}
		var calls sync.WaitGroup
		for range 20 {
			calls.Go(func() { addOne(t.Context(), &sessions, s.send) })
		}
		calls.Wait()
		r.want(20, 20)
		if n := r.records(once.KindSession); n != 4 {
			t.Errorf("there are %d sessions", n)
		}
	})
}

func TestNoFlippedBitChangesACall(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		s := r.newServer(once.Config{})
		var sessions once.Sessions
		const bits = 8 * 48 // of the arguments
		for bit := range uint32(bits) {
			flipped := func(b []byte) []byte {
				b = bytes.Clone(b)
				b[int(bit/8)%len(b)] ^= 1 << (bit % 8)
				return b
			}
			tries := 0
			wantTotal(t, bit+1)(addOne(t.Context(), &sessions, s.onCall(func(ctx context.Context, request *oncrpc.Request) error {
				tries++
				if tries == 1 {
					request.Args = flipped(request.Args)
				}
				err := s.send(ctx, request)
				if tries == 2 {
					request.Results = flipped(request.Results)
				}
				return err
			})))
		}
		r.want(bits, bits)
	})
}

func TestResultsMustFitTheEnvelope(t *testing.T) {
	r := &rig{t: t}
	s := r.newServer(once.Config{})
	var sessions once.Sessions
	const most = 1000 - 12 - 4 // the transport's bytes, less the envelope's and the total's
	padTo := func(n int) {
		r.during = func(c *oncrpc.Call) error { c.Reply.FixedOpaque(make([]byte, n)); return nil }
	}
	padTo(most + 4)
	wantError(t, errorOf(addOne(t.Context(), &sessions, s.send)), oncrpc.ErrSystem)
	padTo(most)
	var kept oncrpc.Request
	wantTotal(t, 1)(addOne(t.Context(), &sessions, s.tap(&kept)))

	// A copy on a narrower transport must not be told that the call failed.
	narrow := newCall(1, kept.Proc, kept.Args)
	narrow.MaxReply = 500
	check(t, s.guard.Envelope().ServeRPC(t.Context(), narrow))
	outcome, err := envelope.DecodeOutcome(narrow.Reply.Bytes())
	check(t, err)
	wantStatus(t, outcome, envelope.ONCE_USE_TCP)
}

func TestCallsAndCopiesRenewTheLease(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		s := r.newServer(once.Config{})
		var kept oncrpc.Request
		wantTotal(t, 1)(addOne(t.Context(), new(once.Sessions), s.tap(&kept)))
		next := altered(t, kept, func(a *envelope.OnceCallArgs) { a.Seq++ })
		for range 3 { // a call, and two copies of it
			time.Sleep(once.DefaultLease)
			wantStatus(t, s.deliver(next), envelope.ONCE_OK)
		}
		r.want(2, 2)
	})
}

func TestRecordThatCannotBeReadRunsNothing(t *testing.T) {
	for name, spoil := range map[string]func([]byte) []byte{
		"later format": func(data []byte) []byte { return append(word(2), data[4:]...) },
		"cut short":    func(data []byte) []byte { return data[:4+16] }, // which would read as number 0
	} {
		inBubble(t, func(t *testing.T, r *rig) {
			s := r.newServer(once.Config{})
			var kept oncrpc.Request
			wantTotal(t, 1)(addOne(t.Context(), new(once.Sessions), s.tap(&kept)))
			args, err := envelope.DecodeCall(kept.Args)
			check(t, err)
			check(t, r.memory.Update(t.Context(), once.ID{Kind: once.KindSession, Key: args.Session}, func(_ context.Context, last *once.Record) (once.Change, error) {
				return once.Change{Record: &once.Record{Used: last.Used, Data: spoil(last.Data)}}, nil
			}))
			if status := s.deliver(kept).Status; status != envelope.ONCE_RETRY {
				t.Errorf("%s: a copy gets %v", name, status)
			}
			r.want(1, 1)
		})
	}
}

// FuzzEnvelope gives the server sealed arguments, and a stored record, of any content.
func FuzzEnvelope(f *testing.F) {
	call, _ := xdr.Append(nil, &envelope.OnceCallArgs{Seq: 1, Prog: add.Program, Vers: add.Version, Proc: add.Procedure, Args: word(1)})
	f.Add(uint8(envelope.ONCE_CALL), call, append(word(1), make([]byte, 40)...))
	f.Fuzz(func(t *testing.T, procedure uint8, args, data []byte) {
		inBubble(t, func(t *testing.T, r *rig) {
			r.memory.Update(t.Context(), once.ID{Kind: once.KindSession}, func(context.Context, *once.Record) (once.Change, error) {
				return once.Change{Record: &once.Record{Used: time.Now(), Data: data}}, nil
			})
			args = append(bytes.Clone(args), 0, 0, 0, 0)
			envelope.Seal(args)
			s := r.newServer(once.Config{})
			for range 2 {
				s.send(t.Context(), &oncrpc.Request{Proc: envelope.Proc(uint32(procedure)), Args: args})
			}
			if r.starts.Load() > 1 {
				t.Error("a copy ran")
			}
		})
	})
}
