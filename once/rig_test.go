package once_test

import (
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hapax-rpc/hapax/internal/envelope"
	"github.com/hapax-rpc/hapax/once"
	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/xdr"
)

// The tests' program is a counter. Both procedures take a word, and return the total.
var (
	read = oncrpc.Proc{Program: 0x20000999, Version: 1, Procedure: 1}
	add  = oncrpc.Proc{Program: 0x20000999, Version: 1, Procedure: 2}
)

var errStore = errors.New("the database is gone")

// A rig is a store with a counter in it. Its servers are called without sockets, so that
// tests can run on synctest's clock.
type rig struct {
	t      testing.TB
	memory once.MemoryStore
	total  atomic.Int64
	starts atomic.Int64 // of add

	during func(*oncrpc.Call) error // runs in add, after its work

	down        atomic.Bool  // the store fails
	lostAcks    atomic.Int64 // so many commits succeed, and are reported as failed
	lostCommits atomic.Int64 // so many commits of work fail
}

func (r *rig) ServeRPC(ctx context.Context, call *oncrpc.Call) error {
	amount := int64(call.Args.Uint32())
	if call.Proc == add {
		r.starts.Add(1)
		r.total.Add(amount)
		r.memory.OnRollback(ctx, func() { r.total.Add(-amount) })
	}
	call.Reply.Uint32(uint32(r.total.Load()))
	if call.Proc == add && r.during != nil {
		return r.during(call)
	}
	return nil
}

func (r *rig) Update(ctx context.Context, id once.ID, run func(context.Context, *once.Record) (once.Change, error)) error {
	if r.down.Load() {
		return errStore
	}
	err := r.memory.Update(ctx, id, func(ctx context.Context, last *once.Record) (once.Change, error) {
		change, err := run(ctx, last)
		if err == nil && !change.Undo && r.lostCommits.Add(-1) >= 0 {
			return once.Change{}, errStore
		}
		return change, err
	})
	if err == nil && r.lostAcks.Add(-1) >= 0 {
		return errStore
	}
	return err
}

func (r *rig) Sweep(ctx context.Context, kind once.Kind, before time.Time) error {
	if r.down.Load() {
		return errStore
	}
	return r.memory.Sweep(ctx, kind, before)
}

func (r *rig) Usage(ctx context.Context, kind once.Kind) (once.Usage, error) {
	if r.down.Load() {
		return once.Usage{}, errStore
	}
	return r.memory.Usage(ctx, kind)
}

func (r *rig) records(kind once.Kind) int64 {
	usage, _ := r.memory.Usage(context.Background(), kind)
	return usage.Records
}

func (r *rig) want(total, starts int64) {
	r.t.Helper()
	if r.total.Load() != total || r.starts.Load() != starts {
		r.t.Errorf("the total is %d after %d starts, want %d after %d", r.total.Load(), r.starts.Load(), total, starts)
	}
}

type server struct {
	*oncrpc.Server
	guard *once.Guard
	store *rig
}

func (r *rig) newServer(config once.Config) *server {
	s := &server{Server: &oncrpc.Server{Logger: slog.New(slog.DiscardHandler)}, store: r}
	s.guard = once.NewGuard(s.Server, r, config)
	s.guard.Handle(add.Program, add.Version, r, add.Procedure)
	r.t.Cleanup(func() { s.guard.Close() })
	return s
}

func word(n uint32) []byte {
	var e xdr.Encoder
	e.Uint32(n)
	return e.Bytes()
}

// newCall returns a call as it would arrive from a stock client on UDP.
func newCall(xid uint32, proc oncrpc.Proc, args []byte) *oncrpc.Call {
	peer := oncrpc.Peer{Transport: oncrpc.UDP, Addr: netip.MustParseAddrPort("192.0.2.1:700")}
	call := &oncrpc.Call{XID: xid, Proc: proc, Peer: peer, MaxReply: 1000}
	call.Args.Reset(args)
	return call
}

// stock makes a stock client's call, and returns the total in the reply.
func (s *server) stock(call *oncrpc.Call) (uint32, error) {
	if err := s.guard.ServeStock(context.Background(), call, s.store); err != nil {
		return 0, err
	}
	return firstWord(call.Reply.Bytes()), nil
}

func firstWord(results []byte) uint32 {
	var d xdr.Decoder
	d.Reset(results)
	return d.Uint32()
}

// send stands for a client and a network that delivers each envelope once.
func (s *server) send(ctx context.Context, r *oncrpc.Request) error {
	r.XID = 1
	r.Sends = 1
	call := newCall(r.XID, r.Proc, r.Args)
	if r.Cred != nil {
		call.Cred = *r.Cred
	}
	err := s.guard.Envelope().ServeRPC(context.WithoutCancel(ctx), call)
	r.Results = call.Reply.Bytes()
	return err
}

// deliver sends a copy of an envelope with ONCE_CALL, and returns its reply.
func (s *server) deliver(request oncrpc.Request) envelope.OnceOutcome {
	s.store.t.Helper()
	check(s.store.t, s.send(context.Background(), &request))
	outcome, err := envelope.DecodeOutcome(request.Results)
	check(s.store.t, err)
	return outcome
}

// addOne makes a call in a session, and returns the total in the reply.
func addOne(ctx context.Context, sessions *once.Sessions, send oncrpc.SendFunc) (uint32, error) {
	r := oncrpc.Request{Proc: add, Args: word(1)}
	err := sessions.Intercept(ctx, &r, send)
	return firstWord(r.Results), err
}

// onCall sends ONCE_CALL by special, and the rest straight to s.
func (s *server) onCall(special oncrpc.SendFunc) oncrpc.SendFunc {
	return func(ctx context.Context, r *oncrpc.Request) error {
		if r.Proc.Procedure == envelope.ONCE_CALL {
			return special(ctx, r)
		}
		return s.send(ctx, r)
	}
}

// tap keeps a copy of the last ONCE_CALL on its way to s.
func (s *server) tap(kept *oncrpc.Request) oncrpc.SendFunc {
	return s.onCall(func(ctx context.Context, r *oncrpc.Request) error {
		*kept = *r
		return s.send(ctx, r)
	})
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t testing.TB, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Errorf("got the error %v, want %v", err, want)
	}
}

// wantTotal checks the result of stock or addOne.
func wantTotal(t testing.TB, want uint32) func(uint32, error) {
	return func(got uint32, err error) {
		t.Helper()
		if got != want || err != nil {
			t.Errorf("the reply is %d, %v, want %d", got, err, want)
		}
	}
}

func errorOf(_ uint32, err error) error { return err }
