package kvserver

import (
	"context"

	"github.com/hapax-rpc/hapax/internal/bufpool"
	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/kvprog/internal/machine"
	"github.com/hapax-rpc/hapax/oncrpc"
)

const (
	// smallReply is what a call may hold without [oncrpc.Call.Reserve].
	smallReply = 16 << 10
	// largestReply is more than a value or a page of keys takes.
	largestReply = kvprog.KV_MAX_VALUE + 64
)

// ServeRPC answers a call to any of the three versions. Use it in place of
// [Server.Register] to put middleware in front of the server.
func (s *Server) ServeRPC(ctx context.Context, call *oncrpc.Call) error {
	if call.Proc.Version == kvprog.KV_V1 {
		return s.v1.ServeRPC(ctx, call)
	}
	return s.respond(ctx, call)
}

// A responder has a method for each procedure, and answers one call at a time. It
// owns the memory that a result points into, and is not reused until its stub has
// encoded that result: so a call allocates nothing, and no later write can change
// its reply.
type responder struct {
	server  *Server
	stubs   [kvprog.KV_V3 + 1]oncrpc.Handler
	args    []byte // of the call, still encoded
	command machine.Command
	result  machine.Result
}

func newResponder(s *Server) *responder {
	r := &responder{server: s}
	r.stubs[kvprog.KV_V1] = kvprog.NewKVV1Handler(r)
	r.stubs[kvprog.KV_V2] = kvprog.NewKVV2Handler(r)
	r.stubs[kvprog.KV_V3] = kvprog.NewKVV3Handler(r)
	return r
}

// respond has a generated stub decode the call and pass it to a responder's method.
func (s *Server) respond(ctx context.Context, call *oncrpc.Call) error {
	if call.Proc.Version < kvprog.KV_V1 || call.Proc.Version > kvprog.KV_V3 {
		return oncrpc.ErrProcUnavail
	}
	call.Args.Borrow()
	r := s.responders.Get().(*responder)
	r.args = call.Args.Rest()
	err := r.stubs[call.Proc.Version].ServeRPC(ctx, call)

	// Thousands of responders may be in use, and each must not keep a megabyte.
	r.args = nil
	r.command.Write = machine.Write{}
	if cap(r.result.Value) > smallReply {
		bufpool.Put(r.result.Value)
		r.result.Value = nil
	}
	s.responders.Put(r)
	return err
}

// waits reports whether the back end makes calls wait, which memory never does.
func (s *Server) waits() bool { return s.config.Dir != "" }

// detach is each procedure's first step, and the one place where a call leaves the
// goroutine that reads the sockets: this goroutine stays with the call, and another
// takes over the reading. In memory nothing waits, so the call stays. It is false if
// the RPC server has no room for another call that waits.
func (r *responder) detach(call *oncrpc.Call) bool { return !r.server.waits() || call.Detach() }

// reserve returns how long the call's reply may be: size or more, unless the
// transport carries less. Thousands of calls may be waiting on the back end, so one
// gets more than smallReply only when its client is ready for it and the RPC server
// has counted it. It is false if the client has gone.
func (r *responder) reserve(call *oncrpc.Call, size int) (room int, ok bool) {
	most := min(max(call.MaxReply, 0), largestReply)
	if !r.server.waits() {
		return most, true
	}
	room = min(max(size, smallReply), most)
	// For a moment a result is there twice: as the back end gave it, and encoded.
	return room, room <= smallReply || call.Reserve(2*room)
}
