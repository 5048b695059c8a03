// Package sweep measures what retries do over a range of settings, and plots it.
//
// Each run has a server, a fault proxy and clients of its own, on loopback sockets.
// Runs take turns, so that none disturbs the timing of another.
package sweep

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/hapax-rpc/hapax/cmd/internal/history"
	"github.com/hapax-rpc/hapax/cmd/internal/load"
	"github.com/hapax-rpc/hapax/drc"
	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/kvprog/kvserver"
	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/oncrpc/fault"
)

// Limits on a sweep.
const (
	MaxRuns  = 10_000
	MaxCalls = 1_000_000 // in one run
)

const (
	anyPort = "127.0.0.1:0"
	maxHeld = 512 << 20 // bytes of delayed messages, which is about 125,000 of ours
)

// A Config describes a sweep. It has a run for each scheme, each combination of the
// axes' values, and each repeat.
type Config struct {
	Axes    []Axis
	Schemes []string
	Repeats int

	Network string        // "udp" or "tcp"
	Calls   int64         // in each run
	Timeout time.Duration // for one call
	MaxTime time.Duration // after which a run starts no more calls
	Seed    uint64        // of the first repeat's faults; each further repeat adds 1

	// DiscardEarly keeps early copies from the server. See early.go.
	DiscardEarly bool

	// Logger, if set, is warned when a proxy meets a limit, and loses more than it was told to.
	Logger *slog.Logger

	// Progress, if set, is told a few times a second of the run under way, and of how
	// many of the sweep's calls are behind it.
	Progress func(run string, calls int64)
}

// Runs returns the number of runs, or an error if the sweep cannot be made.
func (c Config) Runs() (int, error) {
	runs := len(c.Schemes) * min(c.Repeats, MaxRuns+1)
	for i, axis := range c.Axes {
		if slices.ContainsFunc(c.Axes[:i], func(a Axis) bool { return a.Setting == axis.Setting }) {
			return 0, fmt.Errorf("%s is varied twice: give all its values in one list", axis.Name)
		}
		runs = min(runs, MaxRuns+1) * len(axis.Values)
	}
	if runs > MaxRuns {
		return 0, fmt.Errorf("the values, schemes and repeats make more than %d runs", MaxRuns)
	}
	return runs, nil
}

// Run makes the sweep. With an error, it still returns the runs that were finished.
func Run(ctx context.Context, c Config) (Rows, error) {
	if _, err := c.Runs(); err != nil {
		return Rows{}, err
	}
	rows := Rows{}
	for _, scheme := range c.Schemes {
		for _, point := range grid(c.Axes) {
			for repeat := range c.Repeats {
				rows = append(rows, Row{Scheme: scheme, Point: point, Repeat: repeat + 1})
			}
		}
	}
	err := c.measureAll(ctx, rows)
	return slices.DeleteFunc(rows, func(r Row) bool { return r.Figures == Figures{} }), err
}

// measureAll visits every point once before it repeats any. So a change in the machine's
// speed shows as spread, and not as a difference between points.
func (c Config) measureAll(ctx context.Context, rows Rows) error {
	var calls int64
	for repeat := range c.Repeats {
		for i := repeat; i < len(rows); i += c.Repeats {
			if err := c.measure(ctx, &rows[i], calls); err != nil {
				return fmt.Errorf("%s: %w", rows[i].name(), err)
			}
			calls += c.Calls
		}
	}
	return nil
}

// measure makes row's run, and fills in its figures. The sweep has made so many calls before.
func (c Config) measure(ctx context.Context, row *Row, before int64) error {
	server, stop, err := serve(cacheFor(row.Scheme, row.Point))
	if err != nil {
		return err
	}
	defer stop()
	seed := c.Seed + uint64(row.Repeat-1)
	roundTrip := 2 * duration(row.Point.get(delay))
	early := newEarlyFilter(c.DiscardEarly, roundTrip+c.Timeout/4)
	faults := fault.Config{Seed: seed, MaxHeld: maxHeld, Script: early.script, Observer: early}
	if c.Logger != nil {
		faults.Logger = c.Logger.With("run", row.name())
	}
	proxy, err := fault.Listen(anyPort, server, faults)
	if err != nil {
		return err
	}
	defer proxy.Close()

	config := load.Config{
		Network:     c.Network,
		Addresses:   []string{proxy.Addr().String()},
		Dialer:      dialerFor(row.Scheme, row.Point),
		Connections: int(row.Point.get(clients)),
		Calls:       c.Calls,
		Duration:    c.MaxTime,
		Timeout:     c.Timeout,
		Seed:        seed,

		// Appends can be counted exactly. With this many keys the values stay short.
		Mix:          load.Mix{history.Append: 1},
		Keys:         int(c.Calls/4 + 1),
		ValueSize:    load.MarkSize,
		CountDoubled: true,

		// The reads meet no faults, and under a short timer their copies would swamp the server.
		AsideRetransmit: c.Timeout / 10,

		Before: func() {
			early.setMeasuring(true)
			proxy.SetRules(rulesFor(row.Point))
		},
		After: func() {
			early.setMeasuring(false)
			proxy.SetRules(nil)
			select { // Copies that are still on their way will run too.
			case <-time.After(roundTrip):
			case <-ctx.Done():
			}
		},
	}
	if c.Progress != nil {
		c.Progress(row.name(), before)
		config.Progress = func(calls int64, _ time.Duration) { c.Progress(row.name(), before+calls) }
	}
	// An interrupted run is thrown away, so its calls need not wait out their faults.
	defer context.AfterFunc(ctx, func() { proxy.SetRules(nil) })()
	result, err := load.Run(ctx, config)
	if err := cmp.Or(ctx.Err(), err); err != nil {
		return err
	}
	if result.Doubt != nil {
		return fmt.Errorf("cannot count the doubled writes: %w", result.Doubt)
	}
	row.Figures = figuresOf(result, early)
	return nil
}

// serve starts a KV server in memory.
func serve(cache *drc.Cache) (address string, stop func(), err error) {
	quiet := slog.New(slog.DiscardHandler)
	store, err := kvserver.Open(kvserver.Config{Cache: cache, Logger: quiet})
	if err != nil {
		return "", nil, err
	}
	listener, socket, err := oncrpc.Listen(anyPort)
	if err != nil {
		store.Close()
		return "", nil, err
	}
	// Polling would take the processor from the proxy and the clients, which share it.
	server := &oncrpc.Server{Logger: quiet, Poll: -1}
	store.Register(server)
	go server.Serve(listener)
	go server.ServePacket(socket)
	stop = func() {
		server.Close()
		store.Close()
	}
	return listener.Addr().String(), stop, nil
}

func cacheFor(scheme string, p Point) *drc.Cache {
	if scheme == noCache || p.get(drcEntries) == 0 {
		return nil
	}
	config := drc.Config{MaxBytes: int(p.get(drcBytes)), TTL: duration(p.get(drcTTL))}
	if entries := p.get(drcEntries); entries < maxEntries {
		config.MaxEntries = int(entries)
	}
	return drc.New(config)
}

func dialerFor(scheme string, p Point) kvprog.Dialer {
	dialer := kvprog.Dialer{Scheme: kvprog.Scheme(scheme)}
	if scheme == noCache {
		dialer.Scheme = kvprog.SchemeDRC
	}
	dialer.RPC = oncrpc.Dialer{
		Poll:       -1,
		Retransmit: duration(p.get(retransmit)),
		Backoff: oncrpc.Backoff{
			Factor:   p.get(backoff),
			Max:      duration(p.get(backoffMax)),
			Jitter:   p.get(jitter),
			Tries:    int(p.get(tries)),
			Adaptive: p.get(adaptive) == 1,
		},
	}
	return dialer
}

func rulesFor(p Point) []fault.Rule {
	var rules []string
	share, length := p.get(loss), p.get(burst)
	// Longer bursts start less often, so that the share of messages lost stays the same.
	chance := share / (share + length*(1-share))
	for _, direction := range []string{"call", "reply"} {
		if share > 0 {
			rules = append(rules, fmt.Sprintf("drop %s p=%s burst=%.0f", direction, decimal(chance), length))
		}
		if by := duration(p.get(delay)); by > 0 {
			rules = append(rules, fmt.Sprintf("delay %s by=%v", direction, by))
		}
	}
	return fault.MustParseRules(rules...)
}
