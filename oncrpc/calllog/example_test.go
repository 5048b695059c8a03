package calllog_test

import (
	"context"
	"log"
	"log/slog"
	"net"
	"os"

	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/oncrpc/calllog"
)

func Example() {
	ping := oncrpc.Proc{Program: 0x20000001, Version: 1}
	// This logger leaves out the fields that differ in every run.
	logger := slog.New(slog.NewTextHandler(os.Stdout, &slog.HandlerOptions{ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
		if a.Key == "time" || a.Key == "peer" || a.Key == "xid" || a.Key == "took" {
			return slog.Attr{}
		}
		return a
	}}))
	calls := calllog.New(logger, map[oncrpc.Proc]string{ping: "PING"})
	defer calls.Close()

	var server oncrpc.Server
	server.AddObserver(calls)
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
	// Output: level=INFO msg=call procedure=PING status=SUCCESS outcome=executed
}
