package trace

import "time"

// DefaultWindow is how many calls are remembered unless Options say otherwise.
const DefaultWindow = 250_000

// A window remembers the latest calls. A quarter as many again are kept for
// longer if they are unanswered, since those are the likeliest to be retried.
type window struct {
	byFlow, byContent, bySlot index
	recent, waiting           ring
	spare                     *call // forgotten, and free to be used again

	forgot   bool
	shortest time.Duration // the least age at which a call was forgotten
}

type entry struct {
	key  uint64
	call *call
}

// A ring is a queue that grows to a limit.
type ring struct {
	entries       []entry
	limit, oldest int
}

// push returns the entry that e displaces, if any.
func (r *ring) push(e entry) (out entry) {
	if len(r.entries) < r.limit {
		r.entries = append(r.entries, e)
		return entry{}
	}
	out = r.entries[r.oldest]
	r.entries[r.oldest] = e
	r.oldest = (r.oldest + 1) % r.limit
	return out
}

func newWindow(size int) window {
	return window{
		recent: ring{limit: size, entries: make([]entry, 0, min(size, DefaultWindow))}, waiting: ring{limit: size/4 + 1},
	}
}

// newCall returns memory for a call. Using it again leaves the garbage collector almost nothing to do.
func (w *window) newCall() *call {
	c := w.spare
	w.spare = nil
	if c == nil {
		return new(call)
	}
	return c
}

func (w *window) remember(flow uint64, c *call, now int64) {
	out := w.recent.push(entry{flow, c})
	if out.call != nil && out.call.replies == 0 {
		out = w.waiting.push(out)
	}
	if old := out.call; old != nil {
		w.byFlow.remove(out.key, old)
		w.byContent.remove(old.content, old)
		if old.slot != 0 {
			w.bySlot.remove(old.slot, old)
		}
		if !old.shared {
			w.spare = old
		}
		if age := time.Duration(max(0, now-old.sent.at)); !w.forgot || age < w.shortest {
			w.forgot = true
			w.shortest = age
		}
	}
	w.byFlow.put(flow, c)
	if c.slot != 0 {
		w.bySlot.put(c.slot, c)
	} else {
		w.byContent.put(c.content, c)
	}
}

// find returns the latest call with this content, and the latest with this slot. A call that
// has a slot enters byContent only when its slot comes again, which saves nearly all of them the cost.
func (w *window) find(content, slot uint64) (sameContent, sameSlot *call) {
	if slot != 0 {
		sameSlot = w.bySlot.get(slot)
		if sameSlot == nil {
			return nil, nil
		}
		for leg := sameSlot; leg != nil; leg = w.bySlot.get(leg.slot + 1) { // see findLeg
			w.byContent.put(leg.content, leg)
		}
	}
	return w.byContent.get(content), sameSlot
}
