package kvserver

import (
	"context"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hapax-rpc/hapax/internal/wire"
	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/xdr"
)

func TestLargeRepliesAreMadeAsTheClientTakesThem(t *testing.T) {
	const calls, size, socketBuffers = 100, 512 << 10, 16 << 20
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
