package fault_test

import (
	"context"
	"fmt"
	"log"
	"net"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hapax-rpc/hapax/drc"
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

// A server with a cache survives every single fault but one.
func ExampleExplorer() {
	var runs atomic.Int32
	count := oncrpc.HandlerFunc(func(context.Context, *oncrpc.Call) error {
		runs.Add(1)
		return nil
	})
	var server oncrpc.Server
	server.Handle(0x20000001, 1, drc.New(drc.Config{}).Wrap(count, 1))
	socket, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	go server.ServePacket(socket)
	defer server.Close()

	var explorer fault.Explorer
	report, err := explorer.Explore(context.Background(), socket.LocalAddr().String(), func(ctx context.Context, address string) error {
		runs.Store(0)
		client := new(oncrpc.Dialer).NewClient("udp", address)
		defer client.Close()
		if err := client.Call(ctx, oncrpc.Proc{Program: 0x20000001, Version: 1, Procedure: 1}, nil, nil); err != nil {
			return err
		}
		if n := runs.Load(); n != 1 {
			return fmt.Errorf("the call ran %d times", n)
		}
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	for _, failure := range report.Failures {
		fmt.Println(failure.Err)
		fmt.Println(strings.Join(failure.Rules, "\n"))
	}
	// Output:
	// the call ran 2 times
	// drop reply prog=536870913 vers=1 proc=1 nth=1
	// new-port call prog=536870913 vers=1 proc=1 nth=1
}
