package lab

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/hapax-rpc/hapax/cmd/internal/history"
)

const (
	runTimeout   = 2 * time.Minute
	pollInterval = 2 * time.Millisecond
	maxAttempts  = 5
)

// errSpoiled ends a run whose stage fell apart before the fault under study: on
// a stalled machine a short lease can lapse, or a cluster change its leader.
var errSpoiled = errors.New("the server refused the write before the fault could strike")

// A run is a trial in progress. Like a test, it ends at its first error, so that
// an experiment reads as the story that it tells.
type run struct {
	ctx    context.Context
	config Config
	scheme Scheme

	net      *network
	recorder *history.Recorder
	clients  int
	cleanups []func()

	result    Result
	surprises []string
	err       error
}

func attempt(ctx context.Context, config Config, c choice) (Result, error) {
	for attempts := 1; ; attempts++ {
		result, err := carryOut(ctx, config, c)
		if err == nil {
			return result, nil
		}
		if err != errSpoiled || attempts == maxAttempts {
			return result, fmt.Errorf("%s: %w", result.Name(), err)
		}
	}
}

func carryOut(ctx context.Context, config Config, c choice) (Result, error) {
	ctx, cancel := context.WithTimeout(ctx, runTimeout)
	defer cancel()
	var recorded bytes.Buffer
	r := &run{ctx: ctx, config: config, scheme: c.scheme, net: newNetwork(c.scheme), recorder: history.NewRecorder(&recorded)}
	r.result = Result{Experiment: c.experiment, Scheme: c.scheme, Variant: c.variant}

	done := make(chan struct{})
	go func() {
		defer close(done)
		c.perform(r)
	}()
	<-done
	subject, drawn := r.net.finish()
	r.result.Sent = subject.sent
	r.result.Executed = subject.executed
	r.result.diagram = drawn
	for _, cleanup := range slices.Backward(r.cleanups) {
		cleanup()
	}
	if err := cmp.Or(r.err, ctx.Err(), r.recorder.Flush()); err != nil {
		return r.result, err
	}
	ops, err := history.Read(bytes.NewReader(recorded.Bytes()))
	if err != nil {
		return r.result, err
	}
	report := history.Check(ctx, ops)
	r.judge(c.trial, report.Verdict)
	r.result.diagram.blame(report)
	messages := r.net.recording.finish()
	r.result.census = takeCensus(messages, subject)
	if config.Out == "" {
		return r.result, nil
	}
	name := r.result.Name()
	return r.result, errors.Join(
		config.writeFile(name+".jsonl", recorded.Bytes()),
		config.writeFile(name+".svg", []byte(r.result.Diagram().SVG())),
		config.writeFile(name+".pcapng", captureOf(messages)))
}

// writeFile makes a new file in Out, so that all have the same permissions
// whatever an earlier report left there.
func (c Config) writeFile(name string, content []byte) error {
	path := filepath.Join(c.Out, name)
	if err := os.Remove(path); err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return os.WriteFile(path, content, 0o666)
}

func (r *run) judge(t trial, verdict history.Verdict) {
	result := &r.result
	result.Linearizable = verdict == history.Linearizable
	r.expect(t.executed == anyNumber || t.executed == result.Executed, "the write ran %s, not %s", times(result.Executed), times(t.executed))
	r.expect(verdict != history.Undecided && result.Linearizable == t.linearizable, "the history is %s", verdict)
	result.Why = t.why
	result.AsExpected = r.surprises == nil
	if !result.AsExpected {
		result.Why = "Unexpected: " + strings.Join(r.surprises, "; ") + "."
	}
}

// Name is the stem of the run's files.
func (r Result) Name() string {
	return strings.TrimSuffix(fmt.Sprintf("%s-%s-%s", r.Experiment, r.Scheme, r.Variant), "-")
}

// check ends the run if err is not nil. Only the experiment's goroutine may call it.
func (r *run) check(err error) {
	if err != nil {
		r.err = err
		runtime.Goexit()
	}
}

// await waits for an event.
func (r *run) await(event string, happened func() bool) {
	for !happened() {
		if r.net.isSpoiled() {
			r.check(errSpoiled)
		}
		select {
		case <-r.ctx.Done():
			r.check(fmt.Errorf("gave up waiting for %s: %w", event, r.ctx.Err()))
		case <-time.After(pollInterval):
		}
	}
}

func (r *run) atEnd(cleanup func()) { r.cleanups = append(r.cleanups, cleanup) }

// observe adds a sentence to what the run saw.
func (r *run) observe(format string, args ...any) {
	r.result.Observed = strings.TrimSpace(r.result.Observed + " " + fmt.Sprintf(format, args...))
}

// expect makes the run's ending an unexpected one, unless ok.
func (r *run) expect(ok bool, format string, args ...any) {
	if !ok {
		r.surprises = append(r.surprises, fmt.Sprintf(format, args...))
	}
}

func times(n int) string {
	switch n {
	case 1:
		return "once"
	case 2:
		return "twice"
	}
	return fmt.Sprintf("%d times", n)
}
