package drc

import (
	"bytes"
	"context"
	"sync/atomic"

	"github.com/hapax-rpc/hapax/oncrpc"
)

// maxWaiters is how many datagrams may wait for one running call. Further ones are
// dropped, and their client will send them again. A client on a stream may never
// send again, so there every copy waits, within the server's own bound on calls.
const maxWaiters = 8

// waiters are the copies of a running call. They get the reply for themselves,
// since the entry may be evicted before they wake.
type waiters struct {
	copies atomic.Int32
	done   chan struct{}
	reply  reply
}

// wait answers a copy when its call finishes. If that call was dropped, wait reports
// that the copy must begin again, so that one of the copies runs in its place.
//
// A copy that cannot wait gets no reply: any other would be taken for the call's own.
func (w *waiters) wait(ctx context.Context, call *oncrpc.Call) (again bool, err error) {
	place := w.copies.Add(1)
	defer w.copies.Add(-1)
	if place > maxWaiters && call.Peer.Transport == oncrpc.UDP {
		return false, oncrpc.ErrDrop
	}
	if !call.Detach() {
		return false, oncrpc.ErrDrop
	}

	select {
	case <-ctx.Done():
		return false, oncrpc.ErrDrop
	case <-w.done:
	}
	if w.reply.err == oncrpc.ErrDrop {
		return true, nil
	}
	if w.reply.needsRoom() && !call.Reserve(len(w.reply.results)) {
		return false, oncrpc.ErrDrop
	}
	call.Outcome = oncrpc.Waited
	return false, w.reply.replay(call)
}

// release gives a call's reply to its copies.
func (w *waiters) release(r *reply) {
	w.reply = reply{bytes.Clone(r.results), r.err}
	close(w.done)
}
