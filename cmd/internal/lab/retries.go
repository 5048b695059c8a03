package lab

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/hapax-rpc/hapax/cmd/internal/history"
	"github.com/hapax-rpc/hapax/drc"
	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/kvprog/kvserver"
	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/oncrpc/fault"
)

// The stories behind the rows of the table.

var appendX = appendTo("k", "x")

// retryWith loses the reply to a write, and has its retry meet the faults.
func (r *run) retryWith(faults ...fault.Fault) {
	c := r.client(clientLane, r.usualServer(""))
	r.net.study(appendX.Value, turn{reply: drop}, turn{call: faults, afterReply: true})
	r.readBack(c, c.do(appendX))
}

// retryAfter loses the reply to a write, and holds its retry during an event.
func (r *run) retryAfter(c *client, write history.Op, event func()) history.Op {
	held, release := r.net.hold("")
	r.net.study(write.Value, turn{reply: drop}, turn{call: held, afterReply: true})
	finish := c.begin(r.ctx, write)
	r.await("the retry", r.net.hasCopies(2))
	event()
	release()
	return finish()
}

// readBack ends a story with what the client was told, and what it then reads.
func (r *run) readBack(c *client, write history.Op) {
	r.await("the replies to both copies", r.net.hasReplies(2))
	r.result.Unknown = write.Pending()
	r.observe("The client %s, and then read %s.", told(write), brief(c.do(get(write.Key)).Result))
}

func told(write history.Op) string {
	switch {
	case write.Pending():
		return "was told that the outcome is unknown"
	case write.Status != history.StatusOK:
		return "was told " + write.Status
	case write.Kind == history.Append:
		return fmt.Sprintf("appended %s, was told that the value had been %s", brief(write.Value), brief(write.Result))
	}
	return "wrote " + brief(write.Value)
}

func copyWhileRunning(r *run) {
	var config kvserver.Config
	if r.scheme == Stored {
		config = r.cached(config, drc.Config{})
	}
	kv, cache := r.store(config), r.cache(drc.Config{})
	var stalled atomic.Bool
	resume := make(chan struct{})
	slow := oncrpc.HandlerFunc(func(ctx context.Context, call *oncrpc.Call) error {
		err := kv.ServeRPC(ctx, call)
		if r.net.hasCopies(1)() && stalled.CompareAndSwap(false, true) {
			select {
			case <-resume:
			case <-ctx.Done():
			}
		}
		return err
	})
	var handler oncrpc.Handler = slow
	if r.scheme == DRC {
		handler = cache.Wrap(slow, kvprog.KV_APPEND)
	}
	c := r.client(clientLane, r.proxy("", r.serve(handler)))
	held, release := r.net.hold("")
	r.net.study(appendX.Value, turn{}, turn{call: held})
	finish := c.begin(r.ctx, appendX)
	r.await("the retry", r.net.hasCopies(2))
	r.await("the write to run", stalled.Load)
	r.net.note(storeLane, "stalls")
	release()
	r.await("the server to take the copy", func() bool { return r.net.hasReplies(1)() || r.scheme == DRC && cache.Stats().Waits > 0 })
	if r.scheme == DRC {
		r.net.note(cacheLane, "the copy waits")
	}
	close(resume)
	r.readBack(c, finish())
	r.net.locked(r.net.diagram.runAtOnce)
}

func copyAfterNewerWrite(r *run) {
	c := r.client(clientLane, r.usualServer(""))
	held, release := r.net.hold("")
	r.net.study("old", turn{call: held}, turn{})
	c.do(put("k", "old"))
	newer := c.do(put("k", "new"))
	release()
	r.readBack(c, newer)
}

func retryAfterOtherCalls(r *run) {
	const entries, others = 16, 64
	c := r.client(clientLane, r.proxy("", r.serve(r.store(r.cached(kvserver.Config{}, drc.Config{MaxEntries: entries})))))
	r.readBack(c, r.retryAfter(c, appendX, func() {
		r.net.banner("the client makes %d other writes; the XID cache holds %d", others, entries)
		r.net.offstage(func() {
			for i := range others {
				c.do(put("other", fmt.Sprint(i)))
			}
		})
	}))
}

func retryAfterSilence(r *run) {
	const ttl, lease = 250 * time.Millisecond, time.Second
	kv := r.store(r.cached(kvserver.Config{Lease: lease}, drc.Config{TTL: ttl}))
	c := r.client(clientLane, r.proxy("", r.serve(kv)))
	write := r.retryAfter(c, appendX, func() {
		r.net.locked(func() { r.net.silent = true })
		r.net.banner("silence, past the TTL of %v and the lease of %v", ttl, lease)
		since := time.Now()
		r.await("the server to forget", func() bool {
			for _, counter := range kv.Counters() {
				if (counter.Name == "clerks" || counter.Name == "sessions" || counter.Name == "drc_stored") && counter.Value > 0 {
					return false
				}
			}
			return time.Since(since) > lease
		})
	})
	r.expect(write.Pending() == (r.scheme == Session), "the client %s", told(write))
	r.readBack(c, write)
}
