package fault

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hapax-rpc/hapax/internal/wire"
	"github.com/hapax-rpc/hapax/oncrpc"
)

// A flow is one client's traffic: a TCP connection, or a UDP address.
type flow struct {
	proxy  *Proxy
	id     uint64
	peer   oncrpc.Peer
	answer func(msg []byte) // sends to the client

	ctx context.Context
	end context.CancelCauseFunc // closes all the flow's sockets

	main      *link
	heldCalls sync.WaitGroup
	replies   sync.WaitGroup // links that may yet bring one, and those held

	// sending ends when a TCP client has closed its side, and no call is held.
	sending     context.Context
	stopSending context.CancelFunc
}

// errReset ends a flow whose client is to see a reset rather than a close.
var errReset = errors.New("reset")

var lastFlow atomic.Uint64

func (p *Proxy) newFlow(peer oncrpc.Peer) *flow {
	f := &flow{proxy: p, id: lastFlow.Add(1), peer: peer}
	if peer.Transport == oncrpc.TCP {
		f.peer.Conn = f.id
	}
	f.ctx, f.end = context.WithCancelCause(p.ctx)
	f.sending, f.stopSending = context.WithCancel(f.ctx)
	return f
}

func (f *flow) fromClient(msg []byte) {
	call, err := wire.ParseCall(msg)
	if err != nil {
		f.main.send(msg)
		return
	}
	proc := oncrpc.Proc{Program: call.Program, Version: call.Version, Procedure: call.Procedure}
	faults := f.proxy.decide(&Message{Client: f.peer, XID: call.XID, Proc: proc, Bytes: msg}, true)
	f.deliver(msg, faults, &f.heldCalls, func(msg []byte) {
		xid := f.proxy.calls.add(f.id, originalCall{call.XID, proc}, index(faults, NewXID) >= 0)
		binary.BigEndian.PutUint32(msg, xid)
		if index(faults, NewPort) < 0 {
			f.main.send(msg)
		} else if spare := f.dialSpare(); spare != nil {
			spare.send(msg)
		}
	})
}

func (f *flow) fromServer(msg []byte) {
	reply, err := wire.ParseReply(msg)
	if err != nil {
		f.answer(msg)
		return
	}
	m := Message{Client: f.peer, Reply: true, XID: reply.XID, Bytes: msg}
	call, known := f.proxy.calls.find(f.id, reply.XID)
	if known {
		m.XID, m.Proc = call.xid, call.proc
		binary.BigEndian.PutUint32(msg, call.xid)
	}
	f.deliver(msg, f.proxy.decide(&m, known), &f.replies, f.answer)
}

// deliver sends msg as often and as late as its faults say.
func (f *flow) deliver(msg []byte, faults []Fault, held *sync.WaitGroup, send func([]byte)) {
	var delays, copies []Fault
	for _, fault := range faults {
		switch fault.Action {
		case Drop:
			return
		case Reset:
			f.end(errReset)
			return
		case Delay:
			delays = append(delays, fault)
		case Duplicate:
			copies = append(copies, fault)
		}
	}
	f.sendAfter(delays, msg, held, send)
	for _, c := range copies {
		waits := delays
		if c.By > 0 || c.Until != nil {
			waits = append([]Fault{c}, delays...)
		}
		f.sendAfter(waits, msg, held, send)
	}
}

// heldOverhead is about what a waiting goroutine costs.
const heldOverhead = 4 << 10

func (f *flow) sendAfter(waits []Fault, msg []byte, held *sync.WaitGroup, send func([]byte)) {
	if len(waits) == 0 {
		send(msg)
		return
	}
	p, cost := f.proxy, int64(len(msg)+heldOverhead)
	if p.held.Add(cost) > int64(p.config.MaxHeld) {
		p.held.Add(-cost)
		p.log.Warn("too many delayed messages: dropping one", "limit_bytes", p.config.MaxHeld)
		return
	}
	msg = bytes.Clone(msg)
	held.Add(1)
	p.running.Go(func() {
		defer held.Done()
		defer p.held.Add(-cost)
		for _, w := range waits {
			if !await(f.ctx, time.After(w.By)) || w.Until != nil && !await(f.ctx, w.Until) {
				return
			}
		}
		send(msg)
	})
}

func await[T any](ctx context.Context, event <-chan T) bool {
	select {
	case <-event:
		return true
	case <-ctx.Done():
		return false
	}
}
