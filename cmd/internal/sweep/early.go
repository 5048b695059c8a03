package sweep

// A copy is early if the copy before it, or the reply to that, is still on its way. A short
// timer causes early copies, and so does a busy machine: with no cache, they can then double
// half of the writes at a loss of 0. So every run counts them, and its proxy may discard them.

import (
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/oncrpc/fault"
)

// SetsTiming reports whether one of the axes bears on when a copy is early. Whoever
// sets such an axis studies early copies. In any other sweep they are the machine's noise.
func SetsTiming(axes []Axis) bool {
	timing := []*Setting{delay, clients, retransmit, backoff, backoffMax, jitter, tries, adaptive}
	return slices.ContainsFunc(axes, func(a Axis) bool { return slices.Contains(timing, a.Setting) })
}

// An earlyFilter is a proxy's Script and its Observer.
type earlyFilter struct {
	discard bool
	// After longestTrip a message counts as lost though the proxy passed it on, as when
	// a socket's buffer was full.
	longestTrip time.Duration

	mu        sync.Mutex
	measuring bool                 // calls that begin at other times are not followed
	underWay  map[callID]time.Time // since when
	early     uint64
}

type callID struct {
	client netip.AddrPort
	xid    uint32
}

func newEarlyFilter(discard bool, longestTrip time.Duration) *earlyFilter {
	return &earlyFilter{discard: discard, longestTrip: longestTrip, underWay: map[callID]time.Time{}}
}

func (f *earlyFilter) setMeasuring(measuring bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.measuring = measuring
}

func (f *earlyFilter) script(m fault.Message) []fault.Fault {
	f.mu.Lock()
	defer f.mu.Unlock()
	since, known := f.underWay[callID{m.Client.Addr, m.XID}]
	if m.Reply || !known || time.Since(since) > f.longestTrip {
		return nil
	}
	f.early++
	if !f.discard {
		return nil
	}
	return []fault.Fault{{Action: fault.Drop}}
}

func (f *earlyFilter) Observe(x *oncrpc.Exchange) {
	f.mu.Lock()
	defer f.mu.Unlock()
	id := callID{x.Peer.Addr, x.XID}
	dropped := x.Outcome == "dropped"
	switch {
	case x.Call != nil && !dropped && f.measuring:
		f.underWay[id] = x.Received
	case x.Call == nil && dropped:
		delete(f.underWay, id)
	}
}

func (f *earlyFilter) Closed(oncrpc.Peer) {}

// counts returns how many copies were early, and how many of those were discarded.
func (f *earlyFilter) counts() (early, discarded uint64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.discard {
		return f.early, f.early
	}
	return f.early, 0
}
