package drc

// A ranking is a heap of the clients that have replies, with the next to lose one on top.
// That is the one with the largest grant, which cannot be below the average. Among
// equals, it is the one with the oldest reply.
type ranking struct {
	by      measure
	clients []*client
}

// byAge stands for a measure in a ranking that takes all grants as equal.
const byAge = measures

// second returns the client that ranks after the top one, or nil.
func (r *ranking) second() *client {
	switch {
	case r.Len() < 2:
		return nil
	case r.Len() > 2 && r.Less(2, 1):
		return r.clients[2]
	}
	return r.clients[1]
}

func (r *ranking) Len() int { return len(r.clients) }

func (r *ranking) Less(i, j int) bool {
	a, b := r.clients[i], r.clients[j]
	if r.by == byAge {
		return ranksBefore(a, b, 0)
	}
	return ranksBefore(a, b, a.grant[r.by]-b.grant[r.by])
}

// ranksBefore orders two clients, given how much more a holds than b.
func ranksBefore(a, b *client, lead int) bool {
	switch {
	case lead != 0:
		return lead > 0
	case a.oldest != b.oldest:
		return a.oldest < b.oldest
	}
	return a.reviewed < b.reviewed
}

func (r *ranking) Swap(i, j int) {
	r.clients[i], r.clients[j] = r.clients[j], r.clients[i]
	r.clients[i].places[r.by] = int32(i)
	r.clients[j].places[r.by] = int32(j)
}

func (r *ranking) Push(item any) {
	c := item.(*client)
	c.places[r.by] = int32(r.Len())
	r.clients = append(r.clients, c)
}

func (r *ranking) Pop() any {
	last := r.Len() - 1
	c := r.clients[last]
	r.clients[last] = nil
	r.clients = r.clients[:last]
	return c
}
