//go:build !linux || portable

package poll

import (
	"errors"
	"net"
	"time"
)

// A Stream exists only on Linux.
type Stream struct{}

// NewStream returns nil, so nothing else in this file is ever called.
func NewStream(net.Conn) *Stream { return nil }

func (*Stream) TryRead([]byte) (int, error)        { return 0, errors.ErrUnsupported }
func (*Stream) TryWrite([]byte, bool) (int, error) { return 0, errors.ErrUnsupported }
func (*Stream) LimitUnsent(int)                    {}

// A Set exists only on Linux.
type Set struct{}

func NewSet() (*Set, error)           { return nil, errors.ErrUnsupported }
func (*Set) Add(*Stream, int32) error { return errors.ErrUnsupported }
func (*Set) Pause(*Stream, int32)     {}
func (*Set) Resume(*Stream, int32)    {}
func (*Set) Remove(*Stream)           {}
func (*Set) Try() bool                { return false }
func (*Set) Wait() error              { return errors.ErrUnsupported }
func (*Set) Ready() []int32           { return nil }
func (*Set) Interrupt()               {}
func (*Set) Close()                   {}

// Silence knows nothing here, so a dead connection is left to keep-alive probes and to
// the system's own limit on retransmissions.
func Silence(*net.TCPConn) (silence time.Duration, pending bool) { return 0, false }
