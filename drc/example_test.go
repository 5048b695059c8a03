package drc_test

import (
	"context"
	"fmt"

	"github.com/hapax-rpc/hapax/drc"
	"github.com/hapax-rpc/hapax/oncrpc"
)

func Example() {
	const increment = 1
	var count uint32
	counter := oncrpc.HandlerFunc(func(_ context.Context, call *oncrpc.Call) error {
		count++
		call.Reply.Uint32(count)
		return nil
	})

	// A real program gives this handler to Server.Handle.
	cache := drc.New(drc.Config{})
	handler := cache.Wrap(counter, increment)

	for _, xid := range []uint32{7, 7, 8} {
		call := oncrpc.Call{XID: xid, Proc: oncrpc.Proc{Procedure: increment}}
		handler.ServeRPC(context.Background(), &call)
		fmt.Printf("XID %d: %x\n", xid, call.Reply.Bytes())
	}
	fmt.Println("replays:", cache.Stats().Hits)
	// Output:
	// XID 7: 00000001
	// XID 7: 00000001
	// XID 8: 00000002
	// replays: 1
}
