package drc

import (
	"time"
	"unsafe"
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
	key    key
	hash   uint32
	chain  ref // the next in its bucket, or the next free entry
	links  [2]links
	state  state
	size   uint8
	inline [18]byte
}

// entryCost is what an entry counts for in MaxBytes, with its share of the buckets.
const entryCost = int(unsafe.Sizeof(entry{})) + 16

// slabSize is how many entries are allocated at once. They never move.
const slabSize = 512

// maxTwins bounds the stored replies under one key, so that a client that always
// uses the same XID cannot make its bucket long.
const maxTwins = 8

// A table holds the entries, and finds them by key.
type table struct {
	slabs   []*[slabSize]entry
	buckets []ref
	free    ref
	last    ref // the highest that has been used
	count   int
}

func (t *table) init() { t.buckets = make([]ref, 64) }

func (t *table) at(r ref) *entry { return &t.slabs[r/slabSize][r%slabSize] }

func (t *table) bucket(hash uint32) *ref { return &t.buckets[int(hash)&(len(t.buckets)-1)] }

// twins are the finished entries that have a call's key, but another digest.
type twins struct {
	count  int
	oldest ref
}

func (t *table) find(hash uint32, k key, digest uint64) (ref, *entry, twins) {
	var others twins
	for r := *t.bucket(hash); r != none; r = t.at(r).chain {
		switch e := t.at(r); {
		case e.hash != hash || e.key != k:
		case e.digest == digest:
			return r, e, others
		case e.state != running:
			if others.count++; others.oldest == none || e.used <= t.at(others.oldest).used {
				others.oldest = r
			}
		}
	}
	return none, nil, others
}

// add makes an entry for a running call.
func (t *table) add(hash uint32, k key, digest uint64) ref {
	if t.count++; t.count > len(t.buckets)/2 {
		t.grow()
	}
	r := t.free
	if r != none {
		t.free = t.at(r).chain
	} else {
		t.last++
		if r = t.last; int(r/slabSize) == len(t.slabs) {
			t.slabs = append(t.slabs, new([slabSize]entry))
		}
	}
	e, bucket := t.at(r), t.bucket(hash)
	e.digest, e.key, e.hash, e.state = digest, k, hash, running
	e.chain, *bucket = *bucket, r
	return r
}

func (t *table) remove(r ref, e *entry) {
	link := t.bucket(e.hash)
	for *link != r {
		link = &t.at(*link).chain
	}
	*link = e.chain
	e.key.client, e.chain, t.free = none, t.free, r
	t.count--
}

// grow doubles the buckets. It walks the slabs, whose order is that of memory.
func (t *table) grow() {
	t.buckets = make([]ref, 2*len(t.buckets))
	for r := ref(1); r <= t.last; r++ {
		if e := t.at(r); e.key.client != none {
			bucket := t.bucket(e.hash)
			e.chain, *bucket = *bucket, r
		}
	}
}
