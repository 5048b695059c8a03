// Package machine holds the rules of the KV program: the data, the sequence
// table of clerks and sessions, their leases, and the ids.
//
// It has no sockets, no clock and no locks. The same commands in the same order
// give the same results and the same state, so memory, disk and cluster all run
// it and differ only in how a command becomes final.
package machine

//go:generate go run ../../../cmd/hapax gen --out machine_gen.go machine.x

import (
	"encoding/binary"
	"fmt"

	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/xdr"
)

// Storage is where a machine keeps its data, and where it reports each change
// to its sequence table. All that one command tells it must become final
// together, with the machine's [Marks]. It copies whatever it keeps.
type Storage interface {
	// Stat describes a key. A missing key has revision 0. The three methods
	// that follow are called only for the key of the latest Stat.
	Stat(key string) (Info, error)
	// AppendValue appends to dst the value of a key that exists.
	AppendValue(dst []byte, key string) ([]byte, error)
	Put(key string, info Info, value []byte)
	Delete(key string)

	SaveClient(ClientID, Client)
	SaveSlot(id ClientID, index uint32, s Slot)
	DeleteClient(ClientID)
	DeleteSlot(id ClientID, index uint32)
}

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
}

// A Machine applies commands, one at a time.
type Machine struct {
	storage Storage
	clients map[ClientID]*client
	usage   Usage
	scratch xdr.Encoder
}

// New returns a machine that goes on from marks, with an empty sequence table.
func New(storage Storage, marks Marks) *Machine {
	return &Machine{storage: storage, clients: map[ClientID]*client{}, usage: Usage{Marks: marks}}
}

// Usage returns the machine's counters.
func (m *Machine) Usage() Usage { return m.usage }

// SetApplied records the place of the last command in a replicated log.
func (m *Machine) SetApplied(index uint64) { m.usage.Applied = index }

// Apply runs c and fills in r, whose Value's memory it reuses. It keeps no
// reference to either. After an error the machine must not be used again.
func (m *Machine) Apply(c *Command, r *Result) error {
	*r = Result{Value: r.Value[:0]}
	var status kvprog.KVStatus
	var err error
	switch c.Kind {
	case WRITE:
		status, err = m.write(c, r, kvprog.KV_MAX_VALUE)
	case NUMBERED_WRITE:
		status, err = m.numberedWrite(c, r)
	case RENEW:
		if m.hear(c) == nil {
			status = kvprog.KV_BADSESSION
		}
	case OPEN:
		status = m.open(c)
	case CLOSE:
		status = m.close(c.Client)
	case RESERVE_IDS:
		m.usage.ID += uint64(c.Count)
		r.Number = m.usage.ID
	case TICK:
		m.tick(c.Keeper)
	default:
		err = fmt.Errorf("command of unknown kind %d", c.Kind)
	}
	r.Status = int32(status)
	return err
}

// Settles reports whether a status is KV_OK or a verdict, and so uses up its
// sequence number.
func Settles(s kvprog.KVStatus) bool { return s < kvprog.KV_USE_TCP }

// headroom is how much more fits under a limit, which may have been lowered.
func headroom(limit, used uint64) uint64 { return limit - min(limit, used) }
