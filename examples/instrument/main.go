// Instrument is a simulated power supply that speaks VXI-11. It shows state that
// lives as long as a connection, one-way calls to the client, and discovery.
//
// It needs the privilege to bind port 111, unless the host runs rpcbind.
//
//	go run ./examples/instrument
//	lxi discover
//	lxi scpi --address 127.0.0.1 '*IDN?'
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"net"
	"os"
	"os/signal"
	"syscall"

	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/oncrpc/rpcbind"
)

//go:generate go run ../../cmd/hapax-gen --out vxi11_gen.go vxi11.x

func main() {
	address := flag.String("listen", "127.0.0.1:0", "serve on this TCP `address`; give the network's own to be found on it")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	listener, err := net.Listen("tcp", *address)
	if err != nil {
		log.Fatal(err)
	}
	if err := serve(ctx, listener); err != nil {
		log.Fatal(err)
	}
}

// serve runs an instrument until ctx ends.
func serve(ctx context.Context, listener net.Listener) error {
	// A controller finds instruments by a broadcast to their portmappers.
	registration, err := rpcbind.Register(ctx, rpcbind.Service{
		Program:  CORE,
		Versions: []uint32{CORE_V1},
		Addr:     listener.Addr().(*net.TCPAddr).AddrPort(),
		Networks: []string{"tcp"},
	})
	if err != nil {
		return err
	}
	defer registration.Close()
	fmt.Printf("%v\nlistening on %v\n", registration, listener.Addr())

	server := newServer()
	context.AfterFunc(ctx, func() { server.Close() })
	err = server.Serve(listener)
	if ctx.Err() != nil {
		return nil
	}
	return err
}

func newServer() *oncrpc.Server {
	in := &instrument{}
	server := &oncrpc.Server{ConnContext: in.connected, ConnDone: in.disconnected}
	server.Handle(CORE, CORE_V1, NewCoreV1Handler(in))
	return server
}
