package kvprog

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hapax-rpc/hapax/oncrpc"
)

// largeReply is the longest value that an idle slot may leave on the server.
const largeReply = 4 << 10

// errSessionGone says that a write surely did not run, and needs a new session.
var errSessionGone = errors.New("the session is gone")

func (m *sessions) get(ctx context.Context, key KVKey) (KVResult, error) {
	return read(ctx, m.route, func(ctx context.Context, rpc *oncrpc.Client) (KVResult, KVStatus, error) {
		return withStatus(NewKVV3Client(rpc).KVSessionGet(ctx, key))
	})
}

func (m *sessions) write(ctx context.Context, w KVWrite) (KVResult, error) {
	for wait := time.Duration(0); ; wait = longerPause(wait) {
		s, err := m.open(ctx)
		if err != nil {
			return KVResult{}, fmt.Errorf("the write was not sent, for want of a session: %w", err)
		}
		result, err := m.writeIn(ctx, s, w)
		if err != errSessionGone {
			return result, err
		}
		if err := m.route.pause(ctx, wait); err != nil {
			return KVResult{}, err
		}
	}
}

func (m *sessions) writeIn(ctx context.Context, s *session, w KVWrite) (KVResult, error) {
	slot, err := s.pool.take(ctx)
	if err != nil {
		return KVResult{}, err
	}
	defer s.pool.put(slot)
	return m.writeOn(ctx, s, slot, w)
}

func (m *sessions) writeOn(ctx context.Context, s *session, slot *slot, w KVWrite) (KVResult, error) {
	if m.current.Load() != s {
		return KVResult{}, errSessionGone
	}
	if slot.abandoned {
		if err := m.winBack(ctx, s, slot); err != nil {
			return KVResult{}, err
		}
	}

	began := time.Now()
	outcome := m.send(ctx, s, slot.index, slot.seq+1, w)
	if outcome.sends > 0 {
		slot.seq++
		slot.abandoned = !outcome.settled()
		slot.keepsData = len(outcome.result.Entry.Value) > largeReply
	}
	if outcome.err == nil && !outcome.settled() {
		m.retire(s)
		// The network may have doubled even a lone transmission, and the twin
		// may have run. But then the session lived a whole lease after it, or
		// until a Close.
		if outcome.status == KV_BADSESSION && outcome.sends == 1 && elapsed(began) < s.lease/2 && !m.closing.Load() {
			return KVResult{}, errSessionGone
		}
	}
	return outcome.result, outcome.writeError(ctx)
}

// freeReplies replaces the large replies of idle slots. A renewed session would
// otherwise keep them for ever, and the server's room for replies is shared.
func (m *sessions) freeReplies(ctx context.Context, s *session) {
	var err error
	free := func(slot *slot) { _, err = m.writeOn(ctx, s, slot, KVWrite{Op: KV_OP_NONE}) }
	for range m.slots {
		if !s.pool.borrowKeeper(free) || err != nil {
			return
		}
	}
}

// winBack uses up the number of an abandoned write, unless the write has.
func (m *sessions) winBack(ctx context.Context, s *session, slot *slot) error {
	outcome := m.send(ctx, s, slot.index, slot.seq, KVWrite{Op: KV_OP_NONE})
	if outcome.err != nil {
		return fmt.Errorf("the write was not sent, as an earlier one is unsettled: %w", outcome.err)
	}
	if !outcome.settled() && outcome.status != KV_FALSE_RETRY {
		m.retire(s)
		return errSessionGone
	}
	slot.abandoned = false
	return nil
}

func (m *sessions) send(ctx context.Context, s *session, slot uint32, seq uint64, w KVWrite) outcome[KVResult] {
	args := KVSlotWriteArgs{Session: s.id, Slot: slot, Seq: seq, Write: w}
	return request[KVResult]{large: w.large(), call: func(ctx context.Context, rpc *oncrpc.Client) (KVResult, KVStatus, error) {
		return withStatus(NewKVV3Client(rpc).KVSessionWrite(ctx, args))
	}}.send(ctx, m.route)
}

// elapsed asks the wall clock too: the monotonic one stops while a machine sleeps.
func elapsed(since time.Time) time.Duration {
	return max(time.Since(since), time.Since(since.Round(0)))
}
