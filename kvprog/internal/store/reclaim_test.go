package store

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/kvprog/internal/machine"
)

func TestDeletedDataFreesItsDisk(t *testing.T) {
	const keys, size = 40, 100_000
	deleteAll := func(d *Durable) {
		for i := range keys {
			commit(d, write(kvprog.KV_OP_DELETE, fmt.Sprint(i), ""))
		}
	}
	stores := map[string]vfs.FS{}
	start := func(name string) *Durable {
		stores[name] = vfs.NewMem()
		d := must(OpenDurable("/data", Options{FS: stores[name]}))
		for i := range keys {
			commit(d, put(fmt.Sprint(i), noise(i, size)))
		}
		check(d.disk.tables.db.Compact(t.Context(), []byte{0}, []byte{0xff}, false))
		return d
	}

	deleted := start("deleted")
	defer deleted.Close()
	deleteAll(deleted)

	emptied := start("emptied")
	defer emptied.Close()
	for i := range keys {
		commit(emptied, put(fmt.Sprint(i), ""))
	}

	stopped := start("deleted just before a stop")
	deleteAll(stopped)
	check(stopped.Close())
	defer must(OpenDurable("/data", Options{FS: stores["deleted just before a stop"]})).Close()

	stores["replies"] = vfs.NewMem()
	replies := must(OpenDurable("/data", Options{FS: stores["replies"]}))
	defer replies.Close()
	commit(replies, put("k", noise(0, size)))
	for i := range uint64(keys) {
		commit(replies, numberedAppend(machine.ClerkID(i), 1, "k", ""))
	}
	check(replies.disk.tables.db.Compact(t.Context(), []byte{0}, []byte{0xff}, false))
	for i := range uint64(keys) {
		commit(replies, &machine.Command{Kind: machine.RENEW, Client: machine.ClerkID(i), Ack: 1})
	}

	stores["cached replies"] = vfs.NewMem()
	cached := must(OpenDurable("/data", Options{FS: stores["cached replies"]}))
	defer cached.Close()
	commit(cached, put("k", noise(0, size)))
	for i := range uint64(keys) {
		commit(cached, cachedAppend(1, i, "k", ""))
	}
	check(cached.disk.tables.db.Compact(t.Context(), []byte{0}, []byte{0xff}, false))
	commit(cached, &machine.Command{Kind: machine.AGE_CACHE, Count: 100})
	commit(cached, &machine.Command{Kind: machine.AGE_CACHE, Horizon: 100})

	deadline := time.Now().Add(time.Minute)
	for name, fs := range stores {
		for tableBytes(fs) > keys*size/10 {
			if time.Now().After(deadline) {
				t.Errorf("%s: %d bytes stay", name, tableBytes(fs))
				break
			}
			time.Sleep(50 * time.Millisecond)
		}
	}
}

func tableBytes(fs vfs.FS) (n int64) {
	for _, name := range must(fs.List("/data/store-1")) {
		if info, err := fs.Stat("/data/store-1/" + name); err == nil && strings.HasSuffix(name, ".sst") {
			n += info.Size()
		}
	}
	return n
}
