package lab

import (
	"fmt"
	"slices"
	"strings"

	"github.com/hapax-rpc/hapax/cmd/internal/history"
)

var ids = experiment{name: "ids", title: "ids across a crash, and across servers", trials: []trial{
	{scheme: DRC, variant: "shards", perform: idsFromShards, cure: "one-counter",
		why: "Each server, or shard, has a prefix of its own: here 1000 or 2000. That makes ids unique with no coordination. But nothing orders one server's ids against the other's."},
	{scheme: DRC, variant: "one-counter", perform: idsFromOneCounter, linearizable: true,
		why: "Every id comes from one server's counter, so a later id is a higher one, whoever asks. The price is that all clients depend on that server."},
	{scheme: DRC, variant: "crash", perform: idsAcrossCrash, linearizable: true,
		why: "The server reserves ids in batches. The end of a batch is on the disk before its first id is handed out. A restart skips the rest: a gap, never a repeat."},
}}

var nextID = history.Op{Kind: history.ID}

func idsAcrossCrash(r *run) {
	server := r.mortal("--id-batch", "5")
	c := r.client(clientLane, r.proxy("", server.address))
	got := []uint64{c.do(nextID).ID, c.do(nextID).ID, c.do(nextID).ID}
	server.crash()
	got = append(got, c.do(nextID).ID, c.do(nextID).ID)
	r.observe("With a batch of 5 the ids were %s, then a crash, then %s.", join(got[:3], ", "), join(got[3:], ", "))
	r.expect(slices.Equal(got, []uint64{1, 2, 3, 6, 7}), "the ids are not 1, 2, 3, 6, 7")
}

func idsFromOneCounter(r *run) {
	server := r.usualServer("server")
	a, b := r.client("client A", server), r.client("client B", server)
	got := []uint64{a.do(nextID).ID, b.do(nextID).ID, a.do(nextID).ID, b.do(nextID).ID}
	r.observe("One after another, the ids were %s.", join(got, ", "))
}

func idsFromShards(r *run) {
	const shardSize = 1000
	var shards []*client
	for _, name := range []string{"shard 1", "shard 2"} {
		c := r.client(clientLane, r.usualServer(name))
		c.unrecorded = true // The history is of the ids with their prefixes.
		shards = append(shards, c)
	}
	var got []uint64
	for _, shard := range []uint64{1, 2, 1, 2} {
		op := r.recorder.Begin(history.Op{Client: 1, Kind: history.ID})
		op.ID = shard*shardSize + shards[shard-1].do(nextID).ID
		r.recorder.End(op)
		r.net.noteReply(op, clientLane, "id %d", op.ID)
		got = append(got, op.ID)
	}
	r.observe("One after another, the ids were %s.", join(got, ", "))
	r.expect(len(slices.Compact(slices.Sorted(slices.Values(got)))) == len(got), "an id came twice")
}

func join[T any](items []T, separator string) string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = fmt.Sprint(item)
	}
	return strings.Join(texts, separator)
}
