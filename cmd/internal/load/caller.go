package load

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/hapax-rpc/hapax/cmd/internal/history"
	"github.com/hapax-rpc/hapax/kvprog"
)

// listLimit is the size of the page that a list asks for.
const listLimit = 10

// A caller makes one call at a time.
type caller struct {
	*run
	client *kvprog.Client
	number int
	random *rand.Rand
	value  []byte
	writes int

	changes    int64  // writes that got KV_OK
	lastChange uint64 // the revision of the latest

	// The last revision seen, so that some swaps succeed.
	seenKey      string
	seenRevision uint64
}

func newCaller(r *run, client *kvprog.Client, index int) *caller {
	number := r.FirstClient + index
	return &caller{run: r, client: client, number: number, random: rand.New(rand.NewPCG(r.Seed, uint64(number))), value: r.filler}
}

func (c *caller) call(ctx context.Context, next schedule) {
	pick := c.Mix.picker(c.random)
	ctx = context.WithoutCancel(ctx)
	defer func() { c.witness.addChanges(c.changes, c.lastChange) }()
	for due, ok := next(); ok; due, ok = next() {
		op := c.choose(pick())
		if c.History != nil {
			op = c.History.Begin(op)
		}
		err := c.perform(ctx, &op)
		c.tally.add(time.Since(due), err)
		if err == nil && changes(op.Kind) {
			c.changes++
			c.lastChange = op.Revision
		}
		if status, telling := statusOf(err); telling && c.History != nil {
			op.Status = status
			c.History.End(op)
		}
	}
}

func (c *caller) choose(kind history.Kind) history.Op {
	key := c.random.IntN(len(c.keys))
	op := history.Op{Client: c.number, Kind: kind, Key: c.keys[key]}
	switch kind {
	case history.ID:
		op.Key = ""
	case history.List:
		op.Prefix = c.Prefix
		op.After = op.Key
		op.Key = ""
	case history.Swap:
		if c.seenKey != "" {
			op.Key = c.seenKey
			op.Expect = c.seenRevision
		}
		fallthrough
	case history.Put, history.Append, history.Create:
		if c.witness.marked != nil {
			c.witness.marked[key].Store(true)
		}
		if c.History != nil || c.witness.marked != nil {
			c.markValue()
		}
		if c.History != nil {
			op.Value = string(c.value)
		}
	}
	return op
}

// markValue makes the next value differ from all others, which shows a write that ran twice.
func (c *caller) markValue() {
	c.writes++
	mark := fmt.Appendf(make([]byte, 0, c.ValueSize), "[%s%d.%d]", c.witness.tag, c.number, c.writes)
	c.value = append(mark, c.filler[min(len(mark), c.ValueSize):]...)
}

// perform makes op's call and fills in what it returned.
func (c *caller) perform(ctx context.Context, op *history.Op) (err error) {
	ctx, cancel := context.WithTimeout(ctx, c.Timeout)
	defer cancel()
	var entry kvprog.KVEntry
	switch op.Kind {
	case history.Get:
		entry, err = c.client.Get(ctx, op.Key)
	case history.Put:
		entry, err = c.client.Put(ctx, op.Key, c.value)
	case history.Append:
		entry, err = c.client.Append(ctx, op.Key, c.value)
	case history.Delete:
		entry, err = c.client.Delete(ctx, op.Key)
	case history.Create:
		entry, err = c.client.Create(ctx, op.Key, c.value, kvprog.KVVerifier{})
	case history.Swap:
		entry, err = c.client.Swap(ctx, op.Key, op.Expect, c.value)
	case history.ID:
		op.ID, err = c.client.NextID(ctx)
	case history.List:
		var page kvprog.KVPage
		page, err = c.client.List(ctx, op.Prefix, op.After, listLimit)
		for _, key := range page.Keys {
			op.Keys = append(op.Keys, string(key))
		}
		op.More = page.More
	default:
		return fmt.Errorf("unknown operation %q", op.Kind)
	}
	op.Revision = entry.Revision
	if op.Revision != 0 {
		c.seenKey = op.Key
		c.seenRevision = op.Revision
	}
	if c.History != nil {
		op.Result = string(entry.Value)
	}
	return err
}

// statusOf returns a history's status for err, or false if the call changed
// nothing and saw nothing.
func statusOf(err error) (status string, telling bool) {
	if verdict, ok := err.(kvprog.KVStatus); ok {
		return verdict.String(), true
	}
	if errors.Is(err, kvprog.ErrUnknownOutcome) {
		return history.StatusUnknown, true
	}
	return "", err == nil
}
