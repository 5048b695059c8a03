package machine

import (
	"cmp"
	"strings"

	"github.com/hapax-rpc/hapax/kvprog"
)

// A Reader shows the data at one moment.
type Reader interface {
	// Get appends a key's value to dst, unless it is longer than limit. A missing
	// key has revision 0. It grows dst by way of bufpool.
	Get(dst []byte, key string, limit int) (value []byte, _ Info, _ error)
	// Keys yields the keys from first on, in order, until yield returns false.
	Keys(first string, yield func(key string) bool) error
}

// List answers a LIST in at most room bytes, with a shorter page if need be.
func List(data Reader, args kvprog.KVListArgs, room int) (kvprog.KVPage, error) {
	limit := PageLimit(args)
	room -= 12 // the status, the count and "more"

	var page kvprog.KVPage
	prefix, next := string(args.Prefix), string(args.After)+"\x00"
	err := data.Keys(max(prefix, next), func(key string) bool {
		if !strings.HasPrefix(key, prefix) {
			return false
		}
		room -= opaqueSize(len(key))
		page.More = room < 0 || len(page.Keys) == limit
		if !page.More {
			page.Keys = append(page.Keys, kvprog.KVKey(key))
		}
		return !page.More
	})
	return page, err
}

// PageLimit is how many keys a LIST may return.
func PageLimit(args kvprog.KVListArgs) int {
	return int(min(cmp.Or(args.Limit, kvprog.KV_MAX_LIST), kvprog.KV_MAX_LIST))
}
