// Package lab runs retransmission experiments on the real server, proxy and
// client, over loopback sockets, and reports what it observed.
//
// An experiment waits for events rather than for time to pass, and its network
// drops the copies that a client's timer adds. So it ends the same way on any
// machine. The exception is storm, which is about time.
package lab

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
)

// A Scheme is how the server recognises a repeated write.
type Scheme string

// The schemes. None is version 1 of the program with its cache turned off, and Stored
// is version 1 with its cache kept with the data.
const (
	None    Scheme = "none"
	DRC     Scheme = "drc"
	Clerk   Scheme = "clerk"
	Session Scheme = "session"
	Stored  Scheme = "drc-store"
)

// Schemes lists them in the order of the table's columns.
var Schemes = []Scheme{None, DRC, Clerk, Session, Stored}

// An experiment is a question, and the trials that answer it.
type experiment struct {
	name, title string
	inTable     bool // it is a row of the table, with a trial for each scheme
	onlyByName  bool
	trials      []trial
}

// A trial is one run of an experiment, and how it should end.
type trial struct {
	scheme       Scheme
	variant      string
	perform      func(*run)
	executed     int // or anyNumber
	linearizable bool
	why          string
	cure         string // the variant that puts right what this one shows going wrong
}

// cureOf returns the trial that puts t right, if t goes wrong. Among trials that
// differ only in their scheme, that is the first one that stays linearizable.
func (e experiment) cureOf(t trial) (cure trial, wrong bool) {
	if t.linearizable && t.cure == "" {
		return trial{}, false
	}
	return e.trials[slices.IndexFunc(e.trials, func(other trial) bool { return other.linearizable && other.variant == t.cure })], true
}

const anyNumber = -1

var experiments = []experiment{
	lostReply, duplicate, lateCopy, newPort, newXID, eviction, crash, expiry,
	xidCollision, exclusiveCreate, ids, stamps, quorumRead, storm, chaos, failover, clusterChaos,
}

// Names returns each experiment's name and title, with a tab between them.
func Names() []string {
	var names []string
	for _, e := range experiments {
		names = append(names, e.name+"\t"+e.title)
	}
	return names
}

// Config says what to run.
type Config struct {
	Name       string // empty for all but the cluster's
	Scheme     Scheme // empty for all
	Seed       uint64
	Out        string // a directory for histories, captures and the report, or empty
	Executable string // the hapax command, for servers that are to be killed
	Progress   func(done, total int)
}

// A Result is what one run observed.
type Result struct {
	Experiment   string `json:"experiment"`
	Scheme       Scheme `json:"scheme"`
	Variant      string `json:"variant,omitempty"`
	Sent         int    `json:"sent"`     // copies of the write under study that reached a server
	Executed     int    `json:"executed"` // how often it ran
	Linearizable bool   `json:"linearizable"`
	Unknown      bool   `json:"unknown"` // its client was told that it cannot know the outcome
	AsExpected   bool   `json:"as_expected"`
	Observed     string `json:"observed"`
	Why          string `json:"why"` // or what was unexpected

	diagram diagram
	census  census
}

// Results are in the order of the experiments and of their trials.
type Results []Result

// AsExpected reports whether every run ended as it should, violations included.
func (rs Results) AsExpected() bool {
	return !slices.ContainsFunc(rs, func(r Result) bool { return !r.AsExpected })
}

// parallelRuns is enough to hide the runs that mostly wait, such as for a lease.
const parallelRuns = 8

// Run runs the experiments. An error means that one could not be carried out.
func Run(ctx context.Context, config Config) (Results, error) {
	chosen, err := config.choose()
	if err != nil {
		return nil, err
	}
	if config.Out != "" {
		if err := os.MkdirAll(config.Out, 0o777); err != nil {
			return nil, err
		}
	}
	results, finished := make(Results, len(chosen)), make(chan struct{}, len(chosen))
	group, running := errgroup.WithContext(ctx)
	group.SetLimit(parallelRuns)
	for i, c := range chosen {
		group.Go(func() (err error) {
			results[i], err = attempt(running, config, c)
			finished <- struct{}{}
			if config.Progress != nil {
				config.Progress(len(finished), len(chosen))
			}
			return err
		})
	}
	err = group.Wait()
	if ctx.Err() != nil {
		return nil, errors.New("interrupted")
	}
	if err != nil {
		return nil, err
	}
	if config.Out != "" {
		err = results.writeReport(config)
	}
	return results, err
}

type choice struct {
	experiment string
	trial
}

func (c Config) choose() ([]choice, error) {
	var chosen []choice
	var names, schemes []string
	for _, e := range experiments {
		names = append(names, e.name)
		if c.Name == "" && e.onlyByName || c.Name != "" && !strings.EqualFold(c.Name, e.name) {
			continue
		}
		for _, t := range e.trials {
			schemes = append(schemes, string(t.scheme))
			if c.Scheme == "" || c.Scheme == t.scheme {
				chosen = append(chosen, choice{e.name, t})
			}
		}
	}
	switch {
	case schemes == nil:
		return nil, fmt.Errorf("no experiment is named %q: want one of %s", c.Name, strings.Join(names, ", "))
	case chosen == nil:
		return nil, fmt.Errorf("%s runs under the scheme %s only: leave out --scheme", c.Name, strings.Join(slices.Compact(schemes), ", "))
	}
	return chosen, nil
}
