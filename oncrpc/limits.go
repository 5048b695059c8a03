package oncrpc

import (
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

// limits are a Server's fields with their defaults filled in.
type limits struct {
	poll, idle, record             time.Duration
	recordSize                     int
	datagramResults, streamResults int
	conns, calls, buffered         int
	largeReply                     int // what is set aside for a reply of unknown size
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
	l.largeReply = max(min(l.buffered/8, DefaultMaxRecord), 1)
	return l
}

func positiveOr[T int | time.Duration](v, otherwise T) T {
	if v > 0 {
		return v
	}
	return otherwise
}
