package oncrpc

// One message at the server, in order: admit, authenticate, run, reply.

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"sync"
	"time"
	"unsafe"

	"github.com/hapax-rpc/hapax/internal/bufpool"
	"github.com/hapax-rpc/hapax/internal/wire"
	"github.com/hapax-rpc/hapax/oncrpc/internal/budget"
)

const (
	// callCost is about what the goroutine and the job of a detached call take.
	callCost = 8 << 10
	// maxKept bounds the buffers that a job keeps for its next call. There may be thousands of jobs.
	maxKept = 48 << 10
)

var (
	errBadCred     = &Error{Status: AuthError, Auth: AuthBadCred}
	errBadVerf     = &Error{Status: AuthError, Auth: AuthBadVerf}
	errRPCMismatch = &Error{Status: RPCMismatch, Low: wire.Version, High: wire.Version}
)

// A job takes a message through its handler and makes the reply. It owns the memory of
// both, so a handler that detaches shares nothing with the reader that goes on.
type job struct {
	Call
	server  *Server
	reader  reader        // whose goroutine this is; nil once detached
	conn    *Conn         // where the call came from: a connection,
	packets *packetSocket // or else a UDP socket
	readAt  time.Time

	message  []byte // a view of buf, or else a long record from bufpool
	owned    bool   // message is the latter
	buf      []byte
	header   wire.Call
	gids     [maxGIDs]uint32
	auth     CallAuth
	scratch  []byte // for CallAuth.Buffer
	startTLS bool   // the reply accepts a TLS probe

	charged  int // the bytes of budget.Args that it has taken
	reserved int // and of budget.Results

	out      []byte             // the reply's header, and capacity for results behind it
	spare    []byte             // for a reply with another header
	loans    []func()           // what to call when the memory of long results is free again
	allocate func(n int) []byte // borrow, bound once since a method value allocates
	exchange Exchange
}

// A reply is the message head+aside+tail. Only long results have more than a head, and
// a call that gets no reply has not even that.
type reply struct{ head, aside, tail []byte }

func (r *reply) size() int { return len(r.head) + len(r.aside) + len(r.tail) }

var jobs = sync.Pool{New: func() any { return new(job) }}

func (s *Server) newJob(r reader) *job {
	j := jobs.Get().(*job)
	j.server = s
	j.reader = r
	if j.allocate == nil {
		j.allocate = j.borrow
	}
	return j
}

// trim lets go of the last call, and of buffers that have grown large. A job is trimmed
// before it waits for its next call.
func (j *job) trim() {
	j.Call = Call{}
	j.header = wire.Call{}
	j.message = nil
	j.auth = CallAuth{}
	if cap(j.buf)+cap(j.out)+cap(j.spare) > maxKept {
		j.buf = nil
		j.out = nil
		j.spare = nil
	}
}

func (j *job) release() {
	j.trim()
	j.server = nil
	j.reader = nil
	j.conn = nil
	j.packets = nil
	jobs.Put(j)
}

// run answers a message from j.Peer. If the call detached, the reader has moved to another
// goroutine, and the caller must return without touching either.
func (j *job) run(message []byte, owned bool) (detached bool) {
	j.message = message
	j.owned = owned
	j.startTLS = false
	if !owned {
		j.buf = append(j.buf[:0], message...)
		j.message = j.buf
	}
	malformed := j.header.Parse(j.message)
	if malformed == wire.ErrShort || malformed == wire.ErrKind {
		j.freeMessage()
		return false // answering noise or a reply could start a loop between two servers
	}
	j.begin()

	returned := false
	defer func() {
		if !returned {
			j.survive()
		}
	}()
	err := j.admit(malformed)
	if err == nil && !j.startTLS {
		err = j.authenticate()
	}
	returned = true
	return j.conclude(err)
}

func (j *job) begin() {
	h := &j.header
	if len(j.server.observers) > 0 {
		j.exchange.Received = time.Now()
	}
	j.XID = h.XID
	j.Proc = Proc{h.Program, h.Version, h.Procedure}
	j.Principal = ""
	j.Outcome = ""
	j.inner = nil
	j.job = j
	j.auth.ReplyVerifier = OpaqueAuth{}
	j.auth.PlainResults = nil
	j.Args.Reset(h.Args)
	j.out = wire.AppendSuccess(j.out[:0], h.XID)
	j.Reply.Reset(j.out[len(j.out):])
	if j.conn != nil {
		j.Reply.SetAside(nil, j.allocate)
	}
}

// admit checks the header and the credential, and finds room for a call that may block.
func (j *job) admit(malformed error) error {
	s := j.server
	switch {
	case malformed == wire.ErrVersion:
		return errRPCMismatch
	case malformed == wire.ErrVerifier:
		return errBadVerf
	case malformed != nil:
		return errBadCred
	case s.isProbe(&j.header, &j.Peer):
		j.startTLS = true
	case !j.Cred.decode(&j.header.Cred, &j.gids):
		return errBadCred
	case j.Cred.Flavor > AuthSys && s.Authenticators[j.Cred.Flavor] == nil:
		return errBadCred
	case s.TLS != nil && j.Peer.TLS == nil && j.Proc.Procedure != 0:
		return ErrAuthTooWeak
	case !s.Quick && !j.detach():
		return ErrDrop // it may be a copy of a running call, which any reply would end
	}
	return nil
}

// authenticate passes the call to its flavor's authenticator, or else straight to dispatch.
func (j *job) authenticate() error {
	s, ctx := j.server, j.server.ctx
	if j.conn != nil {
		ctx = j.conn.handlerCtx
	}
	if len(s.Authenticators) == 0 || s.Authenticators[j.Cred.Flavor] == nil {
		return s.dispatch(ctx, &j.Call)
	}
	h := &j.header
	j.auth = CallAuth{Cred: authOf(h.Cred), Verifier: authOf(h.Verf), Header: j.message[:h.SignedSize()], job: j}
	j.scratch = j.scratch[:0]
	authenticator := s.Authenticators[j.Cred.Flavor]
	return s.guard(ctx, &j.Call, HandlerFunc(func(ctx context.Context, call *Call) error {
		maxReply := call.MaxReply
		err := authenticator(ctx, call, &j.auth, s.dispatcher)
		call.MaxReply = maxReply - (len(j.auth.ReplyVerifier.Body)+3)&^3
		if len(j.auth.ReplyVerifier.Body) > wire.MaxAuth {
			j.auth.ReplyVerifier = OpaqueAuth{}
			return errors.New("the reply's verifier is over 400 bytes")
		}
		return err
	}))
}

// dispatch runs the handler of the call's program and version.
func (s *Server) dispatch(ctx context.Context, call *Call) error {
	handler, err := s.route(call.Proc.Program, call.Proc.Version)
	if err != nil {
		return err
	}
	return s.guard(ctx, call, handler)
}

// guard runs a user's code. It returns nil, an *Error or ErrDrop.
func (s *Server) guard(ctx context.Context, call *Call, handler Handler) (err error) {
	defer func() {
		if p := recover(); p != nil {
			s.log.Error("handler panicked", "proc", call.Proc.String(), "peer", call.Peer.String(),
				"panic", fmt.Sprint(p), "stack", string(debug.Stack()))
			err = ErrSystem
		}
	}()
	err = handler.ServeRPC(ctx, call)
	if err == nil {
		err = call.checkResults()
	}
	if err == nil {
		return nil
	}
	if refusal, ok := errors.AsType[*Error](err); ok && refusal.Status != wire.Success {
		return refusal
	}
	if errors.Is(err, ErrDrop) {
		return ErrDrop
	}
	s.log.Error("handler failed", "proc", call.Proc.String(), "peer", call.Peer.String(), "error", err)
	return ErrSystem
}

func (c *Call) checkResults() error {
	if c.Reply.Len() > c.MaxReply {
		return fmt.Errorf("its results take %d bytes, and the transport carries %d", c.Reply.Len(), c.MaxReply)
	}
	return c.Reply.Err()
}

func (j *job) detached() bool { return j.reader == nil }

// detach takes room for a call that will block, and moves its reader to another goroutine.
// Without room a datagram stays where it is, and a stream's call waits.
func (j *job) detach() bool {
	if j.detached() {
		return j.charged > 0
	}
	s, cost := j.server, callCost+len(j.message)
	account := j.account()
	if account.TryTake(budget.Args, cost) {
		j.charged = cost
		j.leaveReader(false)
		return true
	}
	if j.conn == nil || s.budget.Calls() >= s.limits.calls {
		s.log.Warn("too many calls are in flight; streams wait, and datagrams are dropped", "calls", s.budget.Calls())
	}
	if j.conn == nil {
		return false
	}
	j.leaveReader(true)
	if account.Take(budget.Args, cost, nil) {
		j.charged = cost
	}
	j.conn.endWait()
	return j.charged > 0
}

func (j *job) account() *budget.Account {
	if j.conn != nil {
		return j.conn.account
	}
	return j.server.datagrams
}

// leaveReader keeps this goroutine for the call, and starts the reader in another.
func (j *job) leaveReader(mustWait bool) {
	r := j.reader
	j.reader = nil
	if j.conn == nil {
		j.packets.start(r)
		return
	}
	j.unreserve()
	j.conn.detach(j, mustWait)
	j.server.workers.start(r)
}

// survive runs as a handler's runtime.Goexit ends the goroutine.
func (j *job) survive() {
	j.server.log.Error("handler exited its goroutine", "proc", j.Proc.String(), "peer", j.Peer.String())
	if !j.detached() {
		j.leaveReader(false)
	}
	j.conclude(ErrSystem)
}

// reserve waits for room for n bytes of results. A call never waits with room in hand.
func (j *job) reserve(n int) bool {
	j.unreserve()
	if !j.conn.account.Take(budget.Results, n, nil) {
		return false
	}
	j.reserved = n
	return true
}

func (j *job) unreserve() {
	if j.reserved > 0 {
		j.conn.account.Release(budget.Results, j.reserved)
		j.reserved = 0
	}
}

// borrow returns memory for long results, which the outbox can send without a further copy.
func (j *job) borrow(n int) []byte {
	b := bufpool.Get(n)
	j.loans = append(j.loans, func() { bufpool.Put(b) })
	return b
}

// takeLoans returns a function that frees the memory of the call's long results.
func (j *job) takeLoans() func() {
	loans := j.loans
	j.loans = nil
	return func() {
		for _, free := range loans {
			free()
		}
	}
}

// conclude sends the reply, and gives back all that the call has taken.
func (j *job) conclude(err error) (detached bool) {
	r := j.encodeReply(err)
	if len(j.server.observers) > 0 {
		j.observe(r, err)
	}
	j.freeMessage()
	if j.charged > 0 {
		j.account().Release(budget.Args, j.charged)
		j.charged = 0
	}
	detached = j.detached()
	c := j.conn
	if c != nil {
		c.queue(j, r)
	} else {
		j.packets.send(j, r.head)
	}
	if len(j.loans) > 0 {
		j.takeLoans()()
	}
	if detached {
		j.release()
		if c != nil {
			c.finish()
		}
	}
	return detached
}

func (j *job) freeMessage() {
	if j.owned {
		bufpool.Put(j.message)
		j.message = nil
		j.header = wire.Call{}
		j.Args.Reset(nil)
	}
}

func (j *job) encodeReply(err error) reply {
	verifier := &j.auth.ReplyVerifier
	switch {
	case j.startTLS:
		return j.encodeWhole(probeAccepted(j.XID))
	case err == ErrDrop:
		return reply{}
	case err != nil:
		refusal := err.(*Error).reply(j.XID)
		refusal.Verf = verifier.wire()
		return j.encodeWhole(refusal)
	case verifier.Flavor != AuthNone || len(verifier.Body) > 0:
		j.out = slices.Grow(j.out, min(j.Reply.Len(), budget.Small)) // for the next handler's results
		return j.encodeWhole(wire.Reply{XID: j.XID, Verf: verifier.wire(), Results: j.Reply.Bytes()})
	}
	results, aside, tail := j.Reply.Parts()
	switch {
	case unsafe.SliceData(results) == unsafe.SliceData(j.out[len(j.out):cap(j.out)]): // they are behind the header
	case j.conn != nil && aside == nil && len(results) > budget.Small:
		return reply{head: j.out, tail: results}
	default:
		j.out = append(j.out, results...)
	}
	return reply{j.out[:wire.SuccessSize+len(results)], aside, tail}
}

// encodeWhole makes a reply whose header is not the usual one.
func (j *job) encodeWhole(r wire.Reply) reply {
	j.Reply.Reset(j.spare[:0])
	r.EncodeXDR(&j.Reply)
	j.spare = j.Reply.Bytes()
	return reply{head: j.spare}
}

func (j *job) observe(r reply, err error) {
	x := &j.exchange
	*x = Exchange{
		Peer: j.Peer, XID: j.XID, Proc: j.Proc, Principal: j.Principal,
		Received: x.Received, Answered: time.Now(),
		Call: j.message, Reply: r.head, Err: err, Outcome: j.Outcome,
	}
	if r.size() > len(r.head) {
		x.Reply = append(append(append(bufpool.Get(r.size()), r.head...), r.aside...), r.tail...)
		defer bufpool.Put(x.Reply)
	}
	if err == nil && !j.startTLS {
		x.Results = x.Reply[wire.SuccessSize+(len(j.auth.ReplyVerifier.Body)+3)&^3:]
	}
	if err == nil && j.auth.PlainResults != nil {
		x.Results = j.auth.PlainResults
	}
	if err == nil && j.inner != nil {
		j.inner.describe(x)
	}
	if x.Outcome == "" {
		x.Outcome = outcomeOf(x.Err)
	}
	for _, o := range j.server.observers {
		o.Observe(x)
	}
	*x = Exchange{}
}
