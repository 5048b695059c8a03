package kvprog_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"time"

	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/kvprog/kvserver"
	"github.com/hapax-rpc/hapax/oncrpc"
)

func ExampleClient() {
	address, stop := startServer()
	defer stop()

	client, err := kvprog.NewClient("tcp", address)
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()

	for _, line := range []string{"one;", "two;"} {
		before, err := client.Append(ctx, "log", []byte(line))
		switch {
		case errors.Is(err, kvprog.ErrUnknownOutcome):
			log.Fatal("it may have run: read the key before writing again")
		case err != nil:
			log.Fatal("it did not run: ", err)
		}
		fmt.Printf("before: %q\n", before.Value)
	}
	_, err = client.Get(ctx, "missing")
	fmt.Println(errors.Is(err, kvprog.KV_NOENT))
	// Output:
	// before: ""
	// before: "one;"
	// true
}

// startServer stands in for "hapax serve".
func startServer() (address string, stop func()) {
	store, err := kvserver.Open(kvserver.Config{})
	if err != nil {
		log.Fatal(err)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	server := &oncrpc.Server{Quick: true}
	store.Register(server)
	go server.Serve(listener)
	return listener.Addr().String(), func() { server.Close(); store.Close() }
}
