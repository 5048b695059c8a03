package fault

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hapax-rpc/hapax/internal/starttls"
	"github.com/hapax-rpc/hapax/internal/wire"
	"github.com/hapax-rpc/hapax/oncrpc"
)

// A flow is one client's traffic: a TCP connection, or a UDP address.
type flow struct {
	proxy  *Proxy
	id     uint64
	peer   oncrpc.Peer
	pool   *portPool
	answer func(msg []byte) // sends to the client

	ctx context.Context
	end context.CancelCauseFunc // closes all the flow's sockets

	client *link                // nil on UDP
	main   *link                // to the server, from the client's own port
	tunnel atomic.Pointer[link] // the link on which the server has agreed to TLS

	heldCalls pending
	replies   pending     // those held, and the spare links that may yet bring one
	strayed   atomic.Bool // a call was delayed, doubled or sent on a spare link

	// sparesOpen ends when either end of a stream has closed its side.
	sparesOpen context.Context
	stopSpares context.CancelFunc
}

// errReset ends a flow whose ends are to see a reset rather than a close.
var errReset = errors.New("reset")

var lastFlow atomic.Uint64

func (p *Proxy) newFlow(peer oncrpc.Peer) *flow {
	f := &flow{proxy: p, id: lastFlow.Add(1), peer: peer, pool: p.pools[poolKind{peer.Transport, p.isReserved(peer.Addr)}]}
	if f.isStream() {
		f.peer.Conn = f.id
	}
	if host := peer.Addr.Addr(); host.IsLoopback() || host == peer.Local.Addr() {
		f.pool.touch(peer.Addr.Port()) // The client needs this port of our host to reconnect.
	}
	f.ctx, f.end = context.WithCancelCause(p.ctx)
	f.sparesOpen, f.stopSpares = context.WithCancel(f.ctx)
	return f
}

func (f *flow) isStream() bool { return f.peer.Transport == oncrpc.TCP }

// fromClient is the handler of what the client sends.
func (f *flow) fromClient(_ *link, msg []byte, underWay bool) (unchanged bool) {
	call, err := wire.ParseCall(msg)
	if err != nil {
		return true
	}
	p := f.proxy
	original := originalCall{call.XID, oncrpc.Proc{Program: call.Program, Version: call.Version, Procedure: call.Procedure}}
	faults := p.decide(&Message{Client: f.peer, XID: call.XID, Proc: original.proc, Bytes: msg}, true, underWay)
	if len(faults) == 0 {
		p.calls.add(f.id, original, false)
		return true
	}
	if has(faults, Delay) || has(faults, Duplicate) || has(faults, NewPort) {
		f.strayed.Store(true)
	}
	f.deliver(p.damage(msg, len(call.Args), faults), faults, &f.heldCalls, func(msg []byte) {
		binary.BigEndian.PutUint32(msg, p.calls.add(f.id, original, has(faults, NewXID)))
		if !has(faults, NewPort) {
			f.main.send(msg)
		} else if spare := f.dialSpare(); spare != nil {
			spare.send(msg)
			if spare.stream {
				context.AfterFunc(f.sparesOpen, func() { f.closeWrite(spare) })
			}
		}
	})
	return false
}

// fromServer is the handler of what the server sends.
func (f *flow) fromServer(from *link, msg []byte, underWay bool) (unchanged bool) {
	reply, err := wire.ParseReply(msg)
	if err != nil {
		return true
	}
	p := f.proxy
	if from.stream && reply.Verf.Flavor == uint32(oncrpc.AuthNone) && string(reply.Verf.Body) == starttls.Verifier {
		f.tunnel.Store(from)
		if !p.isHarmless() {
			p.log.Warn("a connection has turned to TLS: its messages pass unseen, and meet no fault", "client", f.peer.Addr)
		}
	}
	m := Message{Client: f.peer, Reply: true, XID: reply.XID, Bytes: msg}
	call, known := p.calls.find(f.id, reply.XID)
	if known {
		m.XID = call.xid
		m.Proc = call.proc
		binary.BigEndian.PutUint32(msg, call.xid)
	}
	faults := p.decide(&m, known, underWay)
	if underWay || len(faults) == 0 && m.XID == reply.XID {
		return true
	}
	f.deliver(p.damage(msg, len(reply.Results), faults), faults, &f.replies, f.answer)
	return false
}

// tunnelFrom returns where the bytes that arrive on l go if they are TLS, or nil.
func (f *flow) tunnelFrom(l *link) *link {
	switch tunnel := f.tunnel.Load(); l {
	case f.client:
		return tunnel
	case tunnel:
		return f.client
	}
	return nil
}

// damage returns msg as Truncate and Corrupt leave it. They spoil its body, the
// arguments or results at its end, or its last word if it has none.
func (p *Proxy) damage(msg []byte, body int, faults []Fault) []byte {
	body = max(body, 4)
	if has(faults, Corrupt) {
		p.mu.Lock()
		bit := p.dice.IntN(8 * body)
		p.mu.Unlock()
		msg[len(msg)-body+bit/8] ^= 1 << (bit % 8)
	}
	if has(faults, Truncate) {
		msg = msg[:len(msg)-body/2]
	}
	return msg
}

// deliver sends msg as often and as late as its faults say.
func (f *flow) deliver(msg []byte, faults []Fault, held *pending, send func([]byte)) {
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

func (f *flow) sendAfter(waits []Fault, msg []byte, held *pending, send func([]byte)) {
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
	held.add()
	sent := p.gates.join(waits)
	p.running.Go(func() {
		defer sent()
		defer held.done()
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

// pending counts unfinished work. Unlike a WaitGroup, it may grow while someone waits.
type pending struct {
	mu    sync.Mutex
	count int
	idle  chan struct{} // closed when count falls to 0
}

func (p *pending) add() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.count == 0 {
		p.idle = make(chan struct{})
	}
	p.count++
}

func (p *pending) done() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.count--
	if p.count == 0 {
		close(p.idle)
	}
}

// finished returns a channel that is closed when no work is left.
func (p *pending) finished() <-chan struct{} {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.idle == nil {
		p.idle = make(chan struct{})
		close(p.idle)
	}
	return p.idle
}
