package kvserver

import (
	"context"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hapax-rpc/hapax/drc"
	"github.com/hapax-rpc/hapax/internal/wire"
	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/kvprog/internal/machine"
	"github.com/hapax-rpc/hapax/kvprog/internal/store"
	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/xdr"
)

// counting counts the commands that reach a back end, and may run a hook before each.
type counting struct {
	store.Backend
	commits atomic.Int64
	before  func()
}

// Close leaves the back end to whoever opened it.
func (*counting) Close() error { return nil }

func (c *counting) Commit(ctx context.Context, command *machine.Command, r *machine.Result) error {
	c.commits.Add(1)
	if c.before != nil {
		c.before()
	}
	return c.Backend.Commit(ctx, command, r)
}

func startCounting(t *testing.T, config Config, before func(store.Backend)) (*rig, *counting) {
	config.Dir = t.TempDir()
	check(config.resolve())
	backend := &counting{Backend: must(config.openBackend())}
	t.Cleanup(func() { backend.Backend.Close() })
	backend.before = func() { before(backend.Backend) }
	return expose(t, newServer(config, backend)), backend
}

func TestLargeAppendIsCommittedOnce(t *testing.T) {
	large := strings.Repeat("x", 600<<10)
	t.Run("disk", func(t *testing.T) {
		r, backend := startCounting(t, Config{}, func(store.Backend) {})
		r.is(ok, "")(r.KVPut(r.ctx, pair("k", large)))
		r.is(ok, large)(r.KVAppend(r.ctx, pair("k", "a")))
		r.is(ok, large+"a")(r.clerk(7, 1, 0, appending("k", "b")))
		r.is(kvprog.KV_USE_TCP, "")(r.udp.KVAppend(r.ctx, pair("k", "c")))
		r.equal("commits", backend.commits.Load(), int64(4))
	})
	t.Run("cluster", func(t *testing.T) {
		follower := startCluster(t, Config{})[1].server
		backend := &counting{Backend: follower.backend}
		r := expose(t, newServer(follower.config, backend))
		r.is(ok, "")(r.KVPut(r.ctx, pair("k", large)))
		r.is(ok, large)(r.KVAppend(r.ctx, pair("k", "a")))
		r.equal("commits", backend.commits.Load(), int64(2))
	})
}

func TestAppendToAValueThatGrewMeanwhile(t *testing.T) {
	large := strings.Repeat("x", kvprog.KV_MAX_VALUE-1)
	r, backend := startCounting(t, Config{}, func(b store.Backend) {
		put := machine.Command{Kind: machine.WRITE, Room: smallReply, Limits: machine.Limits{Bytes: 2 << 20}}
		setWrite(&put, kvprog.KV_OP_PUT, "k", []byte(large))
		check(b.Commit(context.Background(), &put, new(machine.Result)))
	})
	r.is(ok, large)(r.KVAppend(r.ctx, pair("k", "a")))
	r.is(ok, large+"a")(r.KVGet(r.ctx, "k"))
	r.equal("commits", backend.commits.Load(), int64(2))
}

func TestWriteWithoutRoomLeavesNoAnswer(t *testing.T) {
	entered, proceed := make(chan bool, 100), make(chan bool)
	r, _ := startCounting(t, Config{Cache: drc.New(drc.Config{})}, func(store.Backend) {
		entered <- true
		<-proceed
	})
	rpc := &oncrpc.Server{Quick: true, MaxCalls: 1}
	defer rpc.Close()
	outcomes := make(chan error, 100)
	rpc.Handle(kvprog.KV_PROG, kvprog.KV_V1, oncrpc.HandlerFunc(func(ctx context.Context, call *oncrpc.Call) error {
		err := r.server.ServeRPC(ctx, call)
		if call.Proc.Procedure == kvprog.KV_APPEND {
			outcomes <- err
		}
		return err
	}))
	rpc.Handle(kvprog.KV_PROG, kvprog.KV_V3, r.server)
	packets := must(net.ListenPacket("udp", "127.0.0.1:0"))
	go rpc.ServePacket(packets)
	client := dialWith(t, new(oncrpc.Dialer), "udp", packets.LocalAddr().String())

	go client.KVPut(r.ctx, pair("other", "v"))
	<-entered
	r.is(kvprog.KV_UNAVAILABLE, "")(client.KVGet(r.ctx, "k"))
	r.equal("LIST", must(client.KVList(r.ctx, kvprog.KVListArgs{})).Status, kvprog.KV_UNAVAILABLE)
	r.equal("SESSION_CLOSE", must(client.KVSessionClose(r.ctx, kvprog.KVSessionID{})), kvprog.KV_UNAVAILABLE)
	go func() {
		<-outcomes
		close(proceed)
	}()
	r.is(ok, "")(client.KVAppend(r.ctx, pair("k", "v"))) // by a later copy
	r.is(ok, "v")(r.KVGet(r.ctx, "k"))
}

// A value is sent from a pooled buffer, which no other call may have until it is out.
func TestLargeRepliesDoNotShareABuffer(t *testing.T) {
	r := start(t, Config{})
	var clients sync.WaitGroup
	for _, key := range []string{"a", "b", "c", "d"} {
		value := strings.Repeat(key, kvprog.KV_MAX_VALUE)
		r.is(ok, "")(r.KVPut(r.ctx, pair(key, value)))
		clients.Go(func() {
			for range 20 {
				if got, err := r.KVGet(r.ctx, kvprog.KVKey(key)); err != nil || string(got.Entry.Value) != value {
					t.Errorf("%s came back as another value: %v", key, err)
					return
				}
			}
		})
	}
	clients.Wait()
}

func TestAnIdleResponderKeepsNoLargeValue(t *testing.T) {
	s := must(Open(Config{}))
	defer s.Close()
	for range 2 { // the second reply has the first value
		direct(s, kvprog.KV_V1, kvprog.KV_APPEND, new(pair("k", strings.Repeat("x", 2*smallReply))), new(kvprog.KVResult))
	}
	if held := cap(s.responders.Get().(*responder).result.Value); held > smallReply {
		t.Errorf("it holds %d bytes", held)
	}
}

func TestUnknownOpIsAnError(t *testing.T) {
	s := must(Open(Config{}))
	defer s.Close()
	if _, err := newResponder(s).KVClerkWrite(t.Context(), new(oncrpc.Call), kvprog.KVClerkWriteArgs{Write: kvprog.KVWrite{Op: 99}}); err == nil {
		t.Error("it was taken for KV_OP_NONE")
	}
}

func TestLargeRepliesAreMadeAsTheClientTakesThem(t *testing.T) {
	t.Parallel()
	const calls, size, socketBuffers = 64, 512 << 10, 16 << 20
	key, nothing := kvprog.KVKey("k"), pair("k", "")
	for backend, start := range backends {
		t.Run(backend, func(t *testing.T) {
			r := start(t, Config{})
			r.is(ok, "")(r.KVPut(r.ctx, pair("k", strings.Repeat("x", size))))

			var made atomic.Int64
			rpc := &oncrpc.Server{Quick: true}
			defer rpc.Close()
			rpc.Handle(kvprog.KV_PROG, kvprog.KV_V1, oncrpc.HandlerFunc(func(ctx context.Context, call *oncrpc.Call) error {
				defer made.Add(1)
				return r.server.ServeRPC(ctx, call)
			}))
			listener := must(net.Listen("tcp", "127.0.0.1:0"))
			go rpc.Serve(listener)
			conn := must(net.Dial("tcp", listener.Addr().String()))
			defer conn.Close()
			check(conn.SetDeadline(time.Now().Add(time.Minute)))
			check(conn.(*net.TCPConn).SetReadBuffer(1 << 20))

			for procedure, args := range map[uint32]xdr.Marshaler{kvprog.KV_GET: &key, kvprog.KV_APPEND: &nothing} {
				var burst []byte
				for xid := range uint32(calls) {
					call := wire.Call{XID: xid, Program: kvprog.KV_PROG, Version: kvprog.KV_V1, Procedure: procedure, Args: must(xdr.Append(nil, args))}
					burst = wire.AppendRecord(burst, must(xdr.Append(nil, &call)))
				}
				made.Store(0)
				must(conn.Write(burst))
				for taken := range int64(calls) {
					must(io.CopyN(io.Discard, conn, wire.MarkSize+wire.SuccessSize+16+size))
					if owed := made.Load() - taken; owed*size > socketBuffers {
						t.Fatalf("procedure %d: %d replies wait for the client", procedure, owed)
					}
				}
			}
		})
	}
}
