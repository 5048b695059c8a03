package kvserver

import (
	"context"
	"testing"
	"time"

	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/xdr"
)

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

// A peer calls all three versions over one socket.
type peer struct {
	*kvprog.KVV1Client
	*kvprog.KVV2Client
	*kvprog.KVV3Client
	rpc *oncrpc.Client
}

// dial returns a peer that never retransmits. Most servers here have no cache, so on a
// stalled machine a write of version 1 would run twice.
func dial(t testing.TB, network, address string) peer {
	return dialWith(t, &oncrpc.Dialer{Retransmit: time.Hour}, network, address)
}

func dialWith(t testing.TB, dialer *oncrpc.Dialer, network, address string) peer {
	c := dialer.NewClient(network, address)
	t.Cleanup(func() { c.Close() })
	return peer{kvprog.NewKVV1Client(c), kvprog.NewKVV2Client(c), kvprog.NewKVV3Client(c), c}
}

// A rig is a server on a loopback port, and a TCP peer of it.
type rig struct {
	peer
	*testing.T
	ctx     context.Context
	udp     peer
	server  *Server
	address string
	stop    func()
}

func start(t *testing.T, config Config) *rig { return expose(t, must(Open(config))) }

func expose(t *testing.T, server *Server) *rig {
	rpc := &oncrpc.Server{Quick: true}
	server.Register(rpc)
	listener, packets, err := oncrpc.Listen("127.0.0.1:0")
	check(err)
	go rpc.Serve(listener)
	go rpc.ServePacket(packets)
	stop := func() { rpc.Close(); check(server.Close()) }
	t.Cleanup(stop)
	address := listener.Addr().String()
	return &rig{dial(t, "tcp", address), t, t.Context(), dial(t, "udp", address), server, address, stop}
}

// is demands a status and a value, and returns the revision.
func (r *rig) is(status kvprog.KVStatus, value string) func(kvprog.KVResult, error) uint64 {
	return func(got kvprog.KVResult, err error) uint64 {
		r.Helper()
		if err != nil || got.Status != status || string(got.Entry.Value) != value {
			r.Fatalf("got %v %.40q, %v; want %v %.40q", got.Status, got.Entry.Value, err, status, value)
		}
		return got.Entry.Revision
	}
}

func (r *rig) equal(what string, got, want any) {
	r.Helper()
	if got != want {
		r.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func (r *rig) counter(name string) int { return int(counterOf(must(r.KVStats(r.ctx)), name)) }

func counterOf(stats kvprog.KVStats, name string) uint64 {
	for _, c := range stats.Counters {
		if c.Name == name {
			return c.Value
		}
	}
	panic("no counter " + name)
}

func (r *rig) open(slots uint32) kvprog.KVSessionID {
	r.Helper()
	got := must(r.KVSessionOpen(r.ctx, slots))
	r.equal("opening a session", got.Status, kvprog.KV_OK)
	return got.Session.ID
}

func (p peer) clerk(id, seq, ack uint64, w kvprog.KVWrite) (kvprog.KVResult, error) {
	return p.KVClerkWrite(context.Background(), kvprog.KVClerkWriteArgs{Clerk: kvprog.KVClerk{ID: id, Seq: seq, Ack: ack}, Write: w})
}

func (p peer) slot(session kvprog.KVSessionID, slot uint32, seq uint64, w kvprog.KVWrite) (kvprog.KVResult, error) {
	return p.KVSessionWrite(context.Background(), kvprog.KVSlotWriteArgs{Session: session, Slot: slot, Seq: seq, Write: w})
}

func pair(key, value string) kvprog.KVPair {
	return kvprog.KVPair{Key: kvprog.KVKey(key), Value: []byte(value)}
}

func putting(key, value string) kvprog.KVWrite {
	return kvprog.KVWrite{Op: kvprog.KV_OP_PUT, Put: pair(key, value)}
}

func appending(key, value string) kvprog.KVWrite {
	return kvprog.KVWrite{Op: kvprog.KV_OP_APPEND, Append: pair(key, value)}
}

func creating(key, value string, verifier byte) kvprog.KVCreateArgs {
	return kvprog.KVCreateArgs{Key: kvprog.KVKey(key), Value: []byte(value), Verifier: kvprog.KVVerifier{verifier}}
}

// direct calls a server with no socket between. Nil args are void.
func direct(s *Server, version, procedure uint32, args xdr.Marshaler, result xdr.Unmarshaler) oncrpc.Outcome {
	call := &oncrpc.Call{Proc: oncrpc.Proc{Program: kvprog.KV_PROG, Version: version, Procedure: procedure}, MaxReply: 2 << 20}
	if args != nil {
		call.Args.Reset(must(xdr.Append(nil, args)))
	}
	check(s.ServeRPC(context.Background(), call))
	check(xdr.Unmarshal(call.Reply.Bytes(), result))
	return call.Outcome
}
