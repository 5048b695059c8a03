package lab

import "github.com/hapax-rpc/hapax/cmd/internal/history"

var exclusiveCreate = experiment{name: "exclusive-create", title: "a crash comes between a create and its retry", trials: []trial{
	{scheme: DRC, variant: "no-verifier", executed: 1, cure: "verifier",
		perform: contend(func(owner string) history.Op { return history.Op{Kind: history.Swap, Key: "lock", Value: owner} }),
		why:     "A SWAP from revision 0 creates a key only if it is missing. With the cache gone, the retry trips over its own write: A holds the lock, and is told that it does not."},
	{scheme: DRC, variant: "verifier", executed: 1, linearizable: true,
		perform: contend(func(owner string) history.Op { return create("lock", owner, "from "+owner) }),
		why:     "CREATE stores its verifier with the key, on the disk. The retry has the same one and gets the first reply; the rival has another."},
}}

func contend(claim func(owner string) history.Op) func(*run) {
	return func(r *run) {
		server := r.mortal()
		address := r.proxy("", server.address)
		a, b := r.client("client A", address), r.client("rival B", address)
		retry := r.retryAfter(a, claim("A"), server.crash)
		rival := b.do(claim("B"))
		r.expect(rival.Status != history.StatusOK, "the rival took the lock")
		r.observe("A's retry got %s, the rival got %s, and the lock holds %s.", retry.Status, rival.Status, brief(b.do(get("lock")).Result))
	}
}
