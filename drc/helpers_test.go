package drc_test

import (
	"context"
	"net/netip"
	"sync/atomic"

	"github.com/hapax-rpc/hapax/drc"
	"github.com/hapax-rpc/hapax/oncrpc"
)

// A subject is a cached handler whose every run gives a different reply.
type subject struct {
	*drc.Cache
	handler oncrpc.Handler
	runs    atomic.Uint32
	padding int                      // added to each reply
	hook    func(*oncrpc.Call) error // runs first
}

func newSubject(config drc.Config, procedures ...uint32) *subject {
	s := &subject{Cache: drc.New(config)}
	s.handler = s.Wrap(s, procedures...)
	return s
}

var zeros [1 << 20]byte

func (s *subject) ServeRPC(_ context.Context, call *oncrpc.Call) (err error) {
	run := s.runs.Add(1)
	if s.hook != nil {
		err = s.hook(call)
	}
	call.Reply.Uint32(run)
	call.Reply.FixedOpaque(zeros[:s.padding])
	return err
}

var host = netip.MustParseAddr("127.0.0.1")

func newCall(port uint16, xid uint32) *oncrpc.Call {
	call := &oncrpc.Call{
		XID:  xid,
		Proc: oncrpc.Proc{Program: 1, Version: 1, Procedure: 1},
		Cred: oncrpc.Cred{Flavor: oncrpc.AuthSys, UID: 1, GID: 1},
		Peer: oncrpc.Peer{Transport: oncrpc.UDP, Addr: netip.AddrPortFrom(host, port)},
	}
	call.Args.Reset(zeros[:1000])
	return call
}

func (s *subject) serve(call *oncrpc.Call) error {
	return s.handler.ServeRPC(context.Background(), call)
}

// ran makes a call, and reports whether it reached the handler.
func (s *subject) ran(call *oncrpc.Call) bool {
	before := s.runs.Load()
	s.serve(call)
	return s.runs.Load() != before
}
