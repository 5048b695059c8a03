package main

import (
	"context"
	"log/slog"
	"sync/atomic"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/hapax-rpc/hapax/once"
	"github.com/hapax-rpc/hapax/oncrpc"
)

func init() { scriptCommands["guarded"] = scriptGuarded }

// scriptGuarded serves the counter of call_once.txtar behind a guard: "guarded NAME" sets
// $NAME. Adding 0 fails, and the server takes one session at a time.
func scriptGuarded(ts *testscript.TestScript, _ bool, args []string) {
	var total atomic.Uint32
	server := &oncrpc.Server{Logger: slog.New(slog.DiscardHandler)}
	guard := once.NewGuard(server, new(once.MemoryStore), once.Config{MaxSessions: 1})
	guard.Handle(0x20000100, 1, oncrpc.HandlerFunc(func(_ context.Context, call *oncrpc.Call) error {
		amount := call.Args.Uint32()
		if amount == 0 {
			return oncrpc.ErrSystem
		}
		call.Reply.Uint32(total.Add(amount))
		return nil
	}))
	tcp, udp, err := oncrpc.Listen("127.0.0.1:0")
	ts.Check(err)
	go server.Serve(tcp)
	go server.ServePacket(udp)
	ts.Defer(func() {
		server.Close()
		guard.Close()
	})
	setAddress(ts, args[0], tcp.Addr().String())
}
