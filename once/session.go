package once

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"time"

	"github.com/hapax-rpc/hapax/internal/callid"
	"github.com/hapax-rpc/hapax/internal/envelope"
	"github.com/hapax-rpc/hapax/oncrpc"
)

// replyOverhead is the bytes that an envelope adds to the inner results.
const replyOverhead = 12

// refusals has the status for each verdict that turns a call away.
var refusals = map[Verdict]envelope.OnceStatus{
	VerdictStale:      envelope.ONCE_STALE,
	VerdictFalseRetry: envelope.ONCE_FALSE_RETRY,
	VerdictMisordered: envelope.ONCE_MISORDERED,
}

// checked keeps damaged arguments from the envelope's handler, and seals its results.
func checked(h oncrpc.Handler) oncrpc.Handler {
	return oncrpc.HandlerFunc(func(ctx context.Context, call *oncrpc.Call) error {
		if n := call.Proc.Procedure; n < envelope.ONCE_OPEN || n > envelope.ONCE_CALL {
			return h.ServeRPC(ctx, call)
		}
		start := call.Reply.Len()
		if !envelope.Intact(call.Args.Rest()) {
			// With this status, the results of all the procedures are the same bytes.
			retry := envelope.OnceCloseReply{Status: envelope.ONCE_RETRY}
			retry.EncodeXDR(&call.Reply)
			noteRefusal(call, retry.Status)
		} else if err := h.ServeRPC(ctx, call); err != nil {
			return err
		}
		envelope.Seal(call.Reply.Bytes()[start:])
		return nil
	})
}

// sessionServer serves the envelope program.
//
// A session is one record, which holds its owner and its one slot. So a call reads and
// writes a single record, and a session cannot outlive the memory of its last call.
type sessionServer struct{ *Guard }

func (s sessionServer) OnceOpen(ctx context.Context, call *oncrpc.Call, _ envelope.OnceOpenArgs) (envelope.OnceLeaseReply, error) {
	u := &update{guard: s.Guard, call: call, id: ID{Kind: KindSession}}
	rand.Read(u.id.Key[:])
	var status envelope.OnceStatus
	err := u.do(ctx, func(_ context.Context, last *Record) (Change, error) {
		if !u.reserve(last) {
			s.log.Warn("once: the store is at MaxSessions or MaxBytes; refusing new sessions")
			status = envelope.ONCE_FULL
			return Change{}, errUnchanged
		}
		status = envelope.ONCE_OK
		opened := entry{owner: callid.User(call)}
		return Change{Record: opened.record(KindSession, time.Now())}, nil
	})
	if err != nil {
		status = envelope.ONCE_RETRY
	}
	return s.leaseReply(call, u.id.Key, status), nil
}

func (s sessionServer) OnceRenew(ctx context.Context, call *oncrpc.Call, args envelope.OnceSessionArgs) (envelope.OnceLeaseReply, error) {
	status := s.inSession(ctx, call, args.Session, func(_ context.Context, u *update, last *Record, _ entry) (Change, error) {
		return u.renew(last)
	})
	return s.leaseReply(call, args.Session, status), nil
}

func (s sessionServer) leaseReply(call *oncrpc.Call, id envelope.OnceSessionID, status envelope.OnceStatus) envelope.OnceLeaseReply {
	noteRefusal(call, status)
	lease := envelope.OnceLease{Session: id, LeaseMs: uint64(s.config.Lease.Milliseconds())}
	return envelope.OnceLeaseReply{Result: envelope.OnceLeaseResult{Status: status, Lease: lease}}
}

func (s sessionServer) OnceClose(ctx context.Context, call *oncrpc.Call, args envelope.OnceSessionArgs) (envelope.OnceCloseReply, error) {
	status := s.inSession(ctx, call, args.Session, func(context.Context, *update, *Record, entry) (Change, error) {
		return Change{Record: nil}, nil
	})
	noteRefusal(call, status)
	return envelope.OnceCloseReply{Status: status}, nil
}

func (s sessionServer) OnceCall(ctx context.Context, call *oncrpc.Call, args envelope.OnceCallArgs) (envelope.OnceCallReply, error) {
	// The handler sees the inner call, as if it had come by itself.
	outer := call.Proc
	call.Proc = args.Inner()
	call.Args.Reset(args.Args)
	call.MaxReply -= replyOverhead
	defer func() {
		call.Proc = outer
		call.MaxReply += replyOverhead
	}()

	var outcome envelope.OnceOutcome
	if h, guarded := s.route(call.Proc); guarded {
		outcome = s.callOnce(ctx, call, &args, h)
	} else {
		outcome = s.invoke(ctx, call, h)
	}
	if len(outcome.Results) > call.MaxReply {
		outcome = envelope.OnceOutcome{Status: envelope.ONCE_USE_TCP}
	}
	switch outcome.Status {
	case envelope.ONCE_OK:
		call.ObserveAs(call.Proc, outcome.Results, nil)
	case envelope.ONCE_FAILED:
		call.ObserveAs(call.Proc, nil, outcome.Failure.Err())
	default:
		noteRefusal(call, outcome.Status)
	}
	return envelope.OnceCallReply{Outcome: outcome}, nil
}

// callOnce runs a numbered call, unless its session shows that it is not new.
func (s sessionServer) callOnce(ctx context.Context, call *oncrpc.Call, args *envelope.OnceCallArgs, h oncrpc.Handler) envelope.OnceOutcome {
	content := callid.Content(call.Proc, args.Args)
	slot := Slot{Seq: args.Seq, Digest: binary.BigEndian.Uint64(content[:])}

	var outcome envelope.OnceOutcome
	status := s.inSession(ctx, call, args.Session, func(ctx context.Context, u *update, last *Record, session entry) (Change, error) {
		// Gaps are allowed, so the call after an abandoned one shuts it out.
		switch verdict := session.slot.Judge(slot.Seq, slot.Digest, NumberingRising); verdict {
		case VerdictRun:
		case VerdictReplay:
			outcome = session.outcome
			u.replayed = true
			return u.renew(last)
		default:
			outcome = envelope.OnceOutcome{Status: refusals[verdict]}
			return Change{}, errUnchanged
		}

		if u.reserve(last) {
			var err error
			outcome, err = u.run(ctx, h)
			if err != nil {
				return Change{}, err
			}
		} else {
			// This is stored like any reply, or a late copy could run once the store has shrunk.
			s.log.Warn("once: the store is at MaxBytes; refusing calls")
			outcome = envelope.OnceOutcome{Status: envelope.ONCE_FULL}
		}
		next := entry{owner: session.owner, slot: slot, outcome: outcome}
		return Change{Record: next.record(KindSession, u.stamp(last)), Undo: outcome.Status != envelope.ONCE_OK}, nil
	})
	if status != envelope.ONCE_OK {
		return envelope.OnceOutcome{Status: status}
	}
	return outcome
}

// inSession updates a session by step, if the session exists and is the caller's.
// It returns ONCE_OK if the step's change, or its choice of none, is final.
func (s sessionServer) inSession(ctx context.Context, call *oncrpc.Call, id envelope.OnceSessionID,
	step func(ctx context.Context, u *update, last *Record, session entry) (Change, error),
) envelope.OnceStatus {
	u := &update{guard: s.Guard, call: call, id: ID{KindSession, id}}
	var status envelope.OnceStatus
	err := u.do(ctx, func(ctx context.Context, last *Record) (Change, error) {
		status = envelope.ONCE_BADSESSION
		if last == nil {
			return Change{}, errUnchanged
		}
		session, err := decodeEntry(KindSession, last)
		if err != nil {
			return Change{}, err
		}
		if session.owner != callid.User(call) {
			return Change{}, errUnchanged
		}
		status = envelope.ONCE_OK
		return step(ctx, u, last, session)
	})
	if err != nil {
		return envelope.ONCE_RETRY
	}
	return status
}

// noteRefusal tells the server's observers of a call that the envelope turned away.
func noteRefusal(call *oncrpc.Call, status envelope.OnceStatus) {
	if status != envelope.ONCE_OK {
		call.Outcome = oncrpc.Refused(status.String())
	}
}
