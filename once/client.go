package once

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/hapax-rpc/hapax/internal/envelope"
	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/xdr"
)

const defaultMaxCalls = 256

// Sessions is the client's side of a [Guard]. The zero value is ready to use:
//
//	dialer := oncrpc.Dialer{Intercept: new(once.Sessions).Intercept}
//
// Each call then runs once, whatever becomes of its connection or its server, or ends
// with [ErrUnknownOutcome]. A session carries one call at a time, so Sessions opens as
// many as it needs and uses them again. It starts no goroutines.
//
// Use one Sessions for one server, or for servers that share a store. Its calls must all
// have the same identity, such as a principal or a certificate. Only [oncrpc.Request].Cred
// may differ from call to call.
type Sessions struct {
	// MaxCalls bounds the calls in flight, and so the sessions. Further calls wait.
	// Zero means 256. It must not change after the first call.
	MaxCalls int

	start    sync.Once
	inFlight chan struct{} // has a token for each call

	mu   sync.Mutex
	idle []*session // the last is used first, so that spare ones expire
}

// A session is the client's view of one. It is used by one call at a time.
type session struct {
	id      envelope.OnceSessionID
	seq     uint64 // the last number that was given to a call
	lease   time.Duration
	renewed time.Time // when the request that last gave it a lease was sent

	// How the latest call reached the server.
	send   oncrpc.SendFunc
	cred   *oncrpc.Cred
	resend oncrpc.Resend

	abandoned bool // the latest call may still be running
	ended     bool // the server no longer takes it
	closing   bool // an ONCE_CLOSE may still arrive, so it must carry no more calls
}

// errNotRun says that a call surely did not run, and needs another session.
var errNotRun = errors.New("the server has forgotten the session")

// Intercept is an [oncrpc.Interceptor] that sends each call, but those to procedure 0, in
// an envelope. A copy does no harm there, so a call that names no policy of its own is
// sent again as [oncrpc.ResendTimer] says, on a stream too.
func (p *Sessions) Intercept(ctx context.Context, r *oncrpc.Request, next oncrpc.SendFunc) error {
	switch {
	case r.Proc.Procedure == 0 || r.Proc.Program == envelope.ONCE_PROG:
		return next(ctx, r)
	case r.XID != 0 && r.Sends > 0:
		// Under a new number it would run again.
		return unknownOutcome(ctx, errors.New("an interceptor has passed the call to Sessions a second time"))
	case r.OneWay:
		return fmt.Errorf("%w: a call in a session cannot be one-way", oncrpc.ErrNotSent)
	case r.Signer != nil:
		return fmt.Errorf("%w: a call in a session must get its Signer from Dialer.NewAuth", oncrpc.ErrNotSent)
	}

	p.start.Do(func() { p.inFlight = make(chan struct{}, cmp.Or(max(p.MaxCalls, 0), defaultMaxCalls)) })
	select {
	case p.inFlight <- struct{}{}:
		defer func() { <-p.inFlight }()
	case <-ctx.Done():
		return fmt.Errorf("%w: %w", oncrpc.ErrNotSent, ctx.Err())
	}

	for losses := 0; ; {
		s, surplus := p.take(r, next)
		if surplus != nil {
			surplus.close(ctx) // if that fails, its lease ends it
		}
		opened := s.lease == 0
		err := s.call(ctx, r)
		p.put(s)
		if err != errNotRun {
			return err
		}
		if opened {
			losses++
		}
		if losses == maxLosses {
			return fmt.Errorf("%w: the server forgets each new session, as servers do that share an address but no store", oncrpc.ErrNotSent)
		}
	}
}

// maxLosses is how many sessions one call opens, if the server forgets each at once.
const maxLosses = 3

// take returns an idle session of r's user, or one that has yet to be opened. If that
// makes too many, it also gives up another user's.
func (p *Sessions) take(r *oncrpc.Request, next oncrpc.SendFunc) (s, surplus *session) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for i, candidate := range slices.Backward(p.idle) {
		if !candidate.closing && sameUser(candidate.cred, r.Cred) {
			s = candidate
			p.idle = slices.Delete(p.idle, i, i+1)
			break
		}
	}
	if s == nil {
		s = new(session)
		if len(p.idle)+len(p.inFlight) > cap(p.inFlight) {
			surplus = p.idle[0]
			p.idle = slices.Delete(p.idle, 0, 1)
		}
	}
	s.send = next
	s.resend = cmp.Or(r.Resend, oncrpc.ResendTimer)
	if r.Cred != nil {
		cred := *r.Cred
		cred.GIDs = slices.Clone(cred.GIDs)
		s.cred = &cred
	}
	return s, surplus
}

func sameUser(a, b *oncrpc.Cred) bool {
	if a == nil || b == nil {
		return a == b
	}
	return a.Flavor == b.Flavor && a.UID == b.UID && a.GID == b.GID
}

// put keeps a session for later calls. One whose call was abandoned goes last in line,
// since its next call must wait for that one, which it then shuts out.
func (p *Sessions) put(s *session) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case s.ended || s.lease == 0:
	case s.abandoned:
		p.idle = slices.Insert(p.idle, 0, s)
	default:
		p.idle = append(p.idle, s)
	}
}

// Close ends the idle sessions at the server, which otherwise keeps each for a lease.
// Call it before the client is closed. If it returns nil, no call that has ended with
// [ErrUnknownOutcome] in those sessions can take effect any more. Later calls open new sessions.
func (p *Sessions) Close(ctx context.Context) error {
	p.mu.Lock()
	idle := p.idle
	p.idle = nil
	p.mu.Unlock()
	for i, s := range idle {
		if err := s.close(ctx); err != nil {
			for _, open := range idle[i:] {
				p.put(open)
			}
			return fmt.Errorf("cannot close a session: %w", err)
		}
	}
	return nil
}

// call sends r under the session's next number.
func (s *session) call(ctx context.Context, r *oncrpc.Request) error {
	if err := s.freshen(ctx); err != nil {
		return err
	}
	s.seq++
	args := envelope.OnceCallArgs{
		Session: s.id, Seq: s.seq,
		Prog: r.Proc.Program, Vers: r.Proc.Version, Proc: r.Proc.Procedure, Args: r.Args,
	}
	began := time.Now()
	var reply envelope.OnceCallReply
	outcome := &reply.Outcome
	sent, err := s.exchange(ctx, envelope.ONCE_CALL, &args, &reply)
	r.XID = sent.xid
	r.Sends = sent.copies
	if sent.copies == 0 && err != nil && !errors.Is(err, oncrpc.ErrUnanswered) {
		return err
	}
	s.abandoned = err != nil
	if err != nil {
		// A server that refuses the envelope itself is not the one that opened the session.
		s.ended = errors.Is(err, oncrpc.ErrProgUnavail)
		return unknownOutcome(ctx, err)
	}

	switch outcome.Status {
	case envelope.ONCE_OK:
		r.Results = outcome.Results
		return nil
	case envelope.ONCE_FAILED:
		return outcome.Failure.Err()
	case envelope.ONCE_FULL:
		return ErrFull
	case envelope.ONCE_BADSESSION:
		s.ended = true
		// The network may have doubled even a lone copy, and the twin may have run. But
		// then the session would have lived for a whole lease after it.
		if sent.copies == 1 && elapsed(began) < s.lease/2 {
			r.Sends = 0
			return errNotRun
		}
		return unknownOutcome(ctx, errNotRun)
	}
	s.ended = outcome.Status != envelope.ONCE_USE_TCP
	return unknownOutcome(ctx, fmt.Errorf("the server answered %v", outcome.Status))
}

// freshen opens or renews the session, unless half its lease is left. A call should not
// be the one to find that the session has expired: if it was sent twice, it could not
// tell whether the first copy had run.
func (s *session) freshen(ctx context.Context) error {
	if elapsed(s.renewed) < s.lease/2 {
		return nil
	}
	began := time.Now()
	var reply envelope.OnceLeaseReply
	result := &reply.Result
	var err error
	if s.lease == 0 {
		_, err = s.exchange(ctx, envelope.ONCE_OPEN, &envelope.OnceOpenArgs{}, &reply)
	} else {
		_, err = s.exchange(ctx, envelope.ONCE_RENEW, &envelope.OnceSessionArgs{Session: s.id}, &reply)
	}
	switch {
	case err != nil:
		return noSession(ctx, err)
	case result.Status == envelope.ONCE_BADSESSION:
		s.ended = true
		return errNotRun
	case result.Status == envelope.ONCE_FULL:
		return noSession(ctx, ErrFull)
	case result.Status != envelope.ONCE_OK:
		return noSession(ctx, fmt.Errorf("the request for a session got %v", result.Status))
	}
	s.id = result.Lease.Session
	s.lease = time.Duration(min(max(result.Lease.LeaseMs, 1), math.MaxUint32)) * time.Millisecond
	s.renewed = began
	return nil
}

func (s *session) close(ctx context.Context) error {
	s.closing = true
	var reply envelope.OnceCloseReply // ONCE_BADSESSION is as good as ONCE_OK
	_, err := s.exchange(ctx, envelope.ONCE_CLOSE, &envelope.OnceSessionArgs{Session: s.id}, &reply)
	return err
}

// A tally says how a call was sent.
type tally struct {
	copies int
	xid    uint32 // of the last
}

// exchange calls a procedure of the envelope, again and again while the results are damaged
// or say ONCE_RETRY.
func (s *session) exchange(ctx context.Context, procedure uint32, args xdr.Marshaler, results xdr.Unmarshaler) (sent tally, err error) {
	encoded, err := xdr.Append(nil, args)
	if err != nil {
		return sent, fmt.Errorf("%w: %w", oncrpc.ErrNotSent, err)
	}
	envelope.Seal(encoded)
	for tries := 1; ; tries++ {
		// Each try has an XID of its own, so that no cache or late reply repeats the refusal.
		r := &oncrpc.Request{Proc: envelope.Proc(procedure), Args: encoded, Cred: s.cred, Resend: s.resend}
		err := s.send(ctx, r)
		sent.copies += r.Sends
		sent.xid = cmp.Or(r.XID, sent.xid)
		if err != nil {
			return sent, err
		}

		var status envelope.OnceStatus // which begins all results
		var trouble string
		switch {
		case !envelope.Intact(r.Results) || xdr.Unmarshal(r.Results[:4], &status) != nil:
			trouble = "the server's replies arrive damaged"
		case status == envelope.ONCE_RETRY:
			trouble = "the server asks for the call again: it is busy, or its store fails"
		default:
			return sent, envelope.Decode(r.Results, results)
		}
		if !pause(ctx, tries) {
			return sent, fmt.Errorf("%w (%s)", ctx.Err(), trouble)
		}
	}
}

// elapsed asks the wall clock too: the monotonic one stops while a machine sleeps.
func elapsed(since time.Time) time.Duration {
	return max(time.Since(since), time.Since(since.Round(0)))
}
