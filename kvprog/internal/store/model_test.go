package store

import (
	"fmt"
	"maps"

	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/kvprog/internal/machine"
)

// model is the protocol as its documentation puts it, with no care for cost: it
// keeps whole writes, tries changes on a copy, and counts by looking.
type model struct {
	data     map[string]modelEntry
	clients  map[machine.ClientID]*modelClient
	revision uint64
	id       uint64
	keeper   uint64
}

type modelEntry struct {
	value    string
	revision uint64
	verifier *[8]byte
}

type modelClient struct {
	slots  []modelSlot
	silent int // ticks
}

type modelSlot struct {
	seq   uint64
	write string
	reply *reply // nil once acked
}

type reply struct {
	Status kvprog.KVStatus
	Number uint64
	Value  string
}

func (r reply) fits(room uint32) bool {
	return r.Status != kvprog.KV_OK || r.size() <= uint64(room)
}

func (r reply) size() uint64 { return uint64(16 + (len(r.Value)+3)/4*4) }

func newModel() *model {
	return &model{data: map[string]modelEntry{}, clients: map[machine.ClientID]*modelClient{}}
}

func dataBytes(data map[string]modelEntry) (n uint64) {
	for key, e := range data {
		n += uint64(len(key) + len(e.value))
	}
	return n
}

func (m *model) census() (clerks, sessions, replyBytes uint64) {
	for id, c := range m.clients {
		if id.Session {
			sessions++
		} else {
			clerks++
		}
		for _, s := range c.slots {
			if s.reply != nil {
				replyBytes += uint64(len(s.reply.Value))
			}
		}
	}
	return
}

func (m *model) apply(c *machine.Command) reply {
	who := m.clients[c.Client]
	if who != nil && (c.Kind == machine.NUMBERED_WRITE || c.Kind == machine.RENEW) {
		who.silent = 0
		if !c.Client.Session && c.Ack >= who.slots[0].seq {
			who.slots[0].reply = nil
		}
	}
	_, sessions, _ := m.census()

	switch c.Kind {
	case machine.WRITE:
		return m.write(c, func(int) bool { return true })
	case machine.NUMBERED_WRITE:
		return m.numbered(c, who)
	case machine.RENEW, machine.CLOSE:
		if who == nil {
			return reply{Status: kvprog.KV_BADSESSION}
		}
		if c.Kind == machine.CLOSE {
			delete(m.clients, c.Client)
		}
	case machine.OPEN:
		if sessions >= uint64(c.Limits.Sessions) {
			return reply{Status: kvprog.KV_UNAVAILABLE}
		}
		m.clients[c.Client] = &modelClient{slots: make([]modelSlot, c.Count)}
	case machine.RESERVE_IDS:
		m.id += uint64(c.Count)
		return reply{Number: m.id}
	case machine.TICK:
		for id, client := range m.clients {
			if c.Keeper != m.keeper {
				client.silent = 0
			}
			client.silent++
			if client.silent > machine.TicksPerLease {
				delete(m.clients, id)
			}
		}
		m.keeper = c.Keeper
	}
	return reply{}
}

func (m *model) numbered(c *machine.Command, who *modelClient) reply {
	clerks, _, stored := m.census()
	newcomer := who == nil
	if newcomer && c.Client.Session {
		return reply{Status: kvprog.KV_BADSESSION}
	} else if newcomer {
		who = &modelClient{slots: make([]modelSlot, 1)}
	}
	if int(c.Slot) >= len(who.slots) {
		return reply{Status: kvprog.KV_BADSLOT}
	}

	slot, write := &who.slots[c.Slot], fmt.Sprintf("%#v", c.Write)
	switch {
	case c.Seq == 0, c.Client.Session && c.Seq > slot.seq+1:
		return reply{Status: kvprog.KV_MISORDERED}
	case c.Seq == slot.seq && write != slot.write:
		return reply{Status: kvprog.KV_FALSE_RETRY}
	case c.Seq < slot.seq, c.Seq == slot.seq && slot.reply == nil:
		return reply{Status: kvprog.KV_STALE}
	case c.Seq == slot.seq && !slot.reply.fits(c.Room):
		return reply{Status: kvprog.KV_USE_TCP, Number: slot.reply.size()}
	case c.Seq == slot.seq:
		return *slot.reply
	case newcomer && clerks >= uint64(c.Limits.Clerks):
		return reply{Status: kvprog.KV_UNAVAILABLE}
	}

	if slot.reply != nil {
		stored -= uint64(len(slot.reply.Value))
	}
	r := m.write(c, func(n int) bool { return n == 0 || stored+uint64(n) <= c.Limits.ReplyBytes })
	if r.Status != kvprog.KV_USE_TCP {
		*slot = modelSlot{c.Seq, write, &r}
		m.clients[c.Client] = who
	}
	return r
}

func (m *model) write(c *machine.Command, canStore func(replyBytes int) bool) reply {
	w, op := c.Write, kvprog.KVOp(c.Write.Op)
	old, exists := m.data[w.Key]
	switch {
	case op == kvprog.KV_OP_NONE:
		return reply{}
	case w.Key == "":
		return reply{Status: kvprog.KV_INVAL}
	case op == kvprog.KV_OP_DELETE && !exists:
		return reply{Status: kvprog.KV_NOENT}
	case op == kvprog.KV_OP_CREATE && old.verifier != nil && *old.verifier == w.Verifier:
		return reply{Number: old.revision}
	case op == kvprog.KV_OP_CREATE && exists:
		return reply{Status: kvprog.KV_EXIST}
	case op == kvprog.KV_OP_SWAP && old.revision != w.Revision:
		return reply{Status: kvprog.KV_CONFLICT}
	}

	r, after := reply{Number: m.revision + 1}, maps.Clone(m.data)
	switch op {
	case kvprog.KV_OP_DELETE:
		delete(after, w.Key)
	case kvprog.KV_OP_APPEND:
		r.Value = old.value
		after[w.Key] = modelEntry{old.value + string(w.Value), r.Number, nil}
	case kvprog.KV_OP_CREATE:
		after[w.Key] = modelEntry{string(w.Value), r.Number, &w.Verifier}
	case kvprog.KV_OP_PUT, kvprog.KV_OP_SWAP:
		after[w.Key] = modelEntry{string(w.Value), r.Number, nil}
	default:
		panic("the model does not know " + op.String())
	}
	if dataBytes(after) > max(dataBytes(m.data), c.Limits.Bytes) || !canStore(len(r.Value)) {
		return reply{Status: kvprog.KV_NOSPACE}
	}
	if !r.fits(c.Room) {
		return reply{Status: kvprog.KV_USE_TCP, Number: r.size()}
	}
	m.data, m.revision = after, r.Number
	return r
}
