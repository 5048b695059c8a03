package metrics

import (
	"errors"
	"strings"

	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/xdr"
)

// other stands for every name that a peer could otherwise make up.
const other = "other"

type procedure struct {
	name      string
	hasStatus bool // its results begin with a kv_status
}

var procedures = [...][]procedure{
	kvprog.KV_V1: {
		kvprog.KV_NULL:    {"KV_NULL", false},
		kvprog.KV_GET:     {"KV_GET", true},
		kvprog.KV_PUT:     {"KV_PUT", true},
		kvprog.KV_APPEND:  {"KV_APPEND", true},
		kvprog.KV_DELETE:  {"KV_DELETE", true},
		kvprog.KV_CREATE:  {"KV_CREATE", true},
		kvprog.KV_SWAP:    {"KV_SWAP", true},
		kvprog.KV_LIST:    {"KV_LIST", true},
		kvprog.KV_NEXT_ID: {"KV_NEXT_ID", true},
		kvprog.KV_STATS:   {"KV_STATS", false},
	},
	kvprog.KV_V2: {
		kvprog.KV_CLERK_NULL:  {"KV_CLERK_NULL", false},
		kvprog.KV_CLERK_GET:   {"KV_CLERK_GET", true},
		kvprog.KV_CLERK_WRITE: {"KV_CLERK_WRITE", true},
	},
	kvprog.KV_V3: {
		kvprog.KV_SESSION_NULL:  {"KV_SESSION_NULL", false},
		kvprog.KV_SESSION_GET:   {"KV_SESSION_GET", true},
		kvprog.KV_SESSION_WRITE: {"KV_SESSION_WRITE", true},
		kvprog.KV_SESSION_OPEN:  {"KV_SESSION_OPEN", true},
		kvprog.KV_SESSION_RENEW: {"KV_SESSION_RENEW", true},
		kvprog.KV_SESSION_CLOSE: {"KV_SESSION_CLOSE", true},
	},
}

func procedureOf(p oncrpc.Proc) procedure {
	if p.Program != kvprog.KV_PROG || p.Version >= uint32(len(procedures)) || p.Procedure >= uint32(len(procedures[p.Version])) {
		return procedure{name: other}
	}
	return procedures[p.Version][p.Procedure]
}

// statusOf names the reply's kv_status, or else its RPC status, or "none".
func statusOf(e *oncrpc.Exchange) string {
	if refusal, ok := errors.AsType[*oncrpc.Error](e.Err); ok {
		return refusal.Status.String()
	}
	if e.Reply == nil {
		return "none"
	}
	var status kvprog.KVStatus
	if !procedureOf(e.Proc).hasStatus || xdr.Unmarshal(e.Results, &status) != nil {
		return "SUCCESS"
	}
	return status.String()
}

// outcomeOf leaves out the status that follows "refused".
func outcomeOf(e *oncrpc.Exchange) string {
	word, _, _ := strings.Cut(string(e.Outcome), " ")
	return word
}
