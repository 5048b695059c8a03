package kvprog

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hapax-rpc/hapax/oncrpc"
)

// sessions is version 3. It opens a session at the first write, and another
// whenever the server has lost that one.
type sessions struct {
	route   *route
	slots   int
	current atomic.Pointer[session]
	closing atomic.Bool

	mu      sync.Mutex
	opening *opening // nil unless one is under way
}

// An opening is the request for a session. It belongs to the client, and outlasts
// the writes that wait for it. If each of them asked and gave up, a stalled server
// would later grant a session for every one, which no one would use or close.
type opening struct {
	refusal atomic.Pointer[error] // the latest, to tell a write that gives up

	done    chan struct{}
	session *session
	err     error
}

type session struct {
	id           KVSessionID
	lease        time.Duration
	pool         *slotPool
	stopRenewing context.CancelFunc
}

// open returns the current session, or waits for a new one.
func (m *sessions) open(ctx context.Context) (*session, error) {
	if s := m.current.Load(); s != nil {
		return s, nil
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	m.mu.Lock()
	if s := m.current.Load(); s != nil {
		m.mu.Unlock()
		return s, nil
	}
	if m.closing.Load() {
		m.mu.Unlock()
		return nil, net.ErrClosed
	}
	if m.opening == nil {
		m.opening = &opening{done: make(chan struct{})}
		go m.finishOpening(m.opening)
	}
	o := m.opening
	m.mu.Unlock()
	return o.wait(ctx)
}

func (o *opening) wait(ctx context.Context) (*session, error) {
	select {
	case <-o.done:
		return o.session, o.err
	case <-ctx.Done():
	}
	if refusal := o.refusal.Load(); refusal != nil {
		return nil, withRefusals(ctx.Err(), []error{*refusal})
	}
	return nil, ctx.Err()
}

func (m *sessions) finishOpening(o *opening) {
	o.session, o.err = m.askForSession(o)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.opening = nil
	close(o.done)
}

func (m *sessions) askForSession(o *opening) (*session, error) {
	result, err := read(m.route.life, m.route, func(ctx context.Context, rpc *oncrpc.Client) (KVSessionResult, KVStatus, error) {
		result, err := NewKVV3Client(rpc).KVSessionOpen(ctx, uint32(m.slots))
		if refusal := cmp.Or(err, result.Status.err()); refusal != nil {
			o.refusal.Store(&refusal)
		}
		return result, result.Status, err
	})
	if err != nil && m.closing.Load() {
		return nil, net.ErrClosed
	} else if err != nil {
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
	m.mu.Lock()
	m.closing.Store(true)
	o := m.opening
	m.mu.Unlock()
	if o != nil && o.refusal.Load() == nil {
		o.wait(ctx) // a session that is on its way is ours to close
	}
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
