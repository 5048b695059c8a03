//go:build unix

package chaos

import (
	"crypto/rand"
	"fmt"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/hapax-rpc/hapax/kvprog"
)

func TestKilledWhileInstallingASnapshot(t *testing.T) {
	r := newRig(t, false, "--snapshot-after", "1KiB")
	victim := r.others(r.leader())[0]
	has := func(pattern string) bool {
		found, _ := filepath.Glob(filepath.Join(victim.dir, pattern))
		return len(found) > 0
	}
	// The moment is short, and on a loaded machine can be missed.
	for try := 0; !has("store-new"); try++ {
		if try == 5 {
			t.Fatal("the node was never caught installing a snapshot")
		}
		victim.server.Kill()
		r.outrun(victim)
		old, _ := filepath.Glob(filepath.Join(victim.dir, "store-[0-9]*"))
		r.start(victim)
		for deadline := time.Now().Add(patience / 5); !has("store-new") && has(filepath.Base(slices.Max(old))) && time.Now().Before(deadline); {
			time.Sleep(200 * time.Microsecond)
		}
		victim.server.Kill()
	}
	// The old leader would send the snapshot again. A new one takes the node's word that it has it.
	for _, n := range r.others(victim) {
		n.server.Kill()
		r.start(n)
	}
	r.start(victim)
	r.awaitService(victim)
	r.awaitAgreement()
}

// outrun writes until the others' logs no longer reach back to where a node stopped.
func (r *rig) outrun(absent *node) {
	client := r.client(r.others(absent)...)
	defer client.Close()
	value := make([]byte, 64<<10)
	put := func(i int) {
		rand.Read(value)
		_, err := client.Put(r.soon(), fmt.Sprint("filler", i%32), value)
		r.check(err)
	}
	for i := range 150 {
		put(i)
	}
	// A snapshot leaves up to half of the entries since the last, so it takes two.
	for _, n := range slices.Repeat(r.others(absent), 2) {
		goal := r.counter(n, "raft_last_index")
		r.await("a snapshot", func() bool { put(0); return r.counter(n, "raft_snapshot_index") > goal })
	}
}

func (r *rig) counter(n *node, name string) uint64 {
	client := r.client(n)
	defer client.Close()
	stats, err := client.ServerStats(r.soon())
	r.check(err)
	return stats.Counters[slices.IndexFunc(stats.Counters, func(c kvprog.KVCounter) bool { return c.Name == name })].Value
}
