package sweep

// A copy is early if a copy before it, or the reply to that, is still on its way. A short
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
	measuring bool // calls that begin at other times are not followed
	underWay  map[callID]trips
	early     uint64
}

type callID struct {
	client netip.AddrPort
	xid    uint32
}

// trips are the copies of a call that were passed on, and whose replies were not lost.
type trips struct {
	count  int
	latest time.Time // when the last one began
}

func newEarlyFilter(discard bool, longestTrip time.Duration) *earlyFilter {
	return &earlyFilter{discard: discard, longestTrip: longestTrip, underWay: map[callID]trips{}}
}

func (f *earlyFilter) setMeasuring(measuring bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.measuring = measuring
}

func (f *earlyFilter) script(m fault.Message) []fault.Fault {
	f.mu.Lock()
	defer f.mu.Unlock()
	if m.Reply || f.tripsOf(callID{m.Client.Addr, m.XID}).count == 0 {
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
	t := f.tripsOf(id)
	switch {
	case x.Call != nil && !dropped && f.measuring:
		f.underWay[id] = trips{t.count + 1, x.Received}
	case x.Call == nil && dropped && t.count > 0:
		f.underWay[id] = trips{t.count - 1, t.latest}
	}
}

// tripsOf returns no trips if even the latest counts as lost.
func (f *earlyFilter) tripsOf(id callID) trips {
	t := f.underWay[id]
	if time.Since(t.latest) > f.longestTrip {
		return trips{}
	}
	return t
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
