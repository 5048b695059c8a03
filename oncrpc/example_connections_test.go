package oncrpc_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"sync/atomic"

	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/xdr"
)

// The examples' procedures: ask is the server's, and confirm the client's.
var (
	ask     = oncrpc.Proc{Program: 0x20000001, Version: 1, Procedure: 1}
	confirm = oncrpc.Proc{Program: 0x40000001, Version: 1, Procedure: 1}
)

// runServer serves ask on a free port, and returns its address.
func runServer(server *oncrpc.Server, handler oncrpc.HandlerFunc) string {
	server.Handle(ask.Program, ask.Version, handler)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	go server.Serve(listener)
	return listener.Addr().String()
}

// printReply calls ask, whose result is a string.
func printReply(client *oncrpc.Client) {
	err := client.Call(context.Background(), ask, nil, func(d *xdr.Decoder) { fmt.Println(d.String(100)) })
	if err != nil {
		log.Fatal(err)
	}
}

// whoCalls answers with the caller's address and uid.
func whoCalls(_ context.Context, call *oncrpc.Call) error {
	call.Reply.String(fmt.Sprint(call.Peer.Addr.Addr(), " uid ", call.Cred.UID), 100)
	return nil
}

// Each connection has a counter of its own.
func ExampleConn() {
	type key struct{}
	done := make(chan int32)
	server := &oncrpc.Server{
		ConnContext: func(ctx context.Context, _ *oncrpc.Conn) (context.Context, error) {
			return context.WithValue(ctx, key{}, new(atomic.Int32)), nil
		},
		ConnDone: func(conn *oncrpc.Conn) {
			done <- conn.Context().Value(key{}).(*atomic.Int32).Load()
		},
	}
	defer server.Close()
	address := runServer(server, func(ctx context.Context, call *oncrpc.Call) error {
		call.Reply.String(fmt.Sprint("call ", ctx.Value(key{}).(*atomic.Int32).Add(1)), 100)
		return nil
	})

	for range 2 {
		client := new(oncrpc.Dialer).NewClient("tcp", address)
		printReply(client)
		printReply(client)
		client.Close()
		fmt.Println("closed after", <-done)
	}
	// Output:
	// call 1
	// call 2
	// closed after 2
	// call 1
	// call 2
	// closed after 2
}

// The server asks its client a question before it answers, on the same connection.
func ExampleConn_Client() {
	var server oncrpc.Server
	defer server.Close()
	address := runServer(&server, func(ctx context.Context, call *oncrpc.Call) error {
		back := call.Conn().Client(nil)
		var said string
		if err := back.Call(ctx, confirm, nil, func(d *xdr.Decoder) { said = d.String(100) }); err != nil {
			return err
		}
		call.Reply.String("the client said "+said, 100)
		return nil
	})

	var callbacks oncrpc.Server
	defer callbacks.Close()
	callbacks.Handle(confirm.Program, confirm.Version, oncrpc.HandlerFunc(func(_ context.Context, call *oncrpc.Call) error {
		call.Reply.String("yes", 100)
		return nil
	}))
	dialer := oncrpc.Dialer{Callbacks: &callbacks}
	client := dialer.NewClient("tcp", address)
	defer client.Close()
	printReply(client)
	// Output: the client said yes
}

// The client calls from an address of its choice.
func ExampleDialer_dialContext() {
	var server oncrpc.Server
	defer server.Close()
	address := runServer(&server, whoCalls)

	source := &net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}}
	dialer := oncrpc.Dialer{DialContext: source.DialContext}
	client := dialer.NewClient("tcp", address)
	defer client.Close()
	printReply(client)
	// Output: 127.0.0.1 uid 0
}

// The server closes two connections in the middle of a call.
func ExampleDialer_redial() {
	var calls atomic.Int32
	var server oncrpc.Server
	defer server.Close()
	address := runServer(&server, func(_ context.Context, call *oncrpc.Call) error {
		if calls.Add(1) <= 2 {
			call.Conn().Close()
			return oncrpc.ErrDrop
		}
		call.Reply.String("answered", 100)
		return nil
	})

	strict := (&oncrpc.Dialer{NoRedial: true}).NewClient("tcp", address)
	defer strict.Close()
	err := strict.Call(context.Background(), ask, nil, nil)
	fmt.Println("unanswered:", errors.Is(err, oncrpc.ErrUnanswered))

	redialled := make(chan error, 1)
	dialer := oncrpc.Dialer{OnRedial: func(cause error) { redialled <- cause }}
	client := dialer.NewClient("tcp", address)
	defer client.Close()
	printReply(client)
	<-redialled
	fmt.Println("redials:", client.Stats().Redials)
	// Output:
	// unanswered: true
	// answered
	// redials: 1
}

// One call has a credential and a resend policy of its own.
func ExampleClient_Do() {
	var server oncrpc.Server
	defer server.Close()
	client := new(oncrpc.Dialer).NewClient("tcp", runServer(&server, whoCalls))
	defer client.Close()
	ctx := context.Background()

	request := oncrpc.Request{
		Proc:   ask,
		Cred:   &oncrpc.Cred{Flavor: oncrpc.AuthSys, UID: 1000},
		Resend: oncrpc.ResendNever,
	}
	if err := client.Do(ctx, &request); err != nil {
		log.Fatal(err)
	}
	var results xdr.Decoder
	results.Reset(request.Results)
	fmt.Println(results.String(100), "after", request.Sends, "copy")
	// Output: 127.0.0.1 uid 1000 after 1 copy
}

// Two users share a connection. A generated client can be made from either view of it.
func ExampleClient_With() {
	var server oncrpc.Server
	defer server.Close()
	client := new(oncrpc.Dialer).NewClient("tcp", runServer(&server, whoCalls))
	defer client.Close()

	asAlice := client.With(func(ctx context.Context, r *oncrpc.Request, next oncrpc.SendFunc) error {
		r.Cred = &oncrpc.Cred{Flavor: oncrpc.AuthSys, UID: 1000}
		return next(ctx, r)
	})
	printReply(asAlice)
	printReply(client)
	// Output:
	// 127.0.0.1 uid 1000
	// 127.0.0.1 uid 0
}
