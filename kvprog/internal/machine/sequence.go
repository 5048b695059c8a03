package machine

import (
	"github.com/cespare/xxhash/v2"

	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/once"
)

// numberedWrite runs a clerk's or a session's write at most once.
func (m *Machine) numberedWrite(c *Command, r *Result) (kvprog.KVStatus, error) {
	owner := m.hear(c)
	var last Slot
	switch {
	case owner == nil && c.Client.Session:
		return kvprog.KV_BADSESSION, nil
	case owner != nil && c.Slot >= owner.Slots:
		return kvprog.KV_BADSLOT, nil
	case owner != nil && int(c.Slot) < len(owner.used):
		last = owner.used[c.Slot]
	}

	numbering := once.NumberingRising
	if c.Client.Session {
		numbering = once.NumberingConsecutive
	}
	digest := m.digest(&c.Write)
	switch (once.Slot{Seq: last.Seq, Digest: last.Digest, Acked: last.Acked}).Judge(c.Seq, digest, numbering) {
	case once.VerdictMisordered:
		return kvprog.KV_MISORDERED, nil
	case once.VerdictStale:
		return kvprog.KV_STALE, nil
	case once.VerdictFalseRetry:
		return kvprog.KV_FALSE_RETRY, nil
	case once.VerdictReplay:
		return m.replay(c, &last, r), nil
	}
	if owner == nil && m.usage.Clerks >= uint64(c.Limits.Clerks) {
		return kvprog.KV_UNAVAILABLE, nil
	}

	others := m.usage.ReplyBytes - uint64(len(last.Value))
	status, err := m.write(c, r, headroom(c.Limits.ReplyBytes, others))
	if err != nil || !Settles(status) {
		return status, err
	}
	if owner == nil {
		owner = m.admit(c.Client, 1)
	}
	m.saveSlot(c.Client, owner, c.Slot, Slot{
		Seq:      c.Seq,
		Digest:   digest,
		Status:   int32(status),
		Revision: r.Number,
		Value:    append([]byte(nil), r.Value...),
	})
	return status, nil
}

// replay answers a copy of the write that its slot last took.
func (m *Machine) replay(c *Command, last *Slot, r *Result) kvprog.KVStatus {
	status := kvprog.KVStatus(last.Status)
	if status == kvprog.KV_OK && ReplySize(len(last.Value)) > int(c.Room) {
		return r.needsRoom(len(last.Value))
	}
	m.usage.Replays++
	r.Origin = REPLAYED
	r.Number = last.Revision
	r.Value = append(r.Value, last.Value...)
	return status
}

// acknowledge frees a clerk's reply. The sequence number stays: without it, a
// late copy of the acknowledged write would run again.
func (m *Machine) acknowledge(id ClientID, clerk *client, ack uint64) {
	if len(clerk.used) == 0 {
		return
	}
	if last := &clerk.used[0]; !last.Acked && ack >= last.Seq {
		m.saveSlot(id, clerk, 0, Slot{Seq: last.Seq, Digest: last.Digest, Acked: true})
	}
}

// digest tells a retry from another write under the same number. It needs no
// secret: a client that forges a collision fools only itself.
func (m *Machine) digest(w *Write) uint64 {
	m.scratch.Reset(m.scratch.Bytes()[:0])
	w.EncodeXDR(&m.scratch)
	return xxhash.Sum64(m.scratch.Bytes())
}
