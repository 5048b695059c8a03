package machine

import "github.com/hapax-rpc/hapax/kvprog"

// NewestFormat is the newest format that this code reads in a cluster's log and
// snapshots. A cluster uses a format only once all its members read it.
const NewestFormat = 2

// Format returns the oldest format whose machines can apply c, or 0 if this one
// cannot. Every new kind and op must be given its format here: a cluster proposes
// no command without one.
func (c *Command) Format() uint32 {
	switch c.Kind {
	case WRITE, NUMBERED_WRITE:
		switch kvprog.KVOp(c.Write.Op) {
		case kvprog.KV_OP_NONE, kvprog.KV_OP_PUT, kvprog.KV_OP_APPEND, kvprog.KV_OP_DELETE, kvprog.KV_OP_CREATE, kvprog.KV_OP_SWAP:
			return 1
		}
	case RENEW, OPEN, CLOSE, RESERVE_IDS, TICK:
		return 1
	}
	return 0
}
