package fault_test

import (
	"context"
	"fmt"
	"log"
	"sync/atomic"
	"time"

	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/oncrpc/fault"
)

// A lost reply makes a server with no cache run a call again.
func Example() {
	var runs atomic.Int32
	var server oncrpc.Server
	server.Handle(0x20000001, 1, oncrpc.HandlerFunc(func(context.Context, *oncrpc.Call) error {
		runs.Add(1)
		return nil
	}))
	listener, socket, err := oncrpc.Listen("127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	go server.Serve(listener)
	go server.ServePacket(socket)
	defer server.Close()

	proxy, err := fault.Listen("127.0.0.1:0", listener.Addr().String(), fault.Config{
		Rules: fault.MustParseRules("drop reply proc=1 first=1"),
	})
	if err != nil {
		log.Fatal(err)
	}
	defer proxy.Close()

	dialer := oncrpc.Dialer{Retransmit: 20 * time.Millisecond}
	client := dialer.NewClient("udp", proxy.Addr().String())
	defer client.Close()
	err = client.Call(context.Background(), oncrpc.Proc{Program: 0x20000001, Version: 1, Procedure: 1}, nil, nil)
	fmt.Println("error:", err)
	fmt.Println("ran more than once:", runs.Load() > 1)
	// Output:
	// error: <nil>
	// ran more than once: true
}
