// Package load calls a KV server as fast as it answers, or at a fixed rate, and
// measures what comes back.
package load

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hapax-rpc/hapax/cmd/internal/history"
	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/oncrpc"
)

// Defaults, for the zero fields of a Config.
const (
	DefaultKeys    = 1000
	DefaultTimeout = 10 * time.Second
	defaultPrefix  = "hapax-bench/"
)

// A Config describes a run. With neither Duration nor Calls, the run lasts
// until its context ends.
type Config struct {
	Network   string // "tcp" if empty
	Addresses []string
	Dialer    kvprog.Dialer

	Connections int // clients, each with its own socket; at least 1
	Depth       int // calls in flight on each; at least 1
	Mix         Mix // only puts if empty
	Keys        int
	ValueSize   int // with a History, values are long enough to differ
	Seed        uint64

	Duration time.Duration
	Calls    int64
	Rate     int           // calls a second over all connections; 0 for as many as possible
	Timeout  time.Duration // for one call

	// History, if set, gets every call.
	History *history.Recorder
	// Prefix begins every key. If it is empty, a run with a History takes a fresh one.
	Prefix string
	// FirstClient is the history's number for the first caller, for runs that share one.
	FirstClient int
	// CountDoubled fills in Result.Doubled, by reads before and after the run.
	CountDoubled bool
	// AsideRetransmit, if set, gives the calls that are not measured a usual timer with
	// this first wait, in place of the Dialer's.
	AsideRetransmit time.Duration
	// Before and After, if set, are called around the calls that are measured.
	Before, After func()
	// Progress, if set, is called a few times a second with the calls answered so far.
	Progress func(calls int64, elapsed time.Duration)
}

// Run generates load. When ctx ends it starts no more calls, and waits for
// those in flight. It fails only if it cannot begin.
func Run(ctx context.Context, config Config) (*Result, error) {
	r := newRun(config)
	dialer := r.Dialer
	if r.CountDoubled {
		dialer.RPC.Intercept = r.witness.countCopies
	}
	clients := make([]*kvprog.Client, r.Connections)
	for i := range clients {
		client, err := dialer.NewClient(r.Network, r.Addresses...)
		if err != nil {
			return nil, err
		}
		clients[i] = client
	}
	defer closeAll(clients)
	aside, err := r.newAsideClient()
	if err != nil {
		return nil, err
	}
	defer aside.Close()
	if err := r.prepare(ctx, aside); err != nil {
		return nil, err
	}
	if r.CountDoubled {
		r.witness.before = r.readCounters(ctx, aside)
	}

	if r.Before != nil {
		r.Before()
	}
	result := r.measure(ctx, clients)
	if r.After != nil {
		r.After()
	}
	if r.CountDoubled {
		r.countDoubled(context.WithoutCancel(ctx), aside, result)
	}
	return result, nil
}

// measure makes the run's calls.
func (r *run) measure(ctx context.Context, clients []*kvprog.Client) *Result {
	began := time.Now()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	if r.Duration > 0 && r.Rate == 0 {
		defer time.AfterFunc(r.Duration, stop).Stop()
	}
	next := r.schedule(ctx, began)
	var callers, reporter sync.WaitGroup
	for i := range r.Connections * r.Depth {
		callers.Go(func() { newCaller(r, clients[i/r.Depth], i).call(ctx, next) })
	}
	reporter.Go(func() { r.reportProgress(ctx, began) })
	callers.Wait()
	result := r.tally.result(time.Since(began), clients)
	stop()
	reporter.Wait()
	return result
}

type run struct {
	Config
	keys    []string
	filler  []byte // a value, shared by all callers
	tally   *tally
	witness *witness
}

func newRun(c Config) *run {
	c.Network = cmp.Or(c.Network, "tcp")
	c.Connections = max(c.Connections, 1)
	c.Depth = max(c.Depth, 1)
	c.Dialer.Slots = cmp.Or(c.Dialer.Slots, min(c.Depth, kvprog.KV_MAX_SLOTS))
	c.Timeout = cmp.Or(c.Timeout, DefaultTimeout)
	if len(c.Mix) == 0 {
		c.Mix = Mix{history.Put: 1}
	}
	if c.Prefix == "" && c.History != nil {
		c.Prefix = defaultPrefix + rand.Text()[:10] + "/"
	}
	c.Prefix = cmp.Or(c.Prefix, defaultPrefix)
	r := &run{Config: c, filler: bytes.Repeat([]byte{'.'}, c.ValueSize), tally: newTally()}
	for i := range cmp.Or(c.Keys, DefaultKeys) {
		r.keys = append(r.keys, fmt.Sprint(r.Prefix, i))
	}
	r.witness = newWitness(c, len(r.keys))
	return r
}

// asideCalls is how many calls that are not measured may be in flight.
const asideCalls = 64

// newAsideClient returns a client for the calls that are not measured. The limit on
// tries is under study, and must not make those calls fail.
func (r *run) newAsideClient() (*kvprog.Client, error) {
	dialer := r.Dialer
	dialer.Slots = asideCalls
	dialer.RPC.Backoff.Tries = 0
	if r.AsideRetransmit > 0 {
		dialer.RPC.Retransmit = r.AsideRetransmit
		dialer.RPC.Backoff = oncrpc.Backoff{}
	}
	return dialer.NewClient(r.Network, r.Addresses...)
}

// prepare makes sure that a server is there and that reads will find values.
// A history's keys must start missing.
func (r *run) prepare(ctx context.Context, client *kvprog.Client) error {
	probe, cancel := context.WithTimeout(ctx, r.Timeout)
	defer cancel()
	if _, err := client.Get(probe, r.keys[0]); err != nil && err != kvprog.KV_NOENT {
		return err
	}
	if r.History != nil || r.Mix[history.Get] == 0 {
		return nil
	}
	puts, ctx := errgroup.WithContext(ctx)
	puts.SetLimit(asideCalls)
	for _, key := range r.keys {
		puts.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, r.Timeout)
			defer cancel()
			_, err := client.Put(ctx, key, r.filler)
			return err
		})
	}
	return puts.Wait()
}

func (r *run) reportProgress(ctx context.Context, began time.Time) {
	for tick := time.Tick(200 * time.Millisecond); r.Progress != nil; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
			r.Progress(r.tally.answered(), time.Since(began))
		}
	}
}

// closeAll works at once, as each Close may wait for a server that is gone.
func closeAll(clients []*kvprog.Client) {
	var closing sync.WaitGroup
	for _, client := range clients {
		closing.Go(func() { client.Close() })
	}
	closing.Wait()
}
