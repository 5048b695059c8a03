// Package ratelog keeps a peer from filling a log by provoking one complaint
// over and over.
package ratelog

import (
	"context"
	"log/slog"
	"sync"
	"time"
)

const (
	burst    = 5 // records with one message that pass in each period
	period   = time.Minute
	maxKinds = 1000 // distinct messages that are counted apart
)

// New returns a handler that passes on to next at most five warnings or errors a
// minute with the same message. The first to pass after a gap has the attribute
// "suppressed", the number left out. Lower levels always pass.
func New(next slog.Handler) slog.Handler {
	if _, ok := next.(*handler); ok {
		return next
	}
	return &handler{next, &limiter{kinds: map[string]*kind{}}}
}

type handler struct {
	slog.Handler
	limiter *limiter
}

func (h *handler) Handle(ctx context.Context, r slog.Record) error {
	if r.Level >= slog.LevelWarn {
		suppressed, ok := h.limiter.allow(r.Message)
		if !ok {
			return nil
		}
		if suppressed > 0 {
			r = r.Clone()
			r.AddAttrs(slog.Int("suppressed", suppressed))
		}
	}
	return h.Handler.Handle(ctx, r)
}

func (h *handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return &handler{h.Handler.WithAttrs(attrs), h.limiter}
}

func (h *handler) WithGroup(name string) slog.Handler {
	return &handler{h.Handler.WithGroup(name), h.limiter}
}

type limiter struct {
	mu    sync.Mutex
	kinds map[string]*kind
	other kind // shared by the messages past maxKinds
}

type kind struct {
	since time.Time
	seen  int
}

func (l *limiter) allow(message string) (suppressed int, ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	k := l.kinds[message]
	if k == nil {
		k = &l.other
		if len(l.kinds) < maxKinds {
			k = new(kind)
			l.kinds[message] = k
		}
	}
	if now := time.Now(); now.Sub(k.since) >= period {
		suppressed = max(k.seen-burst, 0)
		*k = kind{since: now}
	}
	k.seen++
	return suppressed, k.seen <= burst
}
