package machine

import (
	"cmp"
	"strings"

	"github.com/hapax-rpc/hapax/kvprog"
)

// A Reader shows the data at one moment.
type Reader interface {
	// Get appends a key's value to dst, unless it is longer than limit. A missing
	// key has revision 0.
	Get(dst []byte, key string, limit int) (value []byte, _ Info, _ error)
	// Keys yields the keys from first on, in order, until yield returns false.
	Keys(first string, yield func(key string) bool) error
}

// Get answers a GET in at most room bytes. It reuses the memory of r.Value.
func Get(data Reader, key string, room int, r *Result) (err error) {
	status := kvprog.KV_OK
	*r = Result{Value: r.Value[:0]}
	var info Info
	r.Value, info, err = data.Get(r.Value, key, room)
	r.Number = info.Revision
	switch {
	case key == "":
		status = kvprog.KV_INVAL
	case r.Number == 0:
		status = kvprog.KV_NOENT
	case entrySize(info.Size) > room:
		status = r.needsRoom(info.Size)
	}
	r.Status = int32(status)
	return err
}

// List answers a LIST in at most room bytes, with a shorter page if need be.
func List(data Reader, args kvprog.KVListArgs, room int) (kvprog.KVListResult, error) {
	limit := PageLimit(args)
	room -= 12 // the status, the count and "more"

	var page kvprog.KVPage
	prefix, next := string(args.Prefix), string(args.After)+"\x00"
	err := data.Keys(max(prefix, next), func(key string) bool {
		if !strings.HasPrefix(key, prefix) {
			return false
		}
		room -= opaqueSize(len(key))
		if page.More = room < 0 || len(page.Keys) == limit; !page.More {
			page.Keys = append(page.Keys, kvprog.KVKey(key))
		}
		return !page.More
	})
	if page.More && len(page.Keys) == 0 {
		// An empty page would have the client ask for it again, for ever.
		return kvprog.KVListResult{Status: kvprog.KV_USE_TCP}, err
	}
	return kvprog.KVListResult{Page: page}, err
}

// PageLimit is how many keys a LIST may return.
func PageLimit(args kvprog.KVListArgs) int {
	return int(min(cmp.Or(args.Limit, kvprog.KV_MAX_LIST), kvprog.KV_MAX_LIST))
}

// needsRoom refuses a call whose reply would carry a value of n bytes.
func (r *Result) needsRoom(n int) kvprog.KVStatus {
	r.Number = uint64(entrySize(n))
	return kvprog.KV_USE_TCP
}

// entrySize is the length of a kv_result of KV_OK with a value of n bytes.
func entrySize(n int) int { return 4 + 8 + opaqueSize(n) }

func opaqueSize(n int) int { return 4 + (n+3)&^3 }
