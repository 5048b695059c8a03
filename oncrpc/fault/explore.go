package fault

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"
)

// The limits that a zero in an [Explorer] stands for.
const (
	DefaultMaxRuns    = 1000
	DefaultRunTimeout = 30 * time.Second
)

// An Explorer searches for the faults that break a client. The zero value tries
// every single fault.
type Explorer struct {
	// Depth is the most faults in one run: 2 tries pairs too. Zero means 1.
	Depth int

	// MaxRuns bounds the runs, of every kind. Zero means [DefaultMaxRuns].
	MaxRuns int

	// RunTimeout is how long a run may take before it fails. Zero means [DefaultRunTimeout].
	RunTimeout time.Duration

	// ReservedPort is as in [Config].
	ReservedPort bool

	// Logger gets what each run's proxy logs. Nil discards it.
	Logger *slog.Logger

	// Progress, if not nil, is called between runs with the report so far, and
	// the number of faults, or sets of them, that are known and not yet tried.
	Progress func(report Report, queued int)
}

// A Report is what an [Explorer] found.
type Report struct {
	Runs     int
	Messages int  // calls and replies in the run with no fault
	Complete bool // everything was tried; false if the search ended at MaxRuns or at an error
	Failures []Failure
}

// A Failure is a set of faults under which a run failed, and failed again.
type Failure struct {
	// Rules reproduce the failure, and none of them can be left out. See [ParseRule].
	Rules []string

	// Err is the error of the second run.
	Err error
}

// String returns the rules and the error.
func (f Failure) String() string { return fmt.Sprintf("%q: %v", f.Rules, f.Err) }

// Explore calls run once with the address of a proxy for server that has no
// rules. It then calls run once for each fault at each message that it saw: the
// message is lost, doubled, doubled late or reset, or a call and its retry come
// from different ports.
//
// run makes its calls and returns an error if the outcome is wrong. It resets its
// own state, makes new clients each time, and returns when its context ends. Runs
// do not overlap.
//
// Explore returns an error if run fails with no fault or makes no call, or if ctx
// ends. The report then has what was found before.
func (e *Explorer) Explore(ctx context.Context, server string, run func(ctx context.Context, address string) error) (Report, error) {
	if e.Depth < 0 || e.MaxRuns < 0 || e.RunTimeout < 0 {
		return Report{}, errors.New("an Explorer's Depth, MaxRuns and RunTimeout cannot be negative")
	}
	s := search{Explorer: *e, ctx: ctx, server: server, run: run, queued: map[string]bool{}, passed: map[string]bool{}}
	s.Depth = cmp.Or(e.Depth, 1)
	s.MaxRuns = cmp.Or(e.MaxRuns, DefaultMaxRuns)
	s.RunTimeout = cmp.Or(e.RunTimeout, DefaultRunTimeout)
	err := s.explore()
	if err == errMaxRuns {
		err = nil
	}
	return s.report, err
}

var errMaxRuns = errors.New("no runs are left")

// A search goes breadth first: single faults, then pairs. A run that passes shows
// which messages there are under its faults, retries included, for the next depth.
type search struct {
	Explorer
	ctx    context.Context
	server string
	run    func(context.Context, string) error

	report Report
	queue  []candidate
	cut    bool            // a trace or the queue was too long to keep whole
	queued map[string]bool // by keyOf
	passed map[string]bool
}

type candidate struct {
	rules  []string
	faults int
}

func keyOf(rules []string) string { return strings.Join(slices.Sorted(slices.Values(rules)), "\n") }

func (s *search) explore() error {
	first, err := s.runWith(nil)
	if err != nil {
		return err
	}
	if first.failure != nil {
		return fmt.Errorf("it fails with no fault: %w", first.failure)
	}
	if len(first.steps) == 0 {
		return errors.New("it made no call through the proxy")
	}
	s.report.Messages = first.messages
	s.extend(candidate{}, first)
	for len(s.queue) > 0 {
		s.progress()
		next := s.queue[0]
		s.queue = s.queue[1:]
		if err := s.try(next); err != nil {
			return err
		}
	}
	s.report.Complete = !s.cut
	return nil
}

func (s *search) progress() {
	if s.Progress != nil {
		s.Progress(s.report, len(s.queue))
	}
}

// extend queues each way to add a fault to a run that passed.
func (s *search) extend(c candidate, t *trace) {
	if c.faults == s.Depth {
		return
	}
	s.cut = s.cut || t.messages > len(t.steps)
	for fault := range t.furtherFaults() {
		rules := slices.Clone(c.rules)
		for _, rule := range fault {
			if !slices.Contains(rules, rule) {
				rules = append(rules, rule)
			}
		}
		key := keyOf(rules)
		if s.queued[key] {
			continue
		}
		if len(s.queue) >= s.MaxRuns {
			s.cut = true
			return
		}
		s.queued[key] = true
		s.queue = append(s.queue, candidate{rules, c.faults + 1})
	}
}

func (s *search) try(c candidate) error {
	if s.includesFailure(c.rules) {
		return nil
	}
	t, err := s.runTwiceIfItFails(c.rules)
	if err != nil {
		return err
	}
	if t.failure == nil {
		s.extend(c, t)
		return nil
	}
	// The rules are to blame only if a run without them still passes.
	control, err := s.runTwiceIfItFails(nil)
	if err != nil && err != errMaxRuns {
		return err
	}
	if err == nil && control.failure != nil {
		return fmt.Errorf("after a run with %q, it fails with no fault too, so it does not reset its state or the server has stopped: %w", c.rules, control.failure)
	}
	failure, shrinkErr := s.shrink(Failure{c.rules, t.failure})
	s.report.Failures = append(s.report.Failures, failure)
	return cmp.Or(err, shrinkErr)
}

// includesFailure reports whether some of the rules are known to be enough.
func (s *search) includesFailure(rules []string) bool {
	return slices.ContainsFunc(s.report.Failures, func(f Failure) bool {
		return !slices.ContainsFunc(f.Rules, func(rule string) bool { return !slices.Contains(rules, rule) })
	})
}

// shrink leaves out rules for as long as the run still fails. After an error it
// returns the smallest failure so far.
func (s *search) shrink(f Failure) (Failure, error) {
	for i := range f.Rules {
		fewer := slices.Delete(slices.Clone(f.Rules), i, i+1)
		if s.passed[keyOf(fewer)] {
			continue
		}
		t, err := s.runTwiceIfItFails(fewer)
		if err != nil {
			return f, err
		}
		if t.failure != nil {
			return s.shrink(Failure{fewer, t.failure})
		}
	}
	return f, nil
}

// runTwiceIfItFails returns a trace with a failure only if two runs in a row failed.
func (s *search) runTwiceIfItFails(rules []string) (*trace, error) {
	t, err := s.runWith(rules)
	if err != nil || t.failure == nil {
		return t, err
	}
	return s.runWith(rules)
}

// runWith makes one run, through a proxy of its own. Its error ends the search.
func (s *search) runWith(rules []string) (*trace, error) {
	if s.ctx.Err() != nil {
		return nil, s.ctx.Err()
	}
	if s.report.Runs == s.MaxRuns {
		return nil, errMaxRuns
	}
	t := newTrace()
	proxy, err := Listen("127.0.0.1:0", s.server, Config{Rules: MustParseRules(rules...), Observer: t, ReservedPort: s.ReservedPort, Logger: s.Logger})
	if err != nil {
		return nil, err
	}
	defer proxy.Close()
	ctx, cancel := context.WithTimeout(s.ctx, s.RunTimeout)
	defer cancel()
	s.report.Runs++
	t.failure = s.run(ctx, proxy.Addr().String())
	switch {
	case s.ctx.Err() != nil:
		return nil, s.ctx.Err()
	case ctx.Err() != nil:
		t.failure = fmt.Errorf("timed out after %v: %w", s.RunTimeout, cmp.Or(t.failure, ctx.Err()))
	case t.failure == nil:
		s.passed[keyOf(rules)] = true
	}
	return t, nil
}
