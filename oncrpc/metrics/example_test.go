package metrics_test

import (
	"context"
	"fmt"
	"log"
	"net"
	"net/http/httptest"
	"strings"

	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/oncrpc/metrics"
)

func Example() {
	ping := oncrpc.Proc{Program: 0x20000001, Version: 1}
	var server oncrpc.Server
	m := metrics.New(&server, map[oncrpc.Proc]string{ping: "PING"})
	server.AddObserver(m)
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

	page := httptest.NewRecorder()
	m.Handler().ServeHTTP(page, httptest.NewRequest("GET", "/metrics", nil))
	for line := range strings.Lines(page.Body.String()) {
		if strings.HasPrefix(line, "hapax_calls_total") || strings.HasPrefix(line, "hapax_connections") {
			fmt.Print(line)
		}
	}
	// Output:
	// hapax_calls_total{outcome="executed",procedure="PING",status="SUCCESS"} 1
	// hapax_connections 1
}
