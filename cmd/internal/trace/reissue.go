package trace

import (
	"hash/maphash"
	"slices"

	"github.com/hapax-rpc/hapax/cmd/internal/wellknown"
	"github.com/hapax-rpc/hapax/internal/wire"
	"github.com/hapax-rpc/hapax/oncrpc"
)

// A reissue is a call that is new to RPC, but has the slot of an earlier one: a retry under
// a new XID, say. The counts of calls, the latencies and the list of retried calls are RPC's,
// so there it is a call of its own. To be judged, it and the earlier calls are the parts of
// a whole: one more call, which takes all their messages and is in no count but the verdicts
// and the causes.

// maxLegs bounds how often one call is followed from one proxy to the next.
const maxLegs = 8

// slotKey returns what a reissue keeps, or 0 if r has no slot.
func (m *matcher) slotKey(r *request) uint64 {
	if r.Slot.Kind == 0 {
		return 0
	}
	type key struct {
		slot wellknown.Slot
		args uint64
		proc oncrpc.Proc
	}
	head := r.Essence[:min(len(r.Essence), keyedArguments)]
	return maphash.Comparable(m.seed, key{r.Slot, maphash.Bytes(m.seed, head), r.id})
}

// findLeg returns the slot's key for the leg that r is on, and the latest calls with r's content and with that key.
// A proxy or NAT passes a call on with its XID, between other ends. Each such leg has a key of
// its own, so that a reissue joins the first call of the same leg.
func (m *matcher) findLeg(r *request, on *path, cred wire.Auth, content uint64) (slot uint64, twin, earlier *call) {
	first := m.slotKey(r)
	var moved uint64 // the first leg that has not carried r's XID: its client may have turned elsewhere
	for leg := range uint64(maxLegs) {
		slot = first + leg
		twin, earlier = m.window.find(content, slot)
		if earlier == nil {
			break
		}
		if earlier.path.ends == on.ends {
			return slot, twin, earlier
		}
		if moved == 0 && !m.legCarried(earlier, r, cred) {
			moved = slot
		}
	}
	switch {
	case moved != 0:
		twin, earlier = m.window.find(content, moved)
		return moved, twin, earlier
	case earlier == nil:
		return slot, twin, nil
	}
	return 0, twin, nil
}

// legCarried reports whether r, with its XID, has been seen on the leg whose latest call is latest.
func (m *matcher) legCarried(latest *call, r *request, cred wire.Auth) bool {
	content, _ := m.keys(r, latest.path, cred)
	twin, _ := m.window.find(content, 0)
	return twin != nil || latest.xid == r.xid
}

func (m *matcher) addReissue(earlier, c *call, msg *message) {
	if earlier.whole == nil {
		earlier.whole = m.newWhole(earlier)
	}
	c.whole = earlier.whole
	m.report.Reissues++
	c.proc.reissues++
	m.clients.row(c.path).reissues++
	m.timeline.at(msg.at).retries++
	m.noteCopy(c.whole, msg)
}

// newWhole takes over the verdict and the causes that first has in the report's counts.
func (m *matcher) newWhole(first *call) *call {
	whole := *first
	whole.isWhole = true
	if first.history != nil {
		h := *first.history
		h.events = slices.Clone(h.events)
		whole.history = &h
		m.list.listAgain(&whole)
	}
	return &whole
}
