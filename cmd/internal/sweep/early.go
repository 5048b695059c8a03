package sweep

import (
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/oncrpc/fault"
)

// A busy machine can hold a call up for longer than the client's timer. The copy that
// follows would count as the work of the network, and could double half of the writes
// at a loss of 0. So, unless the timer is under study, the proxy discards early copies:
// those sent while the copy before them, or its reply, is still on its way.

// earlyCopiesAreNoise reports whether only a slow machine can cause an early copy at p.
// Whoever sets the timer, or has it adapt, wants to see them all.
func earlyCopiesAreNoise(p Point) bool {
	if p.get(adaptive) == 1 || slices.ContainsFunc(p, func(v Value) bool { return v.Setting == retransmit }) {
		return false
	}
	shortestWait := retransmit.usual
	if most := p.get(backoffMax); most > 0 {
		shortestWait = min(shortestWait, most)
	}
	return shortestWait*(1-p.get(jitter)) > 2*p.get(delay)
}

// longestTrip is the time after which a message counts as lost though the proxy passed
// it on, as when a socket's buffer was full.
const longestTrip = 2 * time.Second

// An earlyFilter is a proxy's Script and its Observer.
type earlyFilter struct {
	mu        sync.Mutex
	underWay  map[callID]time.Time // since when
	discarded uint64
}

type callID struct {
	client netip.AddrPort
	xid    uint32
}

func newEarlyFilter() *earlyFilter { return &earlyFilter{underWay: map[callID]time.Time{}} }

func (f *earlyFilter) script(m fault.Message) []fault.Fault {
	f.mu.Lock()
	defer f.mu.Unlock()
	since, known := f.underWay[callID{m.Client.Addr, m.XID}]
	if m.Reply || !known || time.Since(since) > longestTrip {
		return nil
	}
	f.discarded++
	return []fault.Fault{{Action: fault.Drop}}
}

func (f *earlyFilter) Observe(x *oncrpc.Exchange) {
	f.mu.Lock()
	defer f.mu.Unlock()
	id := callID{x.Peer.Addr, x.XID}
	dropped := x.Outcome == "dropped"
	switch {
	case x.Call != nil && !dropped:
		f.underWay[id] = x.Received
	case x.Call == nil && dropped:
		delete(f.underWay, id)
	}
}

func (f *earlyFilter) Closed(oncrpc.Peer) {}

// takeCount returns how many copies were discarded since it was last called.
func (f *earlyFilter) takeCount() uint64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	count := f.discarded
	f.discarded = 0
	return count
}
