package capture_test

import (
	"bytes"
	"context"
	"fmt"
	"log"
	"net"

	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/oncrpc/capture"
)

func Example() {
	ping := oncrpc.Proc{Program: 0x20000001, Version: 1}
	var file bytes.Buffer // capture.Create writes to a path
	w := capture.New(&file, capture.DefaultLimit, nil)

	var server oncrpc.Server
	server.AddObserver(w)
	server.Handle(ping.Program, ping.Version, oncrpc.HandlerFunc(func(context.Context, *oncrpc.Call) error { return nil }))
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	go server.Serve(listener)
	defer server.Close()

	client := new(oncrpc.Dialer).NewClient("tcp", listener.Addr().String())
	defer client.Close()
	if err := client.Call(context.Background(), ping, nil, nil); err != nil {
		log.Fatal(err)
	}

	w.Close()
	fmt.Println("calls that ran:", bytes.Count(file.Bytes(), []byte(oncrpc.Executed)))
	fmt.Println("messages left out:", w.LeftOut())
	// Output:
	// calls that ran: 1
	// messages left out: 0
}
