package fault

import (
	"math/rand/v2"
	"sync"

	"github.com/hapax-rpc/hapax/oncrpc"
)

// rememberedCalls is how many calls, at least, a reply can be matched with.
// They stay after their first reply, since copies may get more.
const rememberedCalls = 1 << 16

// A callTable finds the call that a reply answers.
type callTable struct {
	mu         sync.Mutex
	young, old map[sentCall]originalCall
}

type sentCall struct {
	flow uint64
	xid  uint32 // as the server sees it
}

type originalCall struct {
	xid  uint32
	proc oncrpc.Proc
}

// add remembers a call, and returns the XID under which to send it.
func (t *callTable) add(flow uint64, call originalCall, freshXID bool) uint32 {
	t.mu.Lock()
	defer t.mu.Unlock()
	sent := sentCall{flow, call.xid}
	for freshXID {
		sent.xid = rand.Uint32()
		_, taken := t.lookUp(sent)
		freshXID = taken || sent.xid == call.xid
	}
	if t.young == nil || len(t.young) >= rememberedCalls {
		t.old = t.young
		t.young = map[sentCall]originalCall{}
	}
	t.young[sent] = call
	return sent.xid
}

func (t *callTable) find(flow uint64, xid uint32) (originalCall, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.lookUp(sentCall{flow, xid})
}

func (t *callTable) lookUp(sent sentCall) (originalCall, bool) {
	if call, ok := t.young[sent]; ok {
		return call, true
	}
	call, ok := t.old[sent]
	return call, ok
}
