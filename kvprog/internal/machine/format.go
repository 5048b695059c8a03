package machine

import (
	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/xdr"
)

// NewestFormat is the newest format that this code reads in a cluster's log, a snapshot
// or a backup. A cluster uses a format only once all its members read it.
const NewestFormat = 2

// Format returns the oldest format whose machines can apply c, or 0 if this one
// cannot. Every new kind and op must be given its format here: a cluster proposes
// no command without one.
func (c *Command) Format() uint32 {
	var opFormat uint32
	switch kvprog.KVOp(c.Write.Op) {
	case kvprog.KV_OP_NONE, kvprog.KV_OP_PUT, kvprog.KV_OP_APPEND, kvprog.KV_OP_DELETE, kvprog.KV_OP_CREATE, kvprog.KV_OP_SWAP:
		opFormat = FORMAT
	default:
		return 0
	}
	switch c.Kind {
	case WRITE, NUMBERED_WRITE, RENEW, OPEN, CLOSE, RESERVE_IDS, TICK:
		return max(opFormat, FORMAT)
	case CACHED_WRITE, AGE_CACHE:
		return max(opFormat, CACHE_FORMAT)
	default:
		return 0
	}
}

// An Envelope is a command as it is logged or sent: the number of a format, and then
// the fields that the format has. One of a newer format does not decode.
type Envelope struct {
	Format  uint32
	Command Command
}

// EncodeXDR implements [xdr.Marshaler].
func (v *Envelope) EncodeXDR(e *xdr.Encoder) {
	e.Uint32(v.Format)
	c := &v.Command
	switch v.Format {
	case FORMAT:
		old := Command1{c.Kind, c.Limits, c.Room, c.Client, c.Slot, c.Seq, c.Ack, c.Count, c.Keeper, c.Write}
		old.EncodeXDR(e)
	case CACHE_FORMAT:
		c.EncodeXDR(e)
	default:
		e.Fail(xdr.UnknownArm("envelope", int64(v.Format)))
	}
}

// DecodeXDR implements [xdr.Unmarshaler].
func (v *Envelope) DecodeXDR(d *xdr.Decoder) {
	*v = Envelope{Format: d.Uint32()}
	switch v.Format {
	case FORMAT:
		var old Command1
		old.DecodeXDR(d)
		v.Command = Command{
			Kind: old.Kind, Limits: old.Limits, Room: old.Room, Client: old.Client, Slot: old.Slot,
			Seq: old.Seq, Ack: old.Ack, Count: old.Count, Keeper: old.Keeper, Write: old.Write,
		}
	case CACHE_FORMAT:
		v.Command.DecodeXDR(d)
	default:
		d.Fail(xdr.UnknownArm("envelope", int64(v.Format)))
	}
}
