package cluster

import (
	"time"

	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/kvprog/internal/machine"
	"github.com/hapax-rpc/hapax/xdr"
)

// A batch takes no more commands once it has so many bytes of them, or once
// their results might have so many.
const (
	fullCommandBytes = 256 << 10
	fullResultBytes  = 64 << 20

	maxReceiptBytes = fullResultBytes + 2*kvprog.KV_MAX_VALUE
	resultOverhead  = 32
)

// A batch is commands that share a log entry, or reads that share a barrier.
type batch struct {
	commands    xdr.Encoder
	calls       int
	resultBytes int // at most
	deadline    time.Time

	done    chan struct{}
	results []machine.Result
	index   uint64
	err     error
}

// add takes a command, or a read if c is nil.
func (b *batch) add(c *machine.Command) {
	if b.calls++; c == nil {
		return
	}
	(&machine.Envelope{Format: machine.FORMAT, Command: *c}).EncodeXDR(&b.commands)
	if b.resultBytes += resultOverhead; kvprog.KVOp(c.Write.Op) == kvprog.KV_OP_APPEND {
		b.resultBytes += int(min(c.Room, kvprog.KV_MAX_VALUE))
	}
}

func (b *batch) isFull() bool {
	return b.commands.Len() >= fullCommandBytes || b.resultBytes >= fullResultBytes
}

func (b *batch) unpack(receipt Receipt) error {
	if b.index = receipt.Number; b.commands.Len() == 0 {
		return nil
	}
	var d xdr.Decoder
	d.Reset(receipt.Results)
	d.Borrow()
	b.results = make([]machine.Result, b.calls)
	for i := range b.results {
		b.results[i].DecodeXDR(&d)
	}
	return d.Err()
}
