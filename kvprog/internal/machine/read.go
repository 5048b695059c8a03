package machine

import (
	"strings"

	"github.com/hapax-rpc/hapax/kvprog"
)

// A Reader shows the data at one moment.
type Reader interface {
	// Get appends a key's value to dst. A missing key has revision 0.
	Get(dst []byte, key string) (value []byte, revision uint64, err error)
	// Keys yields the keys from first on, in order, until yield returns false.
	Keys(first string, yield func(key string) bool) error
}

// Get answers a GET in at most room bytes. It reuses the memory of r.Value.
func Get(data Reader, key string, room int, r *Result) (err error) {
	status := kvprog.KV_OK
	*r = Result{Value: r.Value[:0]}
	r.Value, r.Number, err = data.Get(r.Value, key)
	switch {
	case key == "":
		status = kvprog.KV_INVAL
	case r.Number == 0:
		status = kvprog.KV_NOENT
	case entrySize(len(r.Value)) > room:
		status = kvprog.KV_USE_TCP
	}
	r.Status = int32(status)
	return err
}

// List answers a LIST in at most room bytes, with a shorter page if need be.
func List(data Reader, args kvprog.KVListArgs, room int) (kvprog.KVListResult, error) {
	limit := kvprog.KV_MAX_LIST
	if args.Limit != 0 {
		limit = int(min(args.Limit, kvprog.KV_MAX_LIST))
	}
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

// entrySize is the length of a kv_result of KV_OK with a value of n bytes.
func entrySize(n int) int { return 4 + 8 + opaqueSize(n) }

func opaqueSize(n int) int { return 4 + (n+3)&^3 }
