package kvserver

import (
	"context"
	"errors"
	"math"

	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/kvprog/internal/machine"
	"github.com/hapax-rpc/hapax/kvprog/internal/store"
	"github.com/hapax-rpc/hapax/oncrpc"
)

// smallResult is what thousands of calls may hold at once.
const smallResult = 16 << 10

// A responder answers one call at a time. It owns the memory that a result
// points into, and is not reused until its stub has encoded that result: so a
// call allocates nothing, and no later write can change its reply.
type responder struct {
	server  *Server
	stubs   [kvprog.KV_V3 + 1]oncrpc.Handler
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

func (s *Server) respond(ctx context.Context, call *oncrpc.Call) error {
	if call.Proc.Version < kvprog.KV_V1 || call.Proc.Version > kvprog.KV_V3 {
		return oncrpc.ErrProcUnavail
	}
	call.Args.Borrow()
	r := s.responders.Get().(*responder)
	err := r.stubs[call.Proc.Version].ServeRPC(ctx, call)
	if s.waits() {
		// Thousands of responders may then be in use, and each must not keep a megabyte.
		r.command.Write = machine.Write{}
		if cap(r.result.Value) > smallResult {
			r.result.Value = nil
		}
	}
	s.responders.Put(r)
	return err
}

// begin starts the responder's command afresh.
func (r *responder) begin(kind machine.Kind) *machine.Command {
	r.command = machine.Command{}
	r.command.Kind, r.command.Limits = kind, r.server.limits
	return &r.command
}

// waits reports whether the back end makes calls wait, which memory never does.
func (s *Server) waits() bool { return s.config.Dir != "" }

// mayWait readies a call for the back end, and is false if the RPC server has
// no room for another call that waits.
func (r *responder) mayWait(call *oncrpc.Call) bool { return !r.server.waits() || call.Detach() }

// withRoom runs try, which answers KV_USE_TCP and changes nothing if its reply needs
// more than room. Thousands of calls may be waiting on the back end, so each starts
// with little, and gets more only once its client is ready for it.
func (r *responder) withRoom(call *oncrpc.Call, try func(room int) kvprog.KVStatus) kvprog.KVStatus {
	room := call.MaxReply
	if r.server.waits() {
		room = min(room, smallResult)
	}
	for {
		if status := try(room); status != kvprog.KV_USE_TCP || room == call.MaxReply {
			return status
		}
		room = min(2*max(int(r.result.Number), room), call.MaxReply) // the value may grow meanwhile
		if !call.Reserve(room) {
			return kvprog.KV_UNAVAILABLE
		}
	}
}

// commit makes the responder's command final and returns its status.
func (r *responder) commit(ctx context.Context, call *oncrpc.Call) kvprog.KVStatus {
	return r.withRoom(call, func(room int) kvprog.KVStatus { return r.commitIn(ctx, call, room) })
}

func (r *responder) commitIn(ctx context.Context, call *oncrpc.Call, room int) kvprog.KVStatus {
	if !r.mayWait(call) {
		return kvprog.KV_UNAVAILABLE
	}
	r.command.Room = uint32(min(max(room, 0), math.MaxInt32))
	switch err := r.server.backend.Commit(ctx, &r.command, &r.result); {
	case err == nil:
	case errors.Is(err, store.ErrUnavailable):
		return kvprog.KV_UNAVAILABLE
	default:
		return kvprog.KV_UNKNOWN
	}
	switch r.result.Origin {
	case machine.REPLAYED:
		call.Outcome = oncrpc.Replayed
	case machine.WAITED:
		call.Outcome = oncrpc.Waited
	}
	return kvprog.KVStatus(r.result.Status)
}

// commitRepeatable is commit for a command that does no harm if it runs twice,
// so that "try again" is all that its caller needs to know of a failure.
func (r *responder) commitRepeatable(ctx context.Context, call *oncrpc.Call) kvprog.KVStatus {
	if status := r.commit(ctx, call); status != kvprog.KV_UNKNOWN {
		return status
	}
	return kvprog.KV_UNAVAILABLE
}

// view returns the data to answer a read from, or nil if there is none to be had.
func (r *responder) view(ctx context.Context, call *oncrpc.Call) store.View {
	if !r.mayWait(call) {
		return nil
	}
	view, err := r.server.backend.Read(ctx)
	if err != nil {
		return nil
	}
	return view
}

func (r *responder) get(ctx context.Context, call *oncrpc.Call, key kvprog.KVKey) kvprog.KVStatus {
	return r.withRoom(call, func(room int) kvprog.KVStatus {
		view := r.view(ctx, call)
		if view == nil {
			return kvprog.KV_UNAVAILABLE
		}
		defer view.Release()
		if machine.Get(view, string(key), room, &r.result) != nil {
			return kvprog.KV_UNAVAILABLE
		}
		return kvprog.KVStatus(r.result.Status)
	})
}

func (r *responder) list(ctx context.Context, call *oncrpc.Call, args kvprog.KVListArgs) (page kvprog.KVPage, status kvprog.KVStatus) {
	status = r.withRoom(call, func(room int) kvprog.KVStatus {
		view := r.view(ctx, call)
		if view == nil {
			return kvprog.KV_UNAVAILABLE
		}
		defer view.Release()
		result, err := machine.List(view, args, room)
		switch keys, limit := len(result.Page.Keys), machine.PageLimit(args); {
		case err != nil:
			return kvprog.KV_UNAVAILABLE
		case result.Page.More && keys < limit && room < call.MaxReply:
			r.result.Number = uint64(room / keys * limit)
			return kvprog.KV_USE_TCP
		}
		page = result.Page
		return result.Status
	})
	return page, status
}

// entry makes a kv_result of the responder's result.
func (r *responder) entry(call *oncrpc.Call, status kvprog.KVStatus) (kvprog.KVResult, error) {
	if status != kvprog.KV_OK {
		return kvprog.KVResult{Status: noted(call, status)}, nil
	}
	return kvprog.KVResult{Entry: kvprog.KVEntry{Revision: r.result.Number, Value: r.result.Value}}, nil
}

// noted tells the call's observers if status is a refusal, and returns it.
func noted(call *oncrpc.Call, status kvprog.KVStatus) kvprog.KVStatus {
	if !machine.Settles(status) {
		call.Outcome = oncrpc.Refused(status.String())
	}
	return status
}
