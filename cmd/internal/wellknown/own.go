package wellknown

import (
	"math"

	"github.com/hapax-rpc/hapax/internal/envelope"
	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/oncrpc"
)

// A second KV_NEXT_ID leaves a gap, and a second open leaves a session to expire.
// Both programs allow for that, so these count as reads.
var kvRules = table{}.
	add("KV_GET KV_SESSION_GET KV_LIST", Reads, kvResults, name).
	add("KV_PUT KV_APPEND KV_DELETE KV_CREATE KV_SWAP", Changes, kvResults, name).
	add("KV_NEXT_ID KV_SESSION_OPEN KV_SESSION_RENEW", Reads, kvResults).
	add("KV_STATS", Reads, nil).
	add("KV_CLERK_GET", Reads, kvResults, clerk, name).
	add("KV_CLERK_WRITE", Changes, kvResults, clerk, kvWrite).
	add("KV_SESSION_WRITE", Changes, kvResults, kvSlot, kvWrite).
	add("KV_SESSION_CLOSE", Changes, kvResults)

var kvWrites = map[kvprog.KVOp]*operation{
	kvprog.KV_OP_NONE:   {"NONE", Changes, nil},
	kvprog.KV_OP_PUT:    {"PUT", Changes, layout{name}},
	kvprog.KV_OP_APPEND: {"APPEND", Changes, layout{name}},
	kvprog.KV_OP_DELETE: {"DELETE", Changes, layout{name}},
	kvprog.KV_OP_CREATE: {"CREATE", Changes, layout{name}},
	kvprog.KV_OP_SWAP:   {"SWAP", Changes, layout{name}},
}

func kvWrite(c *Call) {
	op := kvWrites[kvprog.KVOp(c.d.Int32())]
	if op != nil && c.d.Err() == nil {
		op.read(c)
	}
}

func clerk(c *Call) {
	slot := Slot{Kind: KVClerk}
	c.d.FixedOpaque(slot.Session[:8])
	slot.Sequence = c.d.Uint64()
	c.d.Uint64() // the ack, which a retry may raise
	c.takeSlot(slot)
}

func kvSlot(c *Call) {
	slot := Slot{Kind: KVSession}
	c.d.FixedOpaque(slot.Session[:])
	slot.Number = c.d.Uint32()
	slot.Sequence = c.d.Uint64()
	c.takeSlot(slot)
}

// kvResults takes KV_UNKNOWN for a refusal, since like them it does not settle a write.
func kvResults(results []byte) Reply {
	code, ok := wordAt(results, 0)
	if !ok {
		return Reply{Essence: results}
	}
	status := kvprog.KVStatus(code)
	reply := Reply{status.String(), Failed, results}
	switch {
	case status == kvprog.KV_OK:
		reply.Outcome = Succeeded
	case status == kvprog.KV_NOENT, status == kvprog.KV_EXIST, status == kvprog.KV_CONFLICT:
		reply.Outcome = AlreadyDone
	case status >= kvprog.KV_USE_TCP:
		reply.Outcome = Refused
	}
	return reply
}

var onceRules = table{}.
	add("ONCE_OPEN ONCE_RENEW", Reads, onceResults).
	add("ONCE_CLOSE", Changes, onceResults).
	add("ONCE_CALL", Unknown, onceResults)

func onceResults(results []byte) Reply {
	code, ok := wordAt(results, 0)
	if !ok {
		return Reply{Essence: results}
	}
	status := envelope.OnceStatus(code)
	reply := Reply{status.String(), Refused, results}
	switch status {
	case envelope.ONCE_OK:
		reply.Outcome = Succeeded
	case envelope.ONCE_FAILED:
		reply.Outcome = Failed
	}
	return reply
}

// OpenCall returns the call inside the arguments of proc, if that is ONCE_CALL.
// Unlike package envelope, it takes arguments that a capture has cut short.
func OpenCall(proc oncrpc.Proc, args []byte) (inner oncrpc.Proc, innerArgs []byte, slot Slot, ok bool) {
	const numbersSize = 36 // up to the inner arguments
	if proc != envelope.Proc(envelope.ONCE_CALL) || len(args) < numbersSize+4 {
		return proc, args, Slot{}, false
	}
	var numbers envelope.OnceCallArgs
	envelope.Decode(args[:numbersSize], &numbers) // it fails after the last number
	slot = Slot{Kind: OnceSession, Session: numbers.Session, Sequence: numbers.Seq}
	return numbers.Inner(), opaqueAt(args, numbersSize), slot, true
}

// OpenReply returns the inner results in those of ONCE_CALL. If there are none,
// it returns false and the envelope's own reply.
func OpenReply(results []byte) (inner []byte, own Reply, ok bool) {
	own = onceResults(results)
	if own.Outcome == Succeeded {
		return opaqueAt(results, 4), Reply{}, true
	}
	return nil, own, false
}

// opaqueAt returns as much as b holds of the opaque at offset.
func opaqueAt(b []byte, offset int) []byte {
	size, ok := wordAt(b, offset)
	if !ok {
		return nil
	}
	data := b[offset+4:]
	return data[:min(len(data), int(min(size, math.MaxInt32)))]
}
