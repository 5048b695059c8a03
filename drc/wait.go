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

// A waitingRoom holds the copies of a running call. It gets the reply for itself,
// since the entry may be evicted before they wake.
type waitingRoom struct {
	copies atomic.Int32
	done   chan struct{}
	reply  reply
}

// wait answers a copy when its call finishes. If that call was dropped, wait reports
// that the copy must begin again, so that one of the copies runs in its place.
//
// A copy that cannot wait gets no answer: any other would be taken for the call's own.
func (r *waitingRoom) wait(ctx context.Context, call *oncrpc.Call) (again bool, err error) {
	place := r.copies.Add(1)
	defer r.copies.Add(-1)
	if place > maxWaiters && call.Peer.Transport == oncrpc.UDP {
		return false, oncrpc.ErrDrop
	}
	if !call.Detach() {
		return false, oncrpc.ErrDrop
	}

	select {
	case <-ctx.Done():
		return false, oncrpc.ErrDrop
	case <-r.done:
	}
	if r.reply.err == oncrpc.ErrDrop {
		return true, nil
	}
	if r.reply.needsRoom() && !call.Reserve(len(r.reply.results)) {
		return false, oncrpc.ErrDrop
	}
	call.Outcome = oncrpc.Waited
	return false, r.reply.replay(call)
}

// release gives a call's answer to its copies.
func (r *waitingRoom) release(answer *reply) {
	r.reply = reply{bytes.Clone(answer.results), answer.err}
	close(r.done)
}
