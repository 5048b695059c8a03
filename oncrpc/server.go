package oncrpc

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log/slog"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hapax-rpc/hapax/internal/ratelog"
)

// A Server answers calls to any number of programs on any number of sockets.
//
// The zero value is ready to use, and a limit that is zero has its default.
// The fields must not change once the server has been given a socket.
type Server struct {
	// Quick promises that every handler returns within microseconds, or calls
	// [Call.Detach] before it blocks. Handlers then run on the goroutine that read
	// the call, and their replies leave together. Otherwise each call gets its own.
	Quick bool

	// Poll is how long a reader looks for the next call before it sleeps. It does so
	// only on Linux, and only while calls keep coming. Negative means never.
	Poll time.Duration

	// DisableGSO sends each UDP reply to the kernel by itself. That is slower, but
	// tcpdump on this host shows a segmented run of replies as one long datagram.
	DisableGSO bool

	// MaxRecord bounds a call on a stream. A longer one closes its connection.
	MaxRecord int

	// MaxDatagramReply bounds a whole reply on UDP. See [Call.MaxReply].
	MaxDatagramReply int

	// MaxConns bounds the open connections. One more is closed at once.
	MaxConns int

	// MaxCalls bounds the detached calls. Past it [Call.Detach] fails; a server that
	// is not Quick then drops the call, for its client to send again.
	// One connection may have a quarter of them, and then is not read for a while.
	MaxCalls int

	// MaxBuffered bounds the bytes of unfinished records and unsent replies. Past it
	// the connections that have been stalled longest are closed. The arguments of
	// detached calls may take as much again, and past that Detach fails. So may the
	// calls that wait for clients to take large replies; near that, a connection that
	// takes none for a second is closed, and past it [Call.Reserve] fails.
	MaxBuffered int

	// IdleTimeout closes a connection that has had no call for so long.
	IdleTimeout time.Duration

	// RecordTimeout closes a connection that takes so long to finish sending a
	// record, to take the replies that wait for it, or to shake hands.
	RecordTimeout time.Duration

	// Allow, unless it is empty, lists the only clients that are heard. It does not
	// apply to unix sockets.
	Allow []netip.Prefix

	// TLS makes the server offer RPC over TLS (RFC 9289), and answer every call in
	// clear text, procedure 0 apart, with ErrAuthTooWeak.
	TLS *tls.Config

	// Logger gets the server's complaints, each at most five times a minute.
	// Nil means slog.Default.
	Logger *slog.Logger

	// Observer, unless it is nil, is told of every call.
	Observer Observer

	routes atomic.Pointer[[]route]

	once     sync.Once
	limits   limits
	log      *slog.Logger
	tls      *tls.Config
	ctx      context.Context // the handlers'; it ends at Close
	cancel   context.CancelFunc
	draining context.Context // it ends at Shutdown or Close
	drain    context.CancelFunc
	workers  workers
	calls    gauge // detached calls
	args     gauge // the bytes of their arguments
	results  gauge // the memory of those that wait for room in an outbox
	buffered gauge

	reservations chan struct{} // a token for each call that has reserved room

	mu    sync.Mutex
	conns map[*conn]struct{}
	ports []*port
	loops []*loop
	open  sync.WaitGroup // sockets and workers; added to under mu, or by one that is counted
}

type route struct {
	program, version uint32
	handler          Handler
}

// Handle makes h answer the calls to a version of a program, procedure 0 included.
// It may be called while the server runs. It panics if that version has a handler.
func (s *Server) Handle(program, version uint32, h Handler) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, err := s.route(program, version); err == nil {
		panic(fmt.Sprintf("oncrpc: program %d, version %d already has a handler", program, version))
	}
	routes := append(slices.Clone(s.currentRoutes()), route{program, version, h})
	s.routes.Store(&routes)
}

func (s *Server) currentRoutes() []route {
	if routes := s.routes.Load(); routes != nil {
		return *routes
	}
	return nil
}

func (s *Server) route(program, version uint32) (Handler, error) {
	low, high := ^uint32(0), uint32(0)
	for _, r := range s.currentRoutes() {
		if r.program == program {
			if r.version == version {
				return r.handler, nil
			}
			low, high = min(low, r.version), max(high, r.version)
		}
	}
	if low > high {
		return nil, ErrProgUnavail
	}
	return nil, &Error{Status: ProgMismatch, Low: low, High: high}
}

func (s *Server) init() {
	s.once.Do(func() {
		s.limits = limitsOf(s)
		s.reservations = make(chan struct{}, s.limits.reservations)
		logger := s.Logger
		if logger == nil {
			logger = slog.Default()
		}
		s.log = slog.New(ratelog.New(logger.Handler()))
		s.ctx, s.cancel = context.WithCancel(context.Background())
		s.draining, s.drain = context.WithCancel(s.ctx)
		s.workers.init(&s.open, s.draining.Done())
		if s.TLS != nil {
			s.tls = forRPC(s.TLS)
		}
	})
}

// A port is a listening socket. Every call of close returns only once it is free.
type port struct{ close func() }

// begin counts a listening socket among those that Shutdown waits for, until end.
// If it is too late, it closes the socket and returns nil.
func (s *Server) begin(socket io.Closer) *port {
	s.init()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.isDraining() {
		socket.Close()
		return nil
	}
	p := &port{sync.OnceFunc(func() { socket.Close() })}
	s.ports = append(s.ports, p)
	s.open.Add(1)
	return p
}

func (s *Server) end(p *port) {
	p.close()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ports = slices.DeleteFunc(s.ports, func(other *port) bool { return other == p })
	s.open.Done()
}

func (s *Server) isDraining() bool { return s.draining.Err() != nil }

func (s *Server) allows(client netip.AddrPort) bool {
	if len(s.Allow) == 0 {
		return true
	}
	addr := client.Addr().WithZone("")
	return slices.ContainsFunc(s.Allow, func(p netip.Prefix) bool { return p.Contains(addr) })
}

// Shutdown stops reading, finishes the calls in hand, sends their replies and
// closes every socket. If ctx ends first, it calls Close and returns ctx's error.
func (s *Server) Shutdown(ctx context.Context) error {
	s.stopReading()
	defer s.Close()
	finished := make(chan struct{})
	go func() {
		s.open.Wait()
		close(finished)
	}()
	select {
	case <-finished:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Close closes every socket and ends the handlers' context. It does not wait for
// the handlers. It always returns nil.
func (s *Server) Close() error {
	s.stopReading()
	s.cancel()
	s.mu.Lock()
	ports := slices.Clone(s.ports)
	s.mu.Unlock()
	for _, p := range ports {
		p.close()
	}
	for _, c := range s.connections() {
		c.close()
	}
	return nil
}

func (s *Server) stopReading() {
	s.init()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.drain()
}

// ServerStats describes a server's load at one moment.
type ServerStats struct {
	Conns    int // open connections
	Calls    int // detached calls
	Buffered int // bytes of unfinished records and unsent replies
}

// Stats returns the figures that MaxConns, MaxCalls and MaxBuffered bound.
func (s *Server) Stats() ServerStats {
	s.mu.Lock()
	defer s.mu.Unlock()
	return ServerStats{Conns: len(s.conns), Calls: s.calls.load(), Buffered: s.buffered.load()}
}
