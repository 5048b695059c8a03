package once_test

import (
	"context"
	"fmt"
	"log"
	"net"
	"sync/atomic"

	"github.com/hapax-rpc/hapax/once"
	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/oncrpc/fault"
	"github.com/hapax-rpc/hapax/xdr"
)

// A connection is reset between a call and its reply. The client sends the call again
// from another port, and gets the first reply.
func Example() {
	increment := oncrpc.Proc{Program: 0x20000100, Version: 1, Procedure: 1}
	var counter atomic.Uint32
	var store once.MemoryStore
	handler := oncrpc.HandlerFunc(func(_ context.Context, call *oncrpc.Call) error {
		call.Reply.Uint32(counter.Add(1))
		return nil
	})

	var server oncrpc.Server
	guard := once.NewGuard(&server, &store, once.Config{})
	defer guard.Close()
	guard.Handle(increment.Program, increment.Version, handler, increment.Procedure)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	go server.Serve(listener)
	defer server.Close()

	// The first reply opens the session, and the second is the call's.
	proxy, err := fault.Listen("127.0.0.1:0", listener.Addr().String(), fault.Config{
		Rules: fault.MustParseRules("reset reply nth=2"),
	})
	if err != nil {
		log.Fatal(err)
	}
	defer proxy.Close()

	dialer := oncrpc.Dialer{Intercept: new(once.Sessions).Intercept}
	client := dialer.NewClient("tcp", proxy.Addr().String())
	defer client.Close()
	err = client.Call(context.Background(), increment, nil, func(d *xdr.Decoder) { fmt.Println(d.Uint32()) })
	if err != nil {
		log.Fatal(err)
	}
	// Output: 1
}
