package once_test

import (
	"bytes"
	"context"
	"testing"
	"time"

	"github.com/hapax-rpc/hapax/internal/envelope"
	"github.com/hapax-rpc/hapax/once"
	"github.com/hapax-rpc/hapax/oncrpc"
)

// The next call in the session of an abandoned one would have to wait for it.
func TestSessionOfAnAbandonedCallIsUsedLast(t *testing.T) {
	s := (&rig{t: t}).newServer(once.Config{})
	var sessions once.Sessions
	var abandoned, next oncrpc.Request
	wantUnknown(t, errorOf(addOne(t.Context(), &sessions, s.onCall(func(ctx context.Context, r *oncrpc.Request) error {
		wantTotal(t, 1)(addOne(ctx, &sessions, s.send)) // in a second session
		return lose(&abandoned)(ctx, r)
	}))))
	wantTotal(t, 2)(addOne(t.Context(), &sessions, s.tap(&next)))
	if bytes.Equal(abandoned.Args[:16], next.Args[:16]) {
		t.Error("the call went behind the abandoned one")
	}
}

func TestSessionThatSomeoneElseHasUsedIsDropped(t *testing.T) {
	s := (&rig{t: t}).newServer(once.Config{})
	var sessions once.Sessions
	var kept oncrpc.Request
	wantTotal(t, 1)(addOne(t.Context(), &sessions, s.tap(&kept)))
	s.deliver(altered(t, kept, func(a *envelope.OnceCallArgs) { a.Seq = 100 }))
	wantUnknown(t, errorOf(addOne(t.Context(), &sessions, s.send)))
	wantTotal(t, 3)(addOne(t.Context(), &sessions, s.send))
}

// The first try runs, but its reply is damaged. The second finds the session gone.
func TestEveryTryCountsAsACopy(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		s := r.newServer(once.Config{})
		tries := 0
		_, err := addOne(t.Context(), new(once.Sessions), s.onCall(func(ctx context.Context, request *oncrpc.Request) error {
			err := s.send(ctx, request)
			tries++
			if tries == 1 {
				request.Results = nil
				r.memory.Sweep(ctx, once.KindSession, time.Now().Add(time.Hour))
			}
			return err
		}))
		wantUnknown(t, err)
		r.want(1, 1)
	})
}

func TestCallIsSentAgainOnATimerUnlessItSaysOtherwise(t *testing.T) {
	s := (&rig{t: t}).newServer(once.Config{})
	for own, want := range map[oncrpc.Resend]oncrpc.Resend{oncrpc.ResendDefault: oncrpc.ResendTimer, oncrpc.ResendNever: oncrpc.ResendNever} {
		var kept oncrpc.Request
		check(t, new(once.Sessions).Intercept(t.Context(), &oncrpc.Request{Proc: read, Resend: own}, s.tap(&kept)))
		if kept.Resend != want {
			t.Errorf("the policy %v becomes %v, want %v", own, kept.Resend, want)
		}
	}
}
