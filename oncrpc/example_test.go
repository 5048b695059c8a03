package oncrpc_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/xdr"
)

// A program of one procedure, written by hand. "hapax gen" writes both sides from
// a .x file.
func Example() {
	double := oncrpc.Proc{Program: 0x20000001, Version: 1, Procedure: 1}

	var server oncrpc.Server
	server.Handle(double.Program, double.Version, oncrpc.HandlerFunc(func(_ context.Context, call *oncrpc.Call) error {
		switch call.Proc.Procedure {
		case 0:
			return nil
		case double.Procedure:
			n := call.Args.Int32()
			if call.Args.Err() != nil {
				return oncrpc.ErrGarbageArgs
			}
			call.Reply.Int32(2 * n)
			return nil
		}
		return oncrpc.ErrProcUnavail
	}))
	stream, packets, err := oncrpc.Listen("127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	go server.Serve(stream)
	go server.ServePacket(packets)
	defer server.Close()

	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	client, err := oncrpc.Dial(ctx, "udp", packets.LocalAddr().String())
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()

	var result int32
	err = client.Call(ctx, double,
		func(e *xdr.Encoder) { e.Int32(21) },
		func(d *xdr.Decoder) { result = d.Int32() })
	fmt.Println(result, err)
	fmt.Println(client.Call(ctx, double, nil, nil))
	// Output:
	// 42 <nil>
	// GARBAGE_ARGS: the server could not decode the arguments
}
