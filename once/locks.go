package once

import (
	"context"
	"errors"
	"sync"
)

var errCrowded = errors.New("too many copies of a call wait for it")

// locks has a lock for each ID. The zero value is ready to use.
type locks struct {
	maxWaiting int // for one lock; 0 is no limit

	mu    sync.Mutex
	inUse map[ID]*lock
}

type lock struct {
	held  chan struct{} // full while the lock is held
	users int           // the holder and those who wait
}

// lock takes the lock of id, and reports whether it had to wait. Only a wait ends with ctx.
func (s *locks) lock(ctx context.Context, id ID) (unlock func(), waited bool, err error) {
	l, isNew := s.join(id)
	if l == nil {
		return nil, false, errCrowded
	}
	if !isNew {
		select {
		case l.held <- struct{}{}:
		case <-ctx.Done():
			s.leave(id, l)
			return nil, true, ctx.Err()
		}
	}
	return func() {
		<-l.held
		s.leave(id, l)
	}, !isNew, nil
}

// join counts the caller among the users of a lock, or returns nil if there are too many.
// A new lock is already held.
func (s *locks) join(id ID) (l *lock, isNew bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if l := s.inUse[id]; l != nil {
		if s.maxWaiting > 0 && l.users > s.maxWaiting {
			return nil, false
		}
		l.users++
		return l, false
	}
	if s.inUse == nil {
		s.inUse = map[ID]*lock{}
	}
	l = &lock{held: make(chan struct{}, 1), users: 1}
	l.held <- struct{}{}
	s.inUse[id] = l
	return l, true
}

func (s *locks) leave(id ID, l *lock) {
	s.mu.Lock()
	defer s.mu.Unlock()
	l.users--
	if l.users == 0 {
		delete(s.inUse, id)
	}
}
