package once

import (
	"fmt"
	"time"

	"github.com/hapax-rpc/hapax/internal/callid"
	"github.com/hapax-rpc/hapax/internal/envelope"
	"github.com/hapax-rpc/hapax/xdr"
)

// entryFormat is the first word of a record's data. Every later release must read it.
const entryFormat = 1

// An entry is the data of a record. That of a stock call has only the reply.
type entry struct {
	owner   callid.Digest
	slot    Slot
	outcome envelope.OnceOutcome
}

// record encodes the entry as one of a kind.
func (n *entry) record(kind Kind, used time.Time) *Record {
	var e xdr.Encoder
	e.Reset(make([]byte, 0, 64+len(n.outcome.Results)))
	e.Uint32(entryFormat)
	if kind == KindSession {
		e.FixedOpaque(n.owner[:])
		e.Uint64(n.slot.Seq)
		e.Uint64(n.slot.Digest)
	}
	n.outcome.EncodeXDR(&e)
	return &Record{Used: used, Data: e.Bytes()}
}

// decodeEntry returns the entry in r. Its results are a view of r.Data.
func decodeEntry(kind Kind, r *Record) (entry, error) {
	var d xdr.Decoder
	d.Reset(r.Data)
	d.Borrow()
	if format := d.Uint32(); format != entryFormat {
		return entry{}, fmt.Errorf("a record has format %d, which this release cannot read", format)
	}
	var n entry
	if kind == KindSession {
		d.FixedOpaque(n.owner[:])
		n.slot.Seq = d.Uint64()
		n.slot.Digest = d.Uint64()
	}
	n.outcome.DecodeXDR(&d)
	if d.Err() != nil {
		return entry{}, fmt.Errorf("a record is damaged: %w", d.Err())
	}
	return n, nil
}
