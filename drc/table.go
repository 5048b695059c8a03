package drc

import (
	"time"
	"unsafe"

	"github.com/hapax-rpc/hapax/oncrpc"
)

// A ref is the index of an entry or a client. Entries hold no pointers, so the
// garbage collector never looks at them, however many there are.
type ref uint32

const (
	none    ref = 0
	maxRefs     = 1 << 30
)

type state uint8

const (
	running state = iota
	small         // the reply is in the entry
	large         // the reply is in Cache.large
)

// An entry is one call.
type entry struct {
	digest uint64
	used   time.Duration
	proc   oncrpc.Proc
	xid    uint32
	client ref
	hash   uint32
	links  [2]links
	state  state
	size   uint8
	inline [22]byte
}

// entryCost is what an entry counts for in MaxBytes, with its share of the index.
const entryCost = int(unsafe.Sizeof(entry{}) + 2*unsafe.Sizeof(slot{}))

// slabSize is how many entries are allocated at once. They never move.
const slabSize = 512

// maxTwins bounds the stored replies under one XID, so that a client that always
// uses the same one cannot make searches long.
const maxTwins = 8

// A table holds the entries, and finds them.
type table struct {
	slabs []*[slabSize]entry
	index index
	free  []ref
	last  ref // the highest that has been used
}

func (t *table) at(r ref) *entry { return &t.slabs[r/slabSize][r%slabSize] }

// twins are the finished entries that match a call in all but its digest.
type twins struct {
	count  int
	oldest ref
}

func (t *table) find(k key, call *oncrpc.Call) (ref, *entry, twins) {
	var others twins
	x := &t.index
	for i := x.wrap(k.hash); x.slots[i].ref != none; i = x.next(i) {
		if x.slots[i].hash != k.hash {
			continue
		}
		r := x.slots[i].ref
		switch e := t.at(r); {
		case e.client != k.client || e.xid != call.XID || e.proc != call.Proc:
		case e.digest == k.digest:
			return r, e, others
		case e.state != running:
			if others.count++; others.oldest == none || e.used < t.at(others.oldest).used {
				others.oldest = r
			}
		}
	}
	return none, nil, others
}

// add makes an entry for a running call.
func (t *table) add(k key, call *oncrpc.Call) (r ref) {
	if n := len(t.free); n > 0 {
		r, t.free = t.free[n-1], t.free[:n-1]
	} else {
		t.last++
		if r = t.last; int(r/slabSize) == len(t.slabs) {
			t.slabs = append(t.slabs, new([slabSize]entry))
		}
	}
	e := t.at(r)
	e.digest, e.proc, e.xid, e.client, e.hash, e.state = k.digest, call.Proc, call.XID, k.client, k.hash, running
	t.index.add(k.hash, r)
	return r
}

func (t *table) remove(r ref, e *entry) {
	t.index.remove(e.hash, r)
	t.free = append(t.free, r)
}
