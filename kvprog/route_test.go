package kvprog

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hapax-rpc/hapax/oncrpc"
)

// answering is a call that takes so long at any node. It gives the statuses in turn, and then KV_OK.
func answering(took time.Duration, statuses ...KVStatus) func(context.Context, *oncrpc.Client) (int, KVStatus, error) {
	var attempts atomic.Int32
	return func(ctx context.Context, _ *oncrpc.Client) (int, KVStatus, error) {
		attempt := int(attempts.Add(1))
		select {
		case <-ctx.Done():
			return attempt, KV_OK, ctx.Err()
		case <-time.After(took):
		}
		if attempt <= len(statuses) {
			return attempt, statuses[attempt-1], nil
		}
		return int(attempts.Load()), KV_OK, nil
	}
}

func TestSlowClusterIsSentNoCopies(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const failover = 100 * time.Millisecond
		r := &route{nodes: make([]node, 2), failover: failover, life: t.Context()}
		for _, step := range []struct {
			what     string
			idle     time.Duration // before the call
			took     time.Duration
			statuses []KVStatus
			attempts int
		}{
			{"a slow refusal", 0, failover * 9 / 10, []KVStatus{KV_BADSESSION}, 1},
			{"the first slow call", 0, 2 * failover, nil, 2},
			{"a quick call", 0, time.Millisecond, nil, 1},
			{"a call that is no slower than the first", 0, 2 * failover, nil, 1},
			{"one that is under three times as slow", 0, 5 * failover, nil, 1},
			{"one that is past the longest wait", 0, 9 * failover, nil, 2},
			{"a slow call after a minute", time.Minute, 2 * failover, nil, 2},
		} {
			time.Sleep(step.idle)
			if attempts, _ := read(t.Context(), r, answering(step.took, step.statuses...)); attempts != step.attempts {
				t.Errorf("%s went to %d nodes, want %d", step.what, attempts, step.attempts)
			}
		}
	})
}

func TestRefusedLargeWriteWaitsLonger(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := &route{nodes: make([]node, 1), life: t.Context()}
		r.reached.Store(true)
		took := func(large bool) time.Duration {
			began := time.Now()
			request[int]{call: answering(0, KV_UNAVAILABLE, KV_UNAVAILABLE), large: large}.send(t.Context(), r)
			return time.Since(began)
		}
		if small, large := took(false), took(true); small > firstPause || large < 4*firstPause {
			t.Errorf("a small write took %v, and a large one %v", small, large)
		}
	})
}
