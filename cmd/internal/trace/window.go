package trace

import "time"

// DefaultWindow is how many calls are remembered unless Options say otherwise.
const DefaultWindow = 250_000

// A window remembers the latest calls. A quarter as many again are kept for
// longer if they are unanswered, since those are the likeliest to be retried.
type window struct {
	byFlow, byContent map[uint64]*call
	recent, waiting   ring

	forgot   bool
	shortest time.Duration // the least age at which a call was forgotten
}

type entry struct {
	flow uint64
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
	out, r.entries[r.oldest] = r.entries[r.oldest], e
	r.oldest = (r.oldest + 1) % r.limit
	return out
}

func newWindow(size int) window {
	return window{
		byFlow: map[uint64]*call{}, byContent: map[uint64]*call{},
		recent: ring{limit: size}, waiting: ring{limit: size/4 + 1},
	}
}

func (w *window) remember(flow uint64, c *call, now int64) {
	out := w.recent.push(entry{flow, c})
	if out.call != nil && out.call.replies == 0 {
		out = w.waiting.push(out)
	}
	if old := out.call; old != nil {
		if w.byFlow[out.flow] == old {
			delete(w.byFlow, out.flow)
		}
		if w.byContent[old.content] == old {
			delete(w.byContent, old.content)
		}
		if age := time.Duration(max(0, now-old.sent.at)); !w.forgot || age < w.shortest {
			w.forgot, w.shortest = true, age
		}
	}
	w.byFlow[flow], w.byContent[c.content] = c, c
}
