// Package calllog logs a line for each call that a server answers, copies included.
//
// A line has the message "call" and the fields peer, xid, procedure, status,
// outcome and took, and principal if an authenticator has named the caller.
// It holds no arguments or results.
package calllog

import (
	"context"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/oncrpc/internal/label"
)

// backlog is how many lines may wait for a slow logger.
const backlog = 8192

// A Log is an [oncrpc.Observer] that logs each call. It never holds a call up:
// when 8,192 lines wait for the logger, it leaves lines out and says how many.
type Log struct {
	// Status, unless it is nil, names the program's own status in the results of a
	// successful call. "" stands for SUCCESS. Set it before the server starts.
	Status func(*oncrpc.Exchange) string

	names   map[oncrpc.Proc]string
	lines   chan slog.Record
	leftOut atomic.Int64
	stop    context.CancelFunc
	stopped chan struct{}
}

// New starts a Log. Its lines have the level Info, and are written whatever the
// logger's level is. A nil logger means [slog.Default].
//
// The generator writes a table of names for each program. A procedure that is in
// none of them appears as its three numbers.
func New(logger *slog.Logger, names ...map[oncrpc.Proc]string) *Log {
	if logger == nil {
		logger = slog.Default()
	}
	ctx, stop := context.WithCancel(context.Background())
	l := &Log{names: label.Merge(names), lines: make(chan slog.Record, backlog), stop: stop, stopped: make(chan struct{})}
	go l.write(ctx, logger.Handler())
	return l
}

// Observe queues a line.
func (l *Log) Observe(e *oncrpc.Exchange) {
	name, known := l.names[e.Proc]
	if !known {
		name = e.Proc.String()
	}
	line := slog.NewRecord(e.Answered, slog.LevelInfo, "call", 0)
	line.AddAttrs(
		slog.String("peer", e.Peer.String()),
		slog.String("xid", fmt.Sprintf("0x%08x", e.XID)),
		slog.String("procedure", name),
		slog.String("status", label.Status(e, l.Status)),
		slog.String("outcome", label.Outcome(e)),
		slog.Duration("took", e.Answered.Sub(e.Received)),
	)
	if e.Principal != "" {
		line.AddAttrs(slog.String("principal", e.Principal))
	}
	select {
	case l.lines <- line:
	default:
		l.leftOut.Add(1)
	}
}

// Closed does nothing.
func (*Log) Closed(oncrpc.Peer) {}

// Close returns when all queued lines have gone to the logger. Call it when the server has
// stopped.
func (l *Log) Close() {
	l.stop()
	<-l.stopped
}

func (l *Log) write(running context.Context, out slog.Handler) {
	defer close(l.stopped)
	for running.Err() == nil || len(l.lines) > 0 {
		select {
		case line := <-l.lines:
			out.Handle(context.Background(), line)
		case <-running.Done():
		}
		if n := l.leftOut.Swap(0); n > 0 {
			notice := slog.NewRecord(time.Now(), slog.LevelInfo, "the call log fell behind", 0)
			notice.AddAttrs(slog.Int64("left_out", n))
			out.Handle(context.Background(), notice)
		}
	}
}
