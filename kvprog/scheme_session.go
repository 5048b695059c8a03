package kvprog

import (
	"context"
	"errors"
	"time"

	"github.com/hapax-rpc/hapax/oncrpc"
)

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
			return KVResult{}, err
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
	if m.current.Load() != s {
		return KVResult{}, errSessionGone
	}
	if slot.abandoned {
		if err := m.winBack(ctx, s, slot); err != nil {
			return KVResult{}, err
		}
	}

	began := time.Now()
	answer := m.send(ctx, s, slot.index, slot.seq+1, w)
	if answer.sends > 0 {
		slot.seq, slot.abandoned = slot.seq+1, !answer.settled()
	}
	if answer.err == nil && !answer.settled() {
		m.retire(s)
		// The network may have doubled even a lone transmission, and the twin
		// may have run. But then the session lived a whole lease after it, or
		// until a Close.
		if answer.status == KV_BADSESSION && answer.sends == 1 && elapsed(began) < s.lease/2 && !m.closing.Load() {
			return KVResult{}, errSessionGone
		}
	}
	return answer.result, answer.writeError(ctx)
}

// winBack uses up the number of an abandoned write, unless the write has.
func (m *sessions) winBack(ctx context.Context, s *session, slot *slot) error {
	answer := m.send(ctx, s, slot.index, slot.seq, KVWrite{Op: KV_OP_NONE})
	if answer.err != nil {
		return answer.err
	}
	if !answer.settled() && answer.status != KV_FALSE_RETRY {
		m.retire(s)
		return errSessionGone
	}
	slot.abandoned = false
	return nil
}

func (m *sessions) send(ctx context.Context, s *session, slot uint32, seq uint64, w KVWrite) answer[KVResult] {
	args := KVSlotWriteArgs{Session: s.id, Slot: slot, Seq: seq, Write: w}
	return request[KVResult]{large: w.large(), call: func(ctx context.Context, rpc *oncrpc.Client) (KVResult, KVStatus, error) {
		return withStatus(NewKVV3Client(rpc).KVSessionWrite(ctx, args))
	}}.send(ctx, m.route)
}

// elapsed asks the wall clock too: the monotonic one stops while a machine sleeps.
func elapsed(since time.Time) time.Duration {
	return max(time.Since(since), time.Since(since.Round(0)))
}
