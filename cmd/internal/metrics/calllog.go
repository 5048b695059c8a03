package metrics

import (
	"context"
	"fmt"
	"log/slog"
	"sync/atomic"

	"github.com/hapax-rpc/hapax/oncrpc"
)

// callLogBacklog is how many lines may wait for a slow log.
const callLogBacklog = 8192

// A CallLog is an [oncrpc.Observer] that logs a line a call, without keys or
// values. When the log cannot keep up it leaves lines out, and says how many.
type CallLog struct {
	lines   chan slog.Record
	leftOut atomic.Int64
	stop    context.CancelFunc
	stopped chan struct{}
}

// NewCallLog starts a CallLog. Call Close when the server has stopped.
func NewCallLog(log *slog.Logger) *CallLog {
	ctx, stop := context.WithCancel(context.Background())
	l := &CallLog{lines: make(chan slog.Record, callLogBacklog), stop: stop, stopped: make(chan struct{})}
	go l.write(ctx, log)
	return l
}

// Observe queues a line.
func (l *CallLog) Observe(e *oncrpc.Exchange) {
	name := procedureOf(e.Proc).name
	if name == other {
		name = e.Proc.String()
	}
	line := slog.NewRecord(e.Answered, slog.LevelInfo, "call", 0)
	line.AddAttrs(
		slog.String("peer", e.Peer.String()),
		slog.String("xid", fmt.Sprintf("0x%08x", e.XID)),
		slog.String("procedure", name),
		slog.String("status", statusOf(e)),
		slog.String("outcome", outcomeOf(e)),
		slog.Duration("took", e.Answered.Sub(e.Received)),
	)
	select {
	case l.lines <- line:
	default:
		l.leftOut.Add(1)
	}
}

// Closed does nothing.
func (*CallLog) Closed(oncrpc.Peer) {}

// Close writes the lines that wait.
func (l *CallLog) Close() {
	l.stop()
	<-l.stopped
}

func (l *CallLog) write(ctx context.Context, log *slog.Logger) {
	defer close(l.stopped)
	for ctx.Err() == nil || len(l.lines) > 0 {
		select {
		case line := <-l.lines:
			log.Handler().Handle(ctx, line)
		case <-ctx.Done():
		}
		if n := l.leftOut.Swap(0); n > 0 {
			log.Info("the call log fell behind", "left_out", n)
		}
	}
}
