// Package progress shows how far long work has come, on a terminal only.
package progress

import (
	"fmt"
	"io"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hapax-rpc/hapax/cmd/internal/terminal"
)

const (
	interval = 200 * time.Millisecond // also the wait before the first line, so quick work shows none
	barWidth = 24
	erase    = "\r\x1b[K"
)

// A Bar is one line that redraws itself. It is safe for concurrent use.
type Bar struct {
	label string
	total int64
	began time.Time
	done  atomic.Int64
	note  atomic.Pointer[string]
	stop  func()
}

// Start begins a bar on w for total units of work, or for an unknown amount if
// total is 0. If w is no terminal, nothing is ever written. Call [Bar.Stop].
func Start(w io.Writer, label string, total int64) *Bar {
	return start(w, terminal.Width(w), label, total)
}

func start(w io.Writer, columns int, label string, total int64) *Bar {
	b := &Bar{label: label, total: total, began: time.Now(), stop: func() {}}
	if columns < 0 {
		return b
	}
	quit := make(chan struct{})
	var drawing sync.WaitGroup
	drawing.Go(func() { b.draw(w, columns, quit) })
	b.stop = sync.OnceFunc(func() { close(quit); drawing.Wait() })
	return b
}

// Add counts n more units as done.
func (b *Bar) Add(n int64) { b.done.Add(n) }

// Set counts n units in all as done.
func (b *Bar) Set(n int64) { b.done.Store(n) }

// Write counts p's bytes as done, for use with [io.TeeReader] and [io.MultiWriter].
func (b *Bar) Write(p []byte) (int, error) {
	b.Add(int64(len(p)))
	return len(p), nil
}

// Note sets the text at the end of the line.
func (b *Bar) Note(text string) { b.note.Store(&text) }

// Stop erases the line. It may be called more than once.
func (b *Bar) Stop() { b.stop() }

func (b *Bar) draw(w io.Writer, columns int, quit <-chan struct{}) {
	tick := time.Tick(interval)
	for {
		select {
		case <-tick:
			line := []rune(terminal.Safe(b.line()))
			if columns > 0 { // a line that wraps cannot be erased
				line = line[:min(len(line), columns-1)]
			}
			fmt.Fprint(w, erase, string(line))
		case <-quit:
			if time.Since(b.began) >= interval {
				fmt.Fprint(w, erase)
			}
			return
		}
	}
}

func (b *Bar) line() string {
	parts := []string{b.label}
	if done := b.done.Load(); b.total > 0 {
		share := min(max(float64(done)/float64(b.total), 0), 1)
		filled := strings.Repeat("=", int(share*barWidth))
		parts = append(parts, fmt.Sprintf("[%-*s] %3d%%", barWidth, filled, int(share*100)))
	} else if done > 0 {
		parts = append(parts, fmt.Sprint(done))
	}
	parts = append(parts, time.Since(b.began).Truncate(time.Second).String())
	if note := b.note.Load(); note != nil {
		parts = append(parts, *note)
	}
	return strings.Join(parts, "  ")
}
