package kvprog

import (
	"context"
	"net"
	"testing"

	"github.com/hapax-rpc/hapax/internal/testenv"
	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/xdr"
)

// echoServer answers an append with the value that it was given.
type echoServer struct{ KVV1Server }

func (echoServer) KVAppend(_ context.Context, _ *oncrpc.Call, arg KVPair) (KVResult, error) {
	return KVResult{Entry: KVEntry{Revision: 1, Value: arg.Value}}, nil
}

var appendProc = oncrpc.Proc{Program: KV_PROG, Version: KV_V1, Procedure: KV_APPEND}

func TestServerStubAllocatesNothing(t *testing.T) {
	args, _ := xdr.Append(nil, &KVPair{"key", KVValue("value")})
	handler, call := NewKVV1Handler(echoServer{}), &oncrpc.Call{Proc: appendProc}
	allocs := testing.AllocsPerRun(100, func() {
		call.Args.Reset(args)
		call.Args.Borrow()
		call.Reply.Reset(call.Reply.Bytes()[:0])
		if err := handler.ServeRPC(context.Background(), call); err != nil || call.Reply.Len() != 24 {
			t.Fatalf("%d bytes, %v", call.Reply.Len(), err)
		}
	})
	if allocs != 0 {
		t.Errorf("%v allocations a call", allocs)
	}
}

func TestClientStubAllocatesOnlyItsResult(t *testing.T) {
	testenv.CountsAllocations(t)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	srv := oncrpc.Server{Quick: true}
	srv.Handle(KV_PROG, KV_V1, NewKVV1Handler(echoServer{}))
	go srv.Serve(listener)
	defer srv.Close()
	ctx := t.Context()
	rpc, err := oncrpc.Dial(ctx, "tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer rpc.Close()

	// The bare call counts what the client and the server allocate by themselves.
	client, pair := NewKVV1Client(rpc), KVPair{"key", KVValue("value")}
	encode := pair.EncodeXDR
	bare := testing.AllocsPerRun(200, func() { rpc.Call(ctx, appendProc, encode, nil) })
	stub := testing.AllocsPerRun(200, func() {
		if res, err := client.KVAppend(ctx, pair); err != nil || string(res.Entry.Value) != "value" {
			t.Fatal(res, err)
		}
	})
	if stub > bare+1 {
		t.Errorf("%v allocations through the stub and %v without; only the value may be added", stub, bare)
	}
}
