package oncrpc

import (
	"errors"
	"fmt"
	"runtime/debug"
	"sync"
	"time"
	"unsafe"

	"github.com/hapax-rpc/hapax/internal/wire"
)

// A job takes a message through its handler and makes the reply. It owns copies of
// both, so a handler that detaches shares nothing with the reader that goes on.
type job struct {
	Call
	server *Server
	reader reader // whose goroutine this is; nil once detached

	conn     *conn // nil unless the call has detached from a stream
	reserved int

	readAt   time.Time
	message  []byte
	header   wire.Call
	gids     [maxGIDs]uint32
	reply    []byte
	startTLS bool // the reply accepts a TLS probe
	exchange Exchange
}

var jobs = sync.Pool{New: func() any { return new(job) }}

var (
	errBadCred     = &Error{Status: AuthError, Auth: AuthBadCred}
	errBadVerf     = &Error{Status: AuthError, Auth: AuthBadVerf}
	errRPCMismatch = &Error{Status: RPCMismatch, Low: wire.Version, High: wire.Version}
)

func (s *Server) newJob(r reader) *job {
	j := jobs.Get().(*job)
	j.server, j.reader = s, r
	return j
}

func (j *job) release() {
	if j.detached() && cap(j.message)+cap(j.reply) > maxRead {
		*j = job{} // there may be thousands, and the pool would keep their buffers too
	}
	j.server, j.reader, j.conn, j.Peer.TLS = nil, nil, nil, nil
	jobs.Put(j)
}

func (j *job) detached() bool { return j.reader == nil }

func (j *job) detach() bool {
	if j.detached() {
		return true
	}
	s := j.server
	if s.calls.take(1, s.limits.calls) {
		if s.args.take(len(j.message), s.limits.buffered) {
			r := j.reader
			j.reader = nil
			r.handOver(j)
			return true
		}
		s.calls.add(-1)
	}
	s.log.Warn("too many calls are in flight; refusing more", "calls", s.calls.load(), "bytes", s.args.load())
	return false
}

func (s *Server) countCalls(calls, args int) {
	s.calls.add(calls)
	s.args.add(args)
}

// run answers a message from j.Peer. It returns nil if there is nothing to send.
func (j *job) run(message []byte) []byte {
	s, h := j.server, &j.header
	j.message = append(j.message[:0], message...)
	malformed := h.Parse(j.message)
	if malformed == wire.ErrShort || malformed == wire.ErrKind {
		return nil // answering noise or a reply could start a loop between two servers
	}
	if s.Observer != nil {
		j.exchange.Received = time.Now()
	}
	j.XID, j.Proc, j.Outcome, j.job = h.XID, Proc{h.Program, h.Version, h.Procedure}, "", j
	j.reply, j.startTLS = wire.AppendSuccess(j.reply[:0], h.XID), false
	j.Args.Reset(h.Args)
	j.Reply.Reset(j.reply[len(j.reply):])

	err := j.admit(malformed)
	if err == nil && !j.startTLS {
		err = j.serve()
	}
	if j.detached() {
		s.countCalls(-1, -len(j.message))
	}
	reply := j.encodeReply(err)
	if s.Observer != nil {
		j.observe(reply, err)
	}
	return reply
}

// admit checks the header and the credential.
func (j *job) admit(malformed error) error {
	switch {
	case malformed == wire.ErrVersion:
		return errRPCMismatch
	case malformed == wire.ErrVerifier:
		return errBadVerf
	case malformed != nil:
		return errBadCred
	case j.isProbe():
		j.startTLS = true
	case !j.Cred.decode(&j.header.Cred, &j.gids):
		return errBadCred
	case j.server.TLS != nil && j.Peer.TLS == nil && j.Proc.Procedure != 0:
		return ErrAuthTooWeak
	}
	return nil
}

// serve runs the handler. It returns nil, an *Error or ErrDrop.
func (j *job) serve() (err error) {
	s := j.server
	handler, err := s.route(j.Proc.Program, j.Proc.Version)
	if err != nil {
		return err
	}
	if !s.Quick && !j.detach() {
		return ErrDrop // it may be a copy of a running call, which any answer would end
	}
	defer func() {
		if p := recover(); p != nil {
			s.log.Error("handler panicked", "proc", j.Proc.String(), "peer", j.Peer.String(),
				"panic", fmt.Sprint(p), "stack", string(debug.Stack()))
			err = ErrSystem
		}
	}()
	if err = handler.ServeRPC(s.ctx, &j.Call); err == nil {
		if err = j.checkResults(); err == nil {
			return nil
		}
	}
	if refusal, ok := errors.AsType[*Error](err); ok && refusal.Status != wire.Success {
		return refusal
	}
	if errors.Is(err, ErrDrop) {
		return ErrDrop
	}
	s.log.Error("handler failed", "proc", j.Proc.String(), "peer", j.Peer.String(), "error", err)
	return ErrSystem
}

func (j *job) checkResults() error {
	if j.Reply.Len() > j.MaxReply {
		return fmt.Errorf("its results take %d bytes, and the transport carries %d", j.Reply.Len(), j.MaxReply)
	}
	return j.Reply.Err()
}

func (j *job) encodeReply(err error) []byte {
	switch {
	case j.startTLS:
		return j.encodeHeader(probeAccepted(j.XID))
	case err == nil:
		results, room := j.Reply.Bytes(), j.reply[len(j.reply):cap(j.reply)]
		if unsafe.SliceData(results) != unsafe.SliceData(room) { // they outgrew the buffer
			j.reply = append(j.reply, results...)
		}
		return j.reply[:wire.SuccessSize+len(results)]
	case err == ErrDrop:
		return nil
	}
	return j.encodeHeader(err.(*Error).reply(j.XID))
}

func (j *job) encodeHeader(reply wire.Reply) []byte {
	j.Reply.Reset(j.reply[:0])
	reply.EncodeXDR(&j.Reply)
	return j.Reply.Bytes()
}

func (j *job) observe(reply []byte, err error) {
	x := &j.exchange
	*x = Exchange{
		Peer: j.Peer, XID: j.XID, Proc: j.Proc, Received: x.Received, Answered: time.Now(),
		Call: j.message, Reply: reply, Err: err, Outcome: j.Outcome,
	}
	if err == nil && !j.startTLS {
		x.Results = reply[wire.SuccessSize:]
	}
	if x.Outcome == "" {
		x.Outcome = outcomeOf(err)
	}
	j.server.Observer.Observe(x)
}
