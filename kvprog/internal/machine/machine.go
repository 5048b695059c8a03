// Package machine holds the rules of the KV program: the data, the sequence
// table of clerks and sessions, their leases, the stored cache of version 1, and the ids.
//
// It has no sockets, no clock and no locks. The same commands in the same order
// give the same results and the same state, so memory, disk and cluster all run
// it and differ only in how a command becomes final.
package machine

//go:generate go run ../../../cmd/hapax-gen --out machine_gen.go machine.x

import (
	"encoding/binary"

	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/xdr"
)

// Storage is where a machine keeps its data, and where it reports each change
// to its sequence table and its cache. All that one command tells it must become final
// together, with the machine's [Marks] and [CacheHead]. It copies whatever it keeps.
type Storage interface {
	// Find returns a key's place, and describes the key. A missing one has revision 0.
	Find(key string) (Place, Info, error)
	// AppendValue appends to dst the value of a key that exists.
	AppendValue(dst []byte, at Place, key string) ([]byte, error)
	Put(at Place, key string, info Info, value []byte)
	Delete(at Place, key string)

	SaveClient(ClientID, Client)
	SaveSlot(id ClientID, index uint32, s Slot)
	DeleteClient(ClientID)
	DeleteSlot(id ClientID, index uint32)

	SavePage(number uint64, events []byte)
	DeletePage(number uint64, bytes int)
}

// A Place is a [Storage]'s own note of where a key is, or would go, which saves it
// a second look-up. It is good until the key is changed or the command ends.
type Place any

// Info is an [Entry] without the bytes of its value. It is small enough to travel
// in registers.
type Info struct {
	Revision uint64
	Size     int
	Created  bool
	Verifier uint64
}

// Info describes e.
func (e *Entry) Info() Info {
	return Info{Revision: e.Revision, Size: len(e.Value), Created: e.Created, Verifier: number(&e.Verifier)}
}

// Entry joins i with its value.
func (i Info) Entry(value []byte) Entry {
	e := Entry{Revision: i.Revision, Created: i.Created, Value: value}
	binary.BigEndian.PutUint64(e.Verifier[:], i.Verifier)
	return e
}

func number(verifier *[8]byte) uint64 { return binary.BigEndian.Uint64(verifier[:]) }

// Usage is what a machine holds, and what it has done since it was made.
type Usage struct {
	Marks
	Clerks, Sessions, ReplyBytes uint64
	Writes, Replays, Expiries    uint64
	Cache                        CacheUsage
}

// A Machine applies commands, one at a time.
type Machine struct {
	storage Storage
	clients map[ClientID]*client
	cache   cache
	journal journal
	usage   Usage
	scratch xdr.Encoder
}

// New returns a machine that goes on from marks, with an empty sequence table and cache.
func New(storage Storage, marks Marks) *Machine {
	return &Machine{
		storage: storage,
		clients: map[ClientID]*client{},
		cache:   newCache(),
		journal: journal{open: new(page)},
		usage:   Usage{Marks: marks},
	}
}

// Usage returns the machine's counters.
func (m *Machine) Usage() Usage { return m.usage }

// SetApplied records the place of the last command in a replicated log.
func (m *Machine) SetApplied(index uint64) { m.usage.Applied = index }

// NoRoom is the status of a command whose reply would be longer than its Room. The
// command has changed nothing, and the result's Number is the room that it needs.
// Nodes send it to each other; a client is never told it.
const NoRoom kvprog.KVStatus = 10

// NeedsCall is the status of a WRITE that comes while the cache has replies, and so
// may be a copy of a call that has run. It has changed nothing, and must come again as
// a CACHED_WRITE. A client is never told it.
const NeedsCall kvprog.KVStatus = 1000

// needsRoom refuses a command whose reply would carry a value of n bytes.
func (r *Result) needsRoom(n int) kvprog.KVStatus {
	r.Number = uint64(ReplySize(n))
	return NoRoom
}

// ReplySize is the length of a kv_result of KV_OK with a value of n bytes.
func ReplySize(n int) int { return 4 + 8 + opaqueSize(n) }

func opaqueSize(n int) int { return 4 + (n+3)&^3 }

// Settles reports whether a status is KV_OK or a verdict, and so uses up its
// sequence number.
func Settles(s kvprog.KVStatus) bool { return s < kvprog.KV_USE_TCP }

// headroom is how much more fits under a limit, which may have been lowered.
func headroom(limit, used uint64) uint64 { return limit - min(limit, used) }
