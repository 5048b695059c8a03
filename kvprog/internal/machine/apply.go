package machine

import (
	"fmt"

	"github.com/hapax-rpc/hapax/internal/bufpool"
	"github.com/hapax-rpc/hapax/kvprog"
)

// Apply runs c and fills in r, whose Value it reuses or returns to bufpool. It keeps no
// reference to either. After an error the machine must not be used again.
func (m *Machine) Apply(c *Command, r *Result) error {
	*r = Result{Value: r.Value[:0]}
	var status kvprog.KVStatus
	var err error
	switch c.Kind {
	case WRITE:
		status, err = m.anonymousWrite(c, r)
	case CACHED_WRITE:
		status, err = m.cachedWrite(c, r)
		m.cutJournal()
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
	case AGE_CACHE:
		m.ageCache(c, r)
		m.cutJournal()
	default:
		err = fmt.Errorf("command of unknown kind %d", c.Kind)
	}
	r.Status = int32(status)
	return err
}

// write runs c's write, unless it gets a verdict or its reply does not fit.
// replyLimit is the longest value that the reply may carry and still be stored.
func (m *Machine) write(c *Command, r *Result, replyLimit uint64) (kvprog.KVStatus, error) {
	w := &c.Write
	op := kvprog.KVOp(w.Op)
	if ReplySize(0) > int(c.Room) {
		return r.needsRoom(0), nil
	}
	if op == kvprog.KV_OP_NONE {
		return kvprog.KV_OK, nil
	}
	if w.Key == "" {
		return kvprog.KV_INVAL, nil
	}
	at, old, err := m.storage.Find(w.Key)
	if err != nil {
		return 0, err
	}

	exists := old.Revision != 0
	kept := 0 // bytes of the old value that stay, and that the reply carries
	switch op {
	case kvprog.KV_OP_PUT:
	case kvprog.KV_OP_APPEND:
		kept = old.Size
	case kvprog.KV_OP_DELETE:
		return m.delete(at, w.Key, old, r), nil
	case kvprog.KV_OP_CREATE:
		if old.Created && old.Verifier == number(&w.Verifier) {
			r.Origin = REPLAYED
			r.Number = old.Revision
			return kvprog.KV_OK, nil
		}
		if exists {
			return kvprog.KV_EXIST, nil
		}
	case kvprog.KV_OP_SWAP:
		if old.Revision != w.Revision {
			return kvprog.KV_CONFLICT, nil
		}
	default:
		return 0, fmt.Errorf("write with unknown op %d", op)
	}

	growth := kept + len(w.Value) - old.Size
	if !exists {
		growth += len(w.Key)
	}
	switch {
	case kept+len(w.Value) > kvprog.KV_MAX_VALUE:
		return kvprog.KV_TOOBIG, nil
	case growth > 0 && uint64(growth) > headroom(c.Limits.Bytes, m.usage.Bytes), uint64(kept) > replyLimit:
		return kvprog.KV_NOSPACE, nil
	case ReplySize(kept) > int(c.Room):
		return r.needsRoom(kept), nil
	}

	value := w.Value
	if kept > 0 {
		r.Value = bufpool.Grow(r.Value, kept+len(w.Value))
		value, err = m.storage.AppendValue(r.Value, at, w.Key)
		if err != nil {
			return 0, err
		}
		value = append(value, w.Value...)
		r.Value = value[:kept]
	}
	if !exists {
		m.usage.Keys++
	}
	m.usage.Bytes += uint64(growth)
	r.Number = m.nextRevision()
	m.storage.Put(at, w.Key, Info{Revision: r.Number, Size: len(value), Created: op == kvprog.KV_OP_CREATE, Verifier: number(&w.Verifier)}, value)
	return kvprog.KV_OK, nil
}

func (m *Machine) delete(at Place, key string, old Info, r *Result) kvprog.KVStatus {
	if old.Revision == 0 {
		return kvprog.KV_NOENT
	}
	m.usage.Keys--
	m.usage.Bytes -= uint64(len(key) + old.Size)
	r.Number = m.nextRevision()
	m.storage.Delete(at, key)
	return kvprog.KV_OK
}

// nextRevision counts over all keys, so a deleted key needs no tombstone.
func (m *Machine) nextRevision() uint64 {
	m.usage.Writes++
	m.usage.Revision++
	return m.usage.Revision
}
