package once

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/hapax-rpc/hapax/internal/envelope"
	"github.com/hapax-rpc/hapax/internal/ratelog"
	"github.com/hapax-rpc/hapax/oncrpc"
)

const (
	defaultTTL         = 2 * time.Minute
	defaultLease       = 10 * time.Minute
	defaultMaxRecords  = 1 << 22
	defaultMaxSessions = 1 << 18
	defaultMaxBytes    = 1 << 30
)

// Config holds the lifetimes and limits of a [Guard]. A field that is zero has its default.
// Servers that share a store should have the same values, and clocks that agree.
//
// No record is forgotten early. At a limit, a client with [Sessions] gets [ErrFull], and a
// stock client's new call is not answered until records have expired.
type Config struct {
	// TTL is how long the reply to a stock client's call is kept after its last copy.
	// The default is 2 minutes.
	TTL time.Duration

	// Lease is how long a session is kept after its last use. The default is 10 minutes.
	Lease time.Duration

	// MaxRecords bounds the replies that are kept for stock clients. The default is 4,194,304.
	MaxRecords int64

	// MaxSessions bounds the sessions. A client has one for each call in flight.
	// The default is 262,144.
	MaxSessions int64

	// MaxBytes bounds the data of all records. Calls that are running when it is
	// reached still store their replies. The default is 1 GiB.
	MaxBytes int64

	// Logger gets the failures of handlers and of the store, each at most five times a
	// minute. Nil means the server's logger.
	Logger *slog.Logger
}

func (c *Config) setDefaults() {
	c.TTL = cmp.Or(max(c.TTL, 0), defaultTTL)
	c.Lease = cmp.Or(max(c.Lease, 0), defaultLease)
	c.MaxRecords = cmp.Or(max(c.MaxRecords, 0), defaultMaxRecords)
	c.MaxSessions = cmp.Or(max(c.MaxSessions, 0), defaultMaxSessions)
	c.MaxBytes = cmp.Or(max(c.MaxBytes, 0), defaultMaxBytes)
}

// lifetime returns how long a record of a kind is kept after its last use.
func (c *Config) lifetime(kind Kind) time.Duration {
	if kind == KindSession {
		return c.Lease
	}
	return c.TTL
}

// A Guard runs a server's handlers inside the transactions of a [Store].
type Guard struct {
	server *oncrpc.Server
	store  Store
	config Config
	log    *slog.Logger

	running locks // keeps copies from each taking a connection to the database
	ledger  ledger

	stopSweeping context.CancelFunc
	sweeper      sync.WaitGroup

	mu       sync.RWMutex
	programs []program
}

// A program is one version of a program, as it was given to Handle.
type program struct {
	number, version uint32
	handler         oncrpc.Handler
	procedures      []uint32
}

// NewGuard returns the guard of a server, which can have only one. It makes the server
// accept sessions, and sweeps old records from the store until it is closed.
func NewGuard(server *oncrpc.Server, store Store, config Config) *Guard {
	config.setDefaults()
	logger := cmp.Or(config.Logger, server.Logger, slog.Default())
	ctx, stop := context.WithCancel(context.Background())
	g := &Guard{
		server:       server,
		store:        store,
		config:       config,
		log:          slog.New(ratelog.New(logger.Handler())),
		running:      locks{maxWaiting: maxCopies},
		stopSweeping: stop,
	}
	server.Handle(envelope.ONCE_PROG, envelope.ONCE_V1, checked(envelope.NewOnceV1Handler(sessionServer{g})))
	g.sweeper.Go(func() { g.sweep(ctx) })
	return g
}

// Handle takes the place of the server's Handle. It guards the listed procedures or, if
// none is listed, all but procedure 0. The others must be safe to repeat: they run for
// every copy, and outside any transaction. A session reaches only the programs that were
// given to this method.
//
// If h fails or panics, its work is rolled back and the error is stored as the call's
// reply. Only [oncrpc.ErrDrop] leaves no trace, so that the next copy runs.
func (g *Guard) Handle(number, version uint32, h oncrpc.Handler, procedures ...uint32) {
	p := program{number, version, h, slices.Clone(procedures)}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.server.Handle(number, version, oncrpc.HandlerFunc(func(ctx context.Context, call *oncrpc.Call) error {
		if !p.guards(call.Proc.Procedure) {
			return h.ServeRPC(ctx, call)
		}
		return g.serveStock(ctx, call, h)
	}))
	g.programs = append(g.programs, p)
}

func (p *program) guards(procedure uint32) bool {
	if len(p.procedures) == 0 {
		return procedure != 0
	}
	return slices.Contains(p.procedures, procedure)
}

// route finds the handler of the call inside an envelope. Where there is none, it returns
// one that refuses. That refusal is guarded, since another server may have the program.
func (g *Guard) route(proc oncrpc.Proc) (h oncrpc.Handler, guarded bool) {
	g.mu.RLock()
	defer g.mu.RUnlock()
	var versions []uint32
	for _, p := range g.programs {
		if p.number != proc.Program {
			continue
		}
		if p.version == proc.Version {
			return p.handler, p.guards(proc.Procedure)
		}
		versions = append(versions, p.version)
	}
	refusal := oncrpc.ErrProgUnavail
	if len(versions) > 0 {
		refusal = &oncrpc.Error{Status: oncrpc.ProgMismatch, Low: slices.Min(versions), High: slices.Max(versions)}
	}
	return oncrpc.HandlerFunc(func(context.Context, *oncrpc.Call) error { return refusal }), true
}

// Close stops the sweeping. Call it after the server has shut down, and before the
// store's database is closed. It always returns nil.
func (g *Guard) Close() error {
	g.stopSweeping()
	g.sweeper.Wait()
	return nil
}
