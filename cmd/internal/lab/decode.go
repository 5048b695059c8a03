package lab

import (
	"fmt"
	"strings"

	"github.com/hapax-rpc/hapax/cmd/internal/history"
	"github.com/hapax-rpc/hapax/internal/wire"
	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/xdr"
)

// A request is a call of the KV program, as the network reads it.
type request struct {
	client string
	label  string // empty for housekeeping, such as a lease's renewal
	kind   history.Kind
	key    string // of a write
	value  string
}

func (q request) writes() bool { return q.label != "" && q.kind != history.Get && q.kind != history.ID }

func decodeRequest(msg []byte) request {
	call, _ := wire.ParseCall(msg)
	var q request
	var d xdr.Decoder
	d.Reset(call.Cred.Body)
	d.Uint32() // AUTH_SYS has a stamp before the machine name.
	q.client = d.String(wire.MaxAuth)

	var key kvprog.KVKey
	switch version, procedure := call.Version, call.Procedure; {
	case version == kvprog.KV_V2 && procedure == kvprog.KV_CLERK_GET:
		var args kvprog.KVClerkGetArgs
		xdr.Unmarshal(call.Args, &args)
		q.kind = history.Get
		q.label = "GET " + string(args.Key)
	case procedure == kvprog.KV_GET:
		xdr.Unmarshal(call.Args, &key)
		q.kind = history.Get
		q.label = "GET " + string(key)
	case version == kvprog.KV_V2 && procedure == kvprog.KV_CLERK_WRITE:
		var args kvprog.KVClerkWriteArgs
		xdr.Unmarshal(call.Args, &args)
		q.setWrite(args.Write, fmt.Sprint(", seq ", args.Clerk.Seq))
	case version == kvprog.KV_V3 && procedure == kvprog.KV_SESSION_WRITE:
		var args kvprog.KVSlotWriteArgs
		xdr.Unmarshal(call.Args, &args)
		q.setWrite(args.Write, fmt.Sprint(", seq ", args.Seq))
	case version == kvprog.KV_V1 && procedure == kvprog.KV_NEXT_ID:
		q.kind = history.ID
		q.label = "NEXT_ID"
	case version == kvprog.KV_V1:
		// A kv_write is a version 1 procedure's number, and then its arguments.
		var w kvprog.KVWrite
		xdr.Unmarshal(append([]byte{0, 0, 0, byte(procedure)}, call.Args...), &w)
		q.setWrite(w, "")
	}
	return q
}

func (q *request) setWrite(w kvprog.KVWrite, suffix string) {
	key := w.Put.Key + w.Append.Key + w.Create.Key + w.Swap.Key // All but one are empty.
	if key == "" {
		return
	}
	name := strings.TrimPrefix(w.Op.String(), "KV_OP_")
	q.kind = history.Kind(strings.ToLower(name))
	q.key = string(key)
	q.value = string(w.Put.Value) + string(w.Append.Value) + string(w.Create.Value) + string(w.Swap.Value)
	q.label = fmt.Sprintf("%s %s %s%s", name, key, brief(q.value), suffix)
}

// decodeReply reads the reply to a request that has a label.
func (q request) decodeReply(msg []byte) (result kvprog.KVResult, label string) {
	reply, _ := wire.ParseReply(msg)
	if q.kind == history.ID {
		var id kvprog.KVIDResult
		xdr.Unmarshal(reply.Results, &id)
		return kvprog.KVResult{Status: id.Status}, fmt.Sprint(id.ID)
	}
	if xdr.Unmarshal(reply.Results, &result) != nil {
		result.Status = kvprog.KV_UNKNOWN
	}
	switch {
	case result.Status != kvprog.KV_OK:
		return result, result.Status.String()
	case q.kind == history.Get:
		return result, brief(string(result.Entry.Value))
	case q.kind == history.Append:
		return result, "OK, was " + brief(string(result.Entry.Value))
	}
	return result, "OK"
}

// brief quotes the end of a value, which is where appends differ.
func brief(value string) string {
	const keep = 30
	if len(value) > keep {
		value = "…" + value[len(value)-keep:]
	}
	return history.Quote(value)
}
