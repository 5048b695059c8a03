package kvprog

import (
	"context"
	"fmt"
	"net"
	"sync/atomic"
	"time"

	"github.com/hapax-rpc/hapax/oncrpc"
)

// sessions is version 3. It opens a session at the first write, and another
// whenever the server has lost that one.
type sessions struct {
	route   *route
	slots   int
	opening chan struct{} // a lock that a context can stop waiting for
	current atomic.Pointer[session]
	closing atomic.Bool
}

type session struct {
	id           KVSessionID
	lease        time.Duration
	pool         *slotPool
	stopRenewing context.CancelFunc
}

func newSessions(r *route, slots int) *sessions {
	return &sessions{route: r, slots: slots, opening: make(chan struct{}, 1)}
}

// open returns the current session, or a new one.
func (m *sessions) open(ctx context.Context) (*session, error) {
	if s := m.current.Load(); s != nil {
		return s, nil
	}
	select {
	case m.opening <- struct{}{}:
		defer func() { <-m.opening }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if s := m.current.Load(); s != nil {
		return s, nil
	}
	if m.closing.Load() {
		return nil, net.ErrClosed
	}
	result, err := read(ctx, m.route, func(ctx context.Context, rpc *oncrpc.Client) (KVSessionResult, KVStatus, error) {
		result, err := NewKVV3Client(rpc).KVSessionOpen(ctx, uint32(m.slots))
		return result, result.Status, err
	})
	if err != nil {
		return nil, err
	}
	granted := result.Session
	if granted.Slots == 0 || granted.Slots > uint32(m.slots) {
		return nil, fmt.Errorf("the server granted %d slots of %d", granted.Slots, m.slots)
	}
	renewing, stop := context.WithCancel(m.route.life)
	s := &session{granted.ID, time.Duration(granted.LeaseMs) * time.Millisecond, newSlotPool(int(granted.Slots)), stop}
	m.current.Store(s)
	go m.renew(renewing, s)
	return s, nil
}

// retire makes later writes take a new session. It does not close s, in which
// other writes may still settle.
func (m *sessions) retire(s *session) {
	m.current.CompareAndSwap(s, nil)
	s.stopRenewing()
}

// renew tries three times a lease, so two tries may fail.
func (m *sessions) renew(ctx context.Context, s *session) {
	interval := max(s.lease/3, firstPause)
	for tick := time.Tick(interval); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
		try, cancel := context.WithTimeout(ctx, max(interval, time.Duration(len(m.route.nodes))*m.route.failover))
		switch m.tell(try, s, (*KVV3Client).KVSessionRenew) {
		case nil:
			m.freeReplies(try, s)
		case KV_BADSESSION:
			m.retire(s)
		}
		cancel()
	}
}

func (m *sessions) close(ctx context.Context) error {
	m.closing.Store(true)
	s := m.current.Load()
	if s == nil {
		return nil
	}
	m.retire(s)
	if err := m.tell(ctx, s, (*KVV3Client).KVSessionClose); err != KV_BADSESSION {
		return err
	}
	return nil
}

// tell calls a procedure that takes a session and returns a status.
func (m *sessions) tell(ctx context.Context, s *session, procedure func(*KVV3Client, context.Context, KVSessionID) (KVStatus, error)) error {
	_, err := read(ctx, m.route, func(ctx context.Context, rpc *oncrpc.Client) (struct{}, KVStatus, error) {
		status, err := procedure(NewKVV3Client(rpc), ctx, s.id)
		return struct{}{}, status, err
	})
	return err
}
