package main

import (
	"context"
	"sync"
	"time"

	"github.com/hapax-rpc/hapax/oncrpc"
)

// An instrument is a CoreV1Server.
type instrument struct {
	UnimplementedCoreV1Server

	mu       sync.Mutex    // guards these fields, and those of every session
	holder   *session      // who has the lock, if anyone
	unlocked chan struct{} // closed when the holder gives it up
	lastLink LinkID
	volts    float64
}

// A session is what the instrument knows of one connection, which may have one link.
type session struct {
	conn       *oncrpc.Conn
	link       *link
	interrupts *oncrpc.Client // the interrupt channel, if there is one
}

type link struct {
	id            LinkID
	input, output []byte
	wantsService  bool
	srq           SrqArgs
}

type sessionKey struct{}

// sessionOf takes a handler's context, or a connection's.
func sessionOf(ctx context.Context) *session { return ctx.Value(sessionKey{}).(*session) }

func (in *instrument) connected(ctx context.Context, conn *oncrpc.Conn) (context.Context, error) {
	return context.WithValue(ctx, sessionKey{}, &session{conn: conn}), nil
}

// disconnected runs after the connection's last handler, so none can take the lock again.
func (in *instrument) disconnected(conn *oncrpc.Conn) {
	in.mu.Lock()
	defer in.mu.Unlock()
	s := sessionOf(conn.Context())
	in.unlock(s)
	s.closeInterrupts()
}

// awaitTurn waits until no other session has the lock. The caller holds in.mu,
// which is released during the wait.
func (in *instrument) awaitTurn(s *session, flags int32, milliseconds uint32) ErrorCode {
	if flags&FLAG_WAIT_FOR_LOCK == 0 {
		milliseconds = 0
	}
	// The connection's context ends when the controller goes. A handler's own does not.
	ctx, cancel := context.WithTimeout(s.conn.Context(), time.Duration(milliseconds)*time.Millisecond)
	defer cancel()
	for in.holder != nil && in.holder != s {
		if ctx.Err() != nil {
			return LOCKED_BY_ANOTHER
		}
		unlocked := in.unlocked
		in.mu.Unlock()
		select {
		case <-unlocked:
		case <-ctx.Done():
		}
		in.mu.Lock()
	}
	return NO_ERROR
}

// use returns the caller's link, once it is the caller's turn.
func (in *instrument) use(s *session, id LinkID, flags int32, milliseconds uint32) (*link, ErrorCode) {
	if !s.has(id) {
		return nil, INVALID_LINK
	}
	if code := in.awaitTurn(s, flags, milliseconds); code != NO_ERROR {
		return nil, code
	}
	if !s.has(id) { // it was destroyed during the wait
		return nil, INVALID_LINK
	}
	return s.link, NO_ERROR
}

func (s *session) has(id LinkID) bool { return s.link != nil && s.link.id == id }

func (in *instrument) lock(s *session) {
	if in.holder == nil {
		in.holder = s
		in.unlocked = make(chan struct{})
	}
}

func (in *instrument) unlock(s *session) ErrorCode {
	if in.holder != s {
		return NO_LOCK_HELD
	}
	in.holder = nil
	close(in.unlocked)
	return NO_ERROR
}

func (in *instrument) CreateLink(ctx context.Context, _ *oncrpc.Call, arg LinkArgs) (LinkResult, error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	s := sessionOf(ctx)
	if arg.Lock {
		if code := in.awaitTurn(s, FLAG_WAIT_FOR_LOCK, arg.LockTimeout); code != NO_ERROR {
			return LinkResult{Error: code}, nil
		}
	}
	if s.link != nil {
		return LinkResult{Error: OUT_OF_RESOURCES}, nil
	}
	if arg.Lock {
		in.lock(s)
	}
	in.lastLink++
	s.link = &link{id: in.lastLink}
	return LinkResult{Link: s.link.id, MaxWrite: maxMessage}, nil
}

func (in *instrument) DestroyLink(ctx context.Context, _ *oncrpc.Call, id LinkID) (ErrorCode, error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	s := sessionOf(ctx)
	if !s.has(id) {
		return INVALID_LINK, nil
	}
	in.unlock(s)
	s.link = nil
	return NO_ERROR, nil
}

func (in *instrument) DeviceLock(ctx context.Context, _ *oncrpc.Call, arg LockArgs) (ErrorCode, error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	s := sessionOf(ctx)
	_, code := in.use(s, arg.Link, arg.Flags, arg.LockTimeout)
	if code == NO_ERROR {
		in.lock(s)
	}
	return code, nil
}

func (in *instrument) DeviceUnlock(ctx context.Context, _ *oncrpc.Call, id LinkID) (ErrorCode, error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	s := sessionOf(ctx)
	if !s.has(id) {
		return INVALID_LINK, nil
	}
	return in.unlock(s), nil
}
