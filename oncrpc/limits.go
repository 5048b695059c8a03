package oncrpc

import (
	"sync/atomic"
	"time"

	"github.com/hapax-rpc/hapax/internal/wire"
	"github.com/hapax-rpc/hapax/oncrpc/internal/datagram"
)

// The defaults of a [Server]'s fields.
const (
	DefaultPoll             = 50 * time.Microsecond
	DefaultMaxRecord        = 2 << 20
	DefaultMaxDatagramReply = 8800 // the size of libtirpc's buffer
	DefaultMaxConns         = 10000
	DefaultMaxCalls         = 4096
	DefaultMaxBuffered      = 128 << 20
	DefaultIdleTimeout      = 30 * time.Minute
	DefaultRecordTimeout    = time.Minute
)

const (
	// maxBacklog is how many bytes of replies may wait for a connection before its
	// further calls are left unread.
	maxBacklog = 256 << 10
	// largeReply is too large to be queued for a connection that has such a backlog.
	largeReply = 16 << 10
	// stallTime is how long a client must take no reply to count as not reading.
	stallTime = time.Second
	// maxRead is the most that is read from a connection at once.
	maxRead = 64 << 10
)

// limits are a Server's fields with their defaults filled in.
type limits struct {
	poll, idle, record             time.Duration
	recordSize                     int
	datagramResults, streamResults int
	conns, calls, buffered         int
	connCalls, connArgs            int
	reservations                   int
}

func limitsOf(s *Server) limits {
	l := limits{
		poll:       positiveOr(s.Poll, DefaultPoll),
		idle:       positiveOr(s.IdleTimeout, DefaultIdleTimeout),
		record:     positiveOr(s.RecordTimeout, DefaultRecordTimeout),
		recordSize: positiveOr(s.MaxRecord, DefaultMaxRecord),
		conns:      positiveOr(s.MaxConns, DefaultMaxConns),
		calls:      positiveOr(s.MaxCalls, DefaultMaxCalls),
		buffered:   positiveOr(s.MaxBuffered, DefaultMaxBuffered),
	}
	if s.Poll < 0 {
		l.poll = 0
	}
	datagramReply := min(positiveOr(s.MaxDatagramReply, DefaultMaxDatagramReply), datagram.MaxSize)
	l.datagramResults = max(datagramReply-wire.SuccessSize, 0)
	l.streamResults = max(l.recordSize, DefaultMaxRecord) - wire.SuccessSize
	l.connCalls, l.connArgs = max(l.calls/4, 1), max(l.buffered/16, 1)
	l.reservations = max(l.buffered/4/DefaultMaxRecord, 1) // results are copied on their way
	return l
}

func positiveOr[T int | time.Duration](v, otherwise T) T {
	if v > 0 {
		return v
	}
	return otherwise
}

// A gauge is a quantity that many goroutines take from and give back.
type gauge struct{ n atomic.Int64 }

func (g *gauge) load() int     { return int(g.n.Load()) }
func (g *gauge) add(n int) int { return int(g.n.Add(int64(n))) }

// take adds n, unless that would pass the limit.
func (g *gauge) take(n, limit int) bool {
	if g.add(n) > limit {
		g.add(-n)
		return false
	}
	return true
}
