package machine

import (
	"encoding/binary"
	"errors"

	"github.com/hapax-rpc/hapax/kvprog"
)

// TicksPerLease is the number of TICK commands that a lease lasts. Time reaches
// the machine in no other way, so an expiry has a place in the order of commands
// and cannot overtake a call that renewed the lease.
const TicksPerLease = 8

// A client is a session, or a clerk: a session of one slot that chose its own id.
type client struct {
	Client
	used []Slot // grows to the highest slot that has taken a write
}

// ClerkID names the clerk with the given id.
func ClerkID(id uint64) (c ClientID) {
	binary.BigEndian.PutUint64(c.ID[:], id)
	return c
}

// SessionID names the session with the given id.
func SessionID(id [16]byte) ClientID { return ClientID{Session: true, ID: id} }

// hear renews the lease of the client that c names and applies a clerk's ack.
// It returns nil for a stranger.
func (m *Machine) hear(c *Command) *client {
	known := m.clients[c.Client]
	if known == nil {
		return nil
	}
	if known.Heard != m.usage.Tick {
		known.Heard = m.usage.Tick
		m.storage.SaveClient(c.Client, known.Client)
	}
	if !c.Client.Session {
		m.acknowledge(c.Client, known, c.Ack)
	}
	return known
}

func (m *Machine) open(c *Command) kvprog.KVStatus {
	switch {
	case c.Count == 0 || c.Count > kvprog.KV_MAX_SLOTS:
		return kvprog.KV_INVAL
	case m.hear(c) != nil: // a copy of this command, which must not reset the slots
		return kvprog.KV_OK
	case m.usage.Sessions >= uint64(c.Limits.Sessions):
		return kvprog.KV_UNAVAILABLE
	}
	m.admit(c.Client, c.Count)
	return kvprog.KV_OK
}

func (m *Machine) close(id ClientID) kvprog.KVStatus {
	known := m.clients[id]
	if known == nil {
		return kvprog.KV_BADSESSION
	}
	for i, s := range known.used {
		if s.Seq != 0 {
			m.usage.ReplyBytes -= uint64(len(s.Value))
			m.storage.DeleteSlot(id, uint32(i))
		}
	}
	m.storage.DeleteClient(id)
	delete(m.clients, id)
	*m.population(id)--
	return kvprog.KV_OK
}

// tick forgets the clients that have been silent for a whole lease. A new
// keeper, after a restart or an election, starts every lease afresh.
func (m *Machine) tick(keeper uint64) {
	u := &m.usage
	u.Tick++
	if keeper != u.Keeper {
		u.Keeper = keeper
		u.KeptSince = u.Tick
	}
	if u.Tick-u.KeptSince < TicksPerLease {
		return
	}
	for id, c := range m.clients {
		if u.Tick-c.Heard > TicksPerLease {
			m.close(id)
			u.Expiries++
		}
	}
}

func (m *Machine) admit(id ClientID, slots uint32) *client {
	c := Client{Slots: slots, Heard: m.usage.Tick}
	m.storage.SaveClient(id, c)
	return m.addClient(id, c)
}

func (m *Machine) addClient(id ClientID, c Client) *client {
	added := &client{Client: c}
	m.clients[id] = added
	*m.population(id)++
	return added
}

func (m *Machine) population(id ClientID) *uint64 {
	if id.Session {
		return &m.usage.Sessions
	}
	return &m.usage.Clerks
}

func (m *Machine) saveSlot(id ClientID, owner *client, index uint32, s Slot) {
	m.storage.SaveSlot(id, index, s)
	m.setSlot(owner, index, s)
}

func (m *Machine) setSlot(owner *client, index uint32, s Slot) {
	for int(index) >= len(owner.used) {
		owner.used = append(owner.used, Slot{})
	}
	m.usage.ReplyBytes += uint64(len(s.Value) - len(owner.used[index].Value))
	owner.used[index] = s
}

// LoadClient puts back a client that an earlier machine saved.
func (m *Machine) LoadClient(id ClientID, c Client) error {
	if c.Slots == 0 || c.Slots > kvprog.KV_MAX_SLOTS || m.clients[id] != nil {
		return errors.New("a client's record makes no sense")
	}
	m.addClient(id, c)
	return nil
}

// LoadSlot puts back a slot of a client that is already loaded. It keeps s.Value.
func (m *Machine) LoadSlot(id ClientID, index uint32, s Slot) error {
	owner := m.clients[id]
	if owner == nil || index >= owner.Slots || s.Seq == 0 {
		return errors.New("a stored reply belongs to no client")
	}
	m.setSlot(owner, index, s)
	return nil
}
