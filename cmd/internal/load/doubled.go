package load

// How many writes ran more than once? A client never sees the reply that was lost, so
// it has to look at what the writes left behind:
//
//  1. Every change takes the store's next revision. If the revision rose by as many as
//     the writes that got KV_OK, no write ran twice.
//  2. An append leaves its value in the key each time that it runs. If the values carry
//     marks, reading the keys gives the exact count.
//  3. Any other write leaves no trace of an earlier run. The surplus of revisions is then
//     shared among the writes that were sent more than once. That is an estimate: another
//     client's write looks the same as a second run.

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/oncrpc"
)

// MarkSize is the least ValueSize at which appends are counted exactly.
const MarkSize = 24

// A witness gathers the evidence during a run.
type witness struct {
	before counters
	tag    string        // tells this run's marks from those that earlier runs left
	marked []atomic.Bool // for each key, whether it has marks; nil if they would not give the count

	mu       sync.Mutex
	changes  int64           // writes that got KV_OK
	revision uint64          // the highest that they brought
	resent   map[int64]int64 // writes, by their number of retransmissions
}

// counters are the server's.
type counters struct {
	revision, cacheMisses uint64
	err                   error
}

func newWitness(c Config, keys int) *witness {
	w := &witness{resent: map[int64]int64{}}
	if c.CountDoubled && c.Mix.onlyAppends() && (c.ValueSize >= MarkSize || c.History != nil) {
		w.marked = make([]atomic.Bool, keys)
		if c.History == nil { // a history's keys are fresh
			w.tag = rand.Text()[:6]
		}
	}
	return w
}

// countCopies is the interceptor of the measured clients.
func (w *witness) countCopies(ctx context.Context, request *oncrpc.Request, next oncrpc.SendFunc) error {
	err := next(ctx, request)
	if request.Sends > 1 && isWrite(request.Proc) {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.resent[int64(request.Sends-1)]++
	}
	return err
}

func isWrite(proc oncrpc.Proc) bool {
	switch proc.Version {
	case kvprog.KV_V1:
		return kvprog.KV_PUT <= proc.Procedure && proc.Procedure <= kvprog.KV_SWAP
	case kvprog.KV_V2:
		return proc.Procedure == kvprog.KV_CLERK_WRITE
	}
	return proc.Procedure == kvprog.KV_SESSION_WRITE
}

func (w *witness) addChanges(changes int64, revision uint64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.changes += changes
	w.revision = max(w.revision, revision)
}

func (r *run) readCounters(ctx context.Context, client *kvprog.Client) counters {
	ctx, cancel := context.WithTimeout(ctx, r.Timeout)
	defer cancel()
	stats, err := client.ServerStats(ctx)
	if err != nil {
		return counters{err: fmt.Errorf("the server gave no counters (%w)", err)}
	}
	var c counters
	for _, counter := range stats.Counters {
		switch counter.Name {
		case "revision":
			c.revision = counter.Value
		case "drc_misses":
			c.cacheMisses = counter.Value
		}
	}
	return c
}

// countDoubled completes result. The callers have ended.
func (r *run) countDoubled(ctx context.Context, client *kvprog.Client, result *Result) {
	w := r.witness
	after := r.readCounters(ctx, client)
	result.Cached = after.cacheMisses > w.before.cacheMisses
	// The node of a cluster that gives the counters may be behind.
	surplus := int64(max(after.revision, w.revision)-w.before.revision) - w.changes

	var doubled int64
	switch {
	case w.before.err != nil:
		result.Doubt = w.before.err
	case after.err != nil:
		result.Doubt = after.err
	case surplus < 0:
		result.Doubt = errors.New("the store has lost changes, as at a restart without --data")
	case surplus == 0, w.changes+result.Unknown == 0 && len(w.resent) == 0:
	case w.marked != nil:
		doubled, result.Doubt = r.readMarks(ctx, client)
	case result.Unknown > 0:
		result.Doubt = errors.New("some writes have an unknown outcome; --mix append gives a count")
	default:
		doubled, result.Doubt = share(surplus, w.resent)
		result.Estimated = result.Doubt == nil
	}
	if result.Doubt == nil {
		result.Doubled = &doubled
	}
}

// readMarks counts the marks that are in their key more than once.
func (r *run) readMarks(ctx context.Context, client *kvprog.Client) (int64, error) {
	var doubled atomic.Int64
	reads, ctx := errgroup.WithContext(ctx)
	reads.SetLimit(asideCalls)
	for i, key := range r.keys {
		if !r.witness.marked[i].Load() || ctx.Err() != nil {
			continue
		}
		reads.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, r.Timeout)
			defer cancel()
			entry, err := client.Get(ctx, key)
			if err != nil && err != kvprog.KV_NOENT {
				return fmt.Errorf("reading %s: %w", key, err)
			}
			doubled.Add(repeatedMarks(entry.Value, r.witness.tag))
			return nil
		})
	}
	err := reads.Wait()
	return doubled.Load(), err
}

func repeatedMarks(value []byte, tag string) (repeated int64) {
	seen := map[string]int{}
	for _, rest := range bytes.Split(value, []byte("["+tag))[1:] {
		mark, _, _ := bytes.Cut(rest, []byte("]"))
		seen[string(mark)]++
		if seen[string(mark)] == 2 {
			repeated++
		}
	}
	return repeated
}

// share returns how many writes the surplus runs fell on. Each surplus run is due to one
// retransmission, and it takes all retransmissions to be equally likely.
func share(surplus int64, resent map[int64]int64) (doubled int64, err error) {
	var copies int64
	for each, count := range resent {
		copies += each * count
	}
	if surplus > copies {
		return 0, fmt.Errorf("%d changes came from other clients or from copies that the network made; --mix append gives a count", surplus-copies)
	}
	var expected float64
	for each, count := range resent {
		spared := 1.0 // the chance that none of a write's retransmissions is among the surplus
		for i := range each {
			spared *= float64(max(copies-surplus-i, 0)) / float64(copies-i)
		}
		expected += float64(count) * (1 - spared)
	}
	return int64(math.Round(expected)), nil
}
