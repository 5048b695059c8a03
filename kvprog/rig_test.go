package kvprog_test

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/hapax-rpc/hapax/drc"
	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/kvprog/kvserver"
	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/xdr"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const never = time.Hour

var schemes = []kvprog.Scheme{kvprog.SchemeSession, kvprog.SchemeClerk, kvprog.SchemeDRC}

// A rig is a real store behind real sockets. Its nodes share the store, as a
// cluster's do, and a test can come between a write and the store.
type rig struct {
	t     *testing.T
	store atomic.Pointer[kvserver.Server]

	mu     sync.Mutex
	calls  []seen
	faults []fault
}

// seen is a call that reached a node.
type seen struct {
	oncrpc.Proc
	node      *node
	xid       uint32
	transport oncrpc.Transport
	isWrite   bool
	op        kvprog.KVOp
	number    number
}

// number is what tells one write from another.
type number struct {
	session kvprog.KVSessionID
	slot    uint32
	clerk   uint64
	seq     uint64
	ack     uint64
}

// A fault handles one write; run gives it to the store.
type fault func(call *oncrpc.Call, run func() error) error

func loseCall(*oncrpc.Call, func() error) error { return oncrpc.ErrDrop }

func loseReply(_ *oncrpc.Call, run func() error) error {
	run()
	return oncrpc.ErrDrop
}

func refuse(status kvprog.KVStatus) fault {
	return func(call *oncrpc.Call, _ func() error) error {
		call.Reply.Int32(int32(status))
		return nil
	}
}

// after does something, and then lets f handle the write.
func after(something func(), f fault) fault {
	return func(call *oncrpc.Call, run func() error) error {
		something()
		return f(call, run)
	}
}

func newRig(t *testing.T, config kvserver.Config) *rig {
	r := &rig{t: t}
	r.newStore(config)
	return r
}

// newStore is a restart without a disk.
func (r *rig) newStore(config kvserver.Config) {
	config.Cache = drc.New(drc.Config{})
	store, err := kvserver.Open(config)
	check(r.t, err)
	r.t.Cleanup(func() { store.Close() })
	r.store.Store(store)
}

// inject sets the faults of the next writes, one each.
func (r *rig) inject(faults ...fault) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.faults = faults
}

func (r *rig) seen(keep func(seen) bool) []seen {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(r.calls), func(s seen) bool { return !keep(s) })
}

func (r *rig) writes() []seen { return r.seen(func(s seen) bool { return s.isWrite }) }

func (r *rig) sessionCalls(procedure uint32) int {
	return len(r.seen(func(s seen) bool { return s.Version == kvprog.KV_V3 && s.Procedure == procedure }))
}

func (r *rig) counter(name string) uint64 {
	counters := r.store.Load().Counters()
	return counters[slices.IndexFunc(counters, func(c kvserver.Counter) bool { return c.Name == name })].Value
}

type node struct {
	*oncrpc.Server
	rig     *rig
	address string
	silent  atomic.Bool
	stalled sync.RWMutex // calls wait while it is locked
}

func (r *rig) node() *node { return r.nodeAt("127.0.0.1:0", &oncrpc.Server{}) }

func (r *rig) nodeAt(address string, server *oncrpc.Server) *node {
	listener, packets, err := oncrpc.Listen(address)
	check(r.t, err)
	n := &node{Server: server, rig: r, address: listener.Addr().String()}
	for _, version := range []uint32{kvprog.KV_V1, kvprog.KV_V2, kvprog.KV_V3} {
		server.Handle(kvprog.KV_PROG, version, n)
	}
	var serving sync.WaitGroup
	serving.Go(func() { server.Serve(listener) })
	serving.Go(func() { server.ServePacket(packets) })
	r.t.Cleanup(func() { server.Close(); serving.Wait() })
	return n
}

func (n *node) ServeRPC(ctx context.Context, call *oncrpc.Call) error {
	r, s := n.rig, describe(call)
	s.node = n
	handle := func(_ *oncrpc.Call, run func() error) error { return run() }
	r.mu.Lock()
	r.calls = append(r.calls, s)
	if n.silent.Load() {
		handle = loseCall
	} else if s.isWrite && len(r.faults) > 0 {
		handle, r.faults = r.faults[0], r.faults[1:]
	}
	r.mu.Unlock()
	n.stalled.RLock()
	defer n.stalled.RUnlock()
	return handle(call, func() error { return r.store.Load().ServeRPC(ctx, call) })
}

func describe(call *oncrpc.Call) seen {
	s := seen{Proc: call.Proc, xid: call.XID, transport: call.Peer.Transport}
	switch {
	case s.Version == kvprog.KV_V1 && s.Procedure >= kvprog.KV_PUT && s.Procedure <= kvprog.KV_SWAP:
		s.isWrite, s.op = true, kvprog.KVOp(s.Procedure)
	case s.Version == kvprog.KV_V2 && s.Procedure == kvprog.KV_CLERK_WRITE:
		var args kvprog.KVClerkWriteArgs
		xdr.Unmarshal(call.Args.Rest(), &args)
		s.isWrite, s.op, s.number = true, args.Write.Op, number{clerk: args.Clerk.ID, seq: args.Clerk.Seq, ack: args.Clerk.Ack}
	case s.Version == kvprog.KV_V3 && s.Procedure == kvprog.KV_SESSION_WRITE:
		var args kvprog.KVSlotWriteArgs
		xdr.Unmarshal(call.Args.Rest(), &args)
		s.isWrite, s.op, s.number = true, args.Write.Op, number{session: args.Session, slot: args.Slot, seq: args.Seq}
	}
	return s
}

// dial returns a client that, unless d says otherwise, never acts on time alone.
func dial(t *testing.T, d kvprog.Dialer, network string, addresses ...string) *kvprog.Client {
	if d.RPC.Retransmit == 0 {
		d.RPC.Retransmit = never
	}
	if d.Failover == 0 {
		d.Failover = never
	}
	client, err := d.NewClient(network, addresses...)
	check(t, err)
	t.Cleanup(func() { client.Close() })
	return client
}

func eager(scheme kvprog.Scheme) kvprog.Dialer {
	return kvprog.Dialer{Scheme: scheme, RPC: oncrpc.Dialer{Retransmit: 10 * time.Millisecond}}
}

// patient returns a context that ends only if the test hangs.
func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	t.Cleanup(cancel)
	return ctx
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func mustAppend(t *testing.T, client *kvprog.Client, value string) {
	t.Helper()
	_, err := client.Append(patient(t), "k", []byte(value))
	check(t, err)
}

func wantValue(t *testing.T, client *kvprog.Client, want string) {
	t.Helper()
	if entry, err := client.Get(patient(t), "k"); string(entry.Value) != want {
		t.Errorf("the value is %q (%v), want %q", entry.Value, err, want)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for ctx := patient(t); !holds(); time.Sleep(time.Millisecond) {
		if ctx.Err() != nil {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func eachScheme(t *testing.T, test func(t *testing.T, scheme kvprog.Scheme, network string)) {
	for _, scheme := range schemes {
		for _, network := range []string{"tcp", "udp"} {
			t.Run(string(scheme)+"/"+network, func(t *testing.T) { test(t, scheme, network) })
		}
	}
}
