package drc

import "container/heap"

// A client is an address that has entries.
type client struct {
	address   address
	entries   int           // running or finished
	recent    list          // the finished ones
	held      [measures]int // by those
	standings [measures]standing
}

type clients struct {
	byAddress map[address]ref
	byRef     []*client
	free      []ref
	latest    ref // calls come in runs from one client
	rankings  [measures]ranking
}

func (cs *clients) init() {
	cs.byAddress, cs.byRef = map[address]ref{}, []*client{none: nil}
	cs.rankings[inBytes].measure = inBytes
}

// find returns the client at an address. If it is new, the caller must retain it.
func (cs *clients) find(a address) ref {
	if cs.latest != none && cs.byRef[cs.latest].address == a {
		return cs.latest
	}
	r, ok := cs.byAddress[a]
	if !ok {
		r = cs.vacancy()
		cs.byRef[r].address, cs.byAddress[a] = a, r
	}
	cs.latest = r
	return r
}

func (cs *clients) vacancy() (r ref) {
	if n := len(cs.free); n > 0 {
		r, cs.free = cs.free[n-1], cs.free[:n-1]
		return r
	}
	c := new(client)
	heap.Push(&cs.rankings[inEntries], c)
	heap.Push(&cs.rankings[inBytes], c)
	cs.byRef = append(cs.byRef, c)
	return ref(len(cs.byRef) - 1)
}

func (cs *clients) retain(r ref) { cs.byRef[r].entries++ }

// release forgets a client with its last entry.
func (cs *clients) release(r ref) {
	c := cs.byRef[r]
	if c.entries--; c.entries == 0 {
		delete(cs.byAddress, c.address)
		cs.free, cs.latest = append(cs.free, r), none
	}
}

// charge records that a client's list has gained or lost an entry of some bytes.
func (cs *clients) charge(c *client, entries, bytes int) {
	c.held[inEntries] += entries
	c.held[inBytes] += bytes
	cs.rankings[inEntries].touch(c)
	cs.rankings[inBytes].touch(c)
}
