package audit

// An oncrpc.Client never has one XID in flight twice, and takes only the first reply to it.
// An audit must do both, so it sends its calls itself.

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/hapax-rpc/hapax/internal/wire"
	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/xdr"
)

const (
	// The wait before a call counts as lost: at first, and at the least.
	firstPatience = time.Second
	leastPatience = 250 * time.Millisecond
	// That wait is also at least this part of the timeout, so a long timeout allows for stalls.
	timeoutParts = 40
	// interruptGrace lets a call in flight end, so that it does not run after the clean-up.
	interruptGrace = time.Second
)

// errUnanswered is the ErrNoReply of one call, which does not yet show that the server is gone.
var errUnanswered = fmt.Errorf("%w to a call", ErrNoReply)

// A server is what all of an audit's sockets share.
type server struct {
	network, address string
	dialer           oncrpc.Dialer
	program          oncrpc.Proc
	timeout          time.Duration

	xid       atomic.Uint32
	roundTrip atomic.Int64           // of the last call that was sent only once
	reached   atomic.Pointer[string] // the address that answered, since a name may have several
}

func newServer(config Config, program oncrpc.Proc) *server {
	s := &server{network: config.Network, address: config.Address, dialer: config.Dialer, program: program, timeout: config.Timeout}
	s.xid.Store(rand.Uint32N(1 << 31))
	return s
}

func (s *server) nextXID() uint32 { return s.xid.Add(1) }

// patience returns how long to wait for a reply before the call counts as lost.
func (s *server) patience() time.Duration {
	wait := firstPatience
	if roundTrip := time.Duration(s.roundTrip.Load()); roundTrip > 0 {
		wait = max(3*roundTrip, leastPatience)
	}
	return min(max(wait, s.timeout/timeoutParts), s.timeout)
}

// A call is a procedure of the target's program, and its encoded arguments.
type call struct {
	procedure uint32
	args      []byte
	cred      *oncrpc.Cred // nil for the audit's own
}

// newCall encodes a call's arguments.
func newCall(procedure uint32, args func(*xdr.Encoder)) (call, error) {
	var e xdr.Encoder
	args(&e)
	return call{procedure: procedure, args: e.Bytes()}, e.Err()
}

// A plan says how a call is sent.
type plan struct {
	copies int           // sent at once, and as many replies are taken
	resend bool          // whether to send again while there is no reply
	wait   time.Duration // for the first reply
}

// call makes a call as any client would, and returns its results.
func (s *socket) call(ctx context.Context, c call) ([]byte, error) {
	return s.callAs(ctx, c, s.server.nextXID())
}

func (s *socket) callAs(ctx context.Context, c call, xid uint32) ([]byte, error) {
	replies, err := s.exchange(ctx, c, xid, plan{copies: 1, resend: true, wait: s.server.timeout})
	if err != nil {
		return nil, err
	}
	return replies[0], nil
}

// exchange sends a call with the socket's credential, and returns the results of its replies.
func (s *socket) exchange(ctx context.Context, c call, xid uint32, p plan) (replies [][]byte, err error) {
	request := &oncrpc.Request{Proc: s.server.program, Args: c.args, Cred: c.cred, XID: xid}
	request.Proc.Procedure = c.procedure
	if s.auth.Intercept == nil {
		return s.transmit(ctx, request, p)
	}
	err = s.auth.Intercept(ctx, request, func(ctx context.Context, r *oncrpc.Request) (err error) {
		if r != request {
			return s.sendForFlavor(ctx, r)
		}
		replies, err = s.transmit(ctx, r, p)
		return err
	})
	return replies, err
}

// sendForFlavor makes a call of the credential's own, such as one that creates a context.
func (s *socket) sendForFlavor(ctx context.Context, r *oncrpc.Request) error {
	r.XID = s.server.nextXID()
	replies, err := s.transmit(ctx, r, plan{copies: 1, resend: true, wait: s.server.timeout})
	if err == nil {
		r.Results = replies[0]
	}
	return err
}

// transmit sends r as the plan says. Without an error, it returns at least one reply's results.
func (s *socket) transmit(ctx context.Context, r *oncrpc.Request, p plan) (replies [][]byte, err error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	arrivals := make(chan []byte, p.copies)
	s.waiting.Store(r.XID, arrivals)
	defer s.waiting.Delete(r.XID)

	conn, err := s.sendCopies(ctx, r, p.copies)
	if err != nil {
		return nil, err
	}
	sent := time.Now()
	patience := s.server.patience()
	giveUp := time.NewTimer(p.wait)
	defer giveUp.Stop()
	var resend <-chan time.Time
	if p.resend {
		resend = time.After(patience)
	}
	interrupt, refused := ctx.Done(), conn.refused

	for len(replies) < p.copies {
		select {
		case message := <-arrivals:
			results, ok, err := resultsOf(r, message)
			if err != nil {
				return nil, err
			} else if !ok {
				continue
			}
			if r.Sends == 1 {
				s.server.roundTrip.Store(int64(time.Since(sent)))
			}
			replies = append(replies, results)
			giveUp.Reset(s.server.patience()) // a server may drop the other copies
		case <-resend:
			conn, err = s.sendCopies(ctx, r, 1)
			if err != nil {
				return nil, err
			}
			refused = conn.refused
			patience += patience / 2
			resend = time.After(patience)
		case <-refused:
			return nil, fmt.Errorf("%w: %w", ErrNoReply, conn.err)
		case <-interrupt:
			interrupt = nil
			resend = nil
			giveUp.Reset(interruptGrace)
		case <-giveUp.C:
			if err := ctx.Err(); err != nil || len(replies) > 0 {
				return replies, err
			}
			return nil, fmt.Errorf("%w in %v", errUnanswered, p.wait)
		}
	}
	return replies, nil
}

func (s *socket) sendCopies(ctx context.Context, r *oncrpc.Request, n int) (*connection, error) {
	messages := make([][]byte, n)
	for i := range messages {
		message, err := s.server.encode(r)
		if err != nil {
			return nil, err
		}
		messages[i] = message
	}
	r.Sends += n
	return s.send(ctx, messages)
}

// encode returns the next copy of r. A Signer signs each copy afresh.
func (s *server) encode(r *oncrpc.Request) ([]byte, error) {
	header := wire.Call{XID: r.XID, Program: r.Proc.Program, Version: r.Proc.Version, Procedure: r.Proc.Procedure, Args: r.Args}
	if r.Signer == nil {
		cred, err := encodeCred(cmp.Or(r.Cred, &s.dialer.Cred))
		if err != nil {
			return nil, err
		}
		header.Cred = cred
		return xdr.Append(nil, &header)
	}
	cred, err := r.Signer.Credential()
	if err != nil {
		return nil, err
	}
	header.Cred = wire.Auth{Flavor: uint32(cred.Flavor), Body: cred.Body}
	var e xdr.Encoder
	header.EncodeSigned(&e)
	verifier, wrapped, err := r.Signer.Sign(e.Bytes(), r.Args)
	header.Verf = wire.Auth{Flavor: uint32(verifier.Flavor), Body: verifier.Body}
	header.Args = wrapped
	header.EncodeRest(&e)
	return e.Bytes(), errors.Join(err, e.Err())
}

func encodeCred(c *oncrpc.Cred) (wire.Auth, error) {
	if c.Flavor != oncrpc.AuthSys {
		return wire.Auth{}, nil
	}
	return wire.AuthSys(c.Stamp, c.Machine, c.UID, c.GID, c.GIDs)
}

// resultsOf returns a reply's plain results, or its refusal. It reports false for a
// message that is to be ignored.
func resultsOf(r *oncrpc.Request, message []byte) (results []byte, ok bool, err error) {
	reply, err := wire.ParseReply(message)
	if err != nil {
		return nil, false, nil
	}
	results = reply.Results
	if r.Signer != nil && !reply.Denied {
		results, err = r.Signer.Verify(oncrpc.OpaqueAuth{Flavor: oncrpc.Flavor(reply.Verf.Flavor), Body: reply.Verf.Body}, results, reply.OK())
		if err != nil {
			return nil, false, nil
		}
	}
	if reply.OK() {
		return bytes.Clone(results), true, nil
	}
	refusal := &oncrpc.Error{Status: oncrpc.Status(reply.Status), Low: reply.Low, High: reply.High, Auth: oncrpc.AuthStatus(reply.Auth)}
	if reply.Denied {
		refusal.Status |= oncrpc.RPCMismatch // which is a denial's bit, and no other
	}
	return nil, true, refusal
}
